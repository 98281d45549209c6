#include "server/remote/visit.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "gemm/check/record.h"
#include "gemm/slice.h"
#include "policy/pins.h"
#include "server/remote/image.h"

enum { CPU = 0, WHOLE = 0, PIECE = 1 };

/* A near side that is quiet for an afternoon should not have to send its weights again. */
static const uint64_t layer_grace_ns = UINT64_C(24) * 3600 * 1000000000;

typedef struct {
    hg_resident base;
    hg_memory_budget *budget;
    char data[];
} piece;

typedef struct {
    hg_resident base;
    hg_arena arena; /* which it is in */
    hg_layer_head head;
    hg_device *device;
    size_t device_index;
    hg_packed *packed;
    const float *bias, *lengths;
} lent_layer;

static hg_resident_key key_of(hg_digest digest, uint64_t form) {
    hg_resident_key key = {.form = {HG_RESIDENT_LAYER, form}};
    memcpy(key.digest, digest.bytes, sizeof key.digest);
    return key;
}

static hg_resident *find(const hg_visit *visit, hg_digest digest, uint64_t form) {
    const hg_resident_key key = key_of(digest, form);
    return hg_residents_find(visit->residents, visit->tenant, &key);
}

static hg_status refuse_size(hg_visit *visit, size_t bytes, hg_error *err) {
    visit->refusal_status = HG_HTTP_NO_ROOM;
    return hg_fail(err, HG_INVALID, "%zu bytes do not fit in the tenant's %zu for resident weights", bytes,
                   visit->limit_bytes);
}

/* Takes `made`, and gives what is held in its place. */
static hg_status keep(hg_visit *visit, hg_resident *made, hg_resident **out, hg_error *err) {
    const size_t bytes = made->bytes;
    *out = hg_residents_add(visit->residents, visit->tenant, visit->limit_bytes, made);
    if (*out) return HG_OK;
    made->destroy(made);
    return refuse_size(visit, bytes, err);
}

static hg_status check_head(const hg_visit *visit, size_t head_bytes, hg_error *err) {
    if (visit->body_bytes >= head_bytes && *(const uint32_t *)visit->body == HG_REMOTE_MAGIC) return HG_OK;
    return hg_fail(err, HG_INVALID, "the body must begin with a head of %zu bytes, the first being HGR1", head_bytes);
}

static void destroy_piece(hg_resident *resident) {
    hg_memory_release(((piece *)resident)->budget, resident->bytes);
    free(resident);
}

static hg_status keep_piece(hg_visit *visit, const void *data, size_t bytes, hg_error *err) {
    hg_memory_budget *budget = visit->arena->budget;
    HG_TRY(hg_memory_reserve(budget, bytes, err));
    piece *made = malloc(sizeof *made + bytes);
    if (!made) {
        hg_memory_release(budget, bytes);
        return hg_fail(err, HG_NO_MEMORY, "no memory for a piece");
    }
    *made = (piece){{key_of(hg_digest_of(data, bytes), PIECE), bytes, .destroy = destroy_piece}, budget};
    memcpy(made->data, data, bytes);
    hg_resident *kept;
    HG_TRY(keep(visit, &made->base, &kept, err));
    hg_resident_release(kept);
    return HG_OK;
}

hg_status hg_visit_read_piece(hg_visit *visit, hg_error *err) {
    const hg_piece_head *head = (const hg_piece_head *)visit->body;
    HG_TRY(check_head(visit, sizeof *head, err));
    const size_t sent_bytes = visit->body_bytes - sizeof *head;
    if (head->bytes == 0 || head->bytes > HG_PIECE_BYTES || head->bytes % 4 || (head->width != 2 && head->width != 4))
        return hg_fail(err, HG_INVALID, "a piece has up to %d bytes, in fours, and a width of 2 or 4", HG_PIECE_BYTES);
    if (!(head->flags & HG_REMOTE_SQUEEZED))
        return sent_bytes == head->bytes
                   ? keep_piece(visit, head + 1, sent_bytes, err)
                   : hg_fail(err, HG_INVALID, "the piece has %zu bytes, not %u", sent_bytes, head->bytes);
    char *room = hg_arena_bytes(visit->arena, (size_t)2 * head->bytes, err);
    if (!room) return HG_NO_MEMORY;
    HG_TRY(hg_unsqueeze(head + 1, sent_bytes, head->width, room + head->bytes, room, head->bytes, err));
    return keep_piece(visit, room, head->bytes, err);
}

size_t hg_usual_lent_device(const hg_device_list *devices) {
    for (size_t i = CPU + 1; i < devices->count; i++)
        if (!devices->devices[i]->only_layers) return i;
    return CPU;
}

static hg_status find_device(hg_visit *visit, const char *name, hg_error *err) {
    const hg_device_list *devices = visit->devices;
    visit->device = *name ? hg_device_index(devices, name) : hg_usual_lent_device(devices);
    if (visit->device < devices->count && hg_device_is_lent(devices->devices[visit->device])) return HG_OK;
    return hg_fail(err, HG_INVALID, "no device '%s' is lent here", name);
}

static void destroy_layer(hg_resident *resident) {
    lent_layer *layer = (lent_layer *)resident;
    if (layer->packed) layer->device->ops->release_packed(layer->device, layer->packed);
    hg_arena arena = layer->arena;
    hg_arena_fini(&arena);
}

/* They stay while there is room, for the same weights in another precision. */
static void release_pieces(hg_visit *visit, bool are_spent) {
    for (size_t i = 0; i < visit->piece_count; i++)
        (are_spent ? hg_resident_release_spent : hg_resident_release)(visit->pieces[i]);
    visit->piece_count = 0;
}

static void answer_layer(hg_visit *visit) {
    const hg_packed *packed = ((const lent_layer *)visit->layer)->packed;
    visit->layer_reply =
        (hg_layer_reply){HG_REMOTE_MAGIC, true, packed->precision, packed->is_calibrated, packed->bytes};
}

static hg_status fill_layer(hg_visit *visit, lent_layer *layer, hg_arena *scratch, hg_error *err) {
    hg_layer_image image = {.head = layer->head};
    HG_TRY(hg_layer_head_check(&image.head, &image.layout, err));
    const size_t columns_bytes = image.layout.sizes - image.layout.bias;
    char *data = hg_arena_bytes(scratch, image.layout.bytes, err);
    float *columns = hg_arena_bytes(&layer->arena, columns_bytes, err);
    if (!data || !columns) return HG_NO_MEMORY;
    for (size_t i = 0; i < visit->piece_count; i++)
        memcpy(data + i * HG_PIECE_BYTES, ((const piece *)visit->pieces[i])->data, visit->pieces[i]->bytes);
    release_pieces(visit, true);
    layer->bias = memcpy(columns, data + image.layout.bias, columns_bytes);
    layer->lengths = columns + (size_t)image.head.groups * image.head.outputs;
    image.data = data;
    const hg_status status = hg_image_pack(&image, layer->device, scratch->budget, &layer->packed, err);
    if (status == HG_UNSUPPORTED) visit->refusal_status = HG_HTTP_DECLINED;
    if (status == HG_NO_MEMORY) visit->refusal_status = HG_HTTP_NO_ROOM;
    if (status == HG_OK) layer->base.bytes = layer->packed->bytes + layer->arena.held_bytes;
    return status;
}

static hg_status make_layer(hg_visit *visit, uint64_t busy_ns[HG_MAX_DEVICES], hg_error *err) {
    const uint64_t start_ns = hg_now_ns();
    hg_arena arena = {.budget = visit->arena->budget}, scratch = arena;
    lent_layer *layer = hg_arena_array(&arena, 1, sizeof *layer, err);
    if (!layer) return HG_NO_MEMORY;
    *layer = (lent_layer){{visit->key, .destroy = destroy_layer, .grace_ns = layer_grace_ns},
                          arena,
                          *(const hg_layer_head *)visit->body,
                          visit->devices->devices[visit->device],
                          .device_index = visit->device};
    const hg_status status = fill_layer(visit, layer, &scratch, err);
    hg_arena_fini(&scratch);
    busy_ns[CPU] += hg_now_ns() - start_ns;
    if (status != HG_OK) {
        destroy_layer(&layer->base);
        return status;
    }
    HG_TRY(keep(visit, &layer->base, &visit->layer, err));
    answer_layer(visit);
    return HG_OK;
}

static hg_status gather_pieces(hg_visit *visit, const hg_digest *digests, const hg_image_layout *layout,
                               hg_error *err) {
    uint8_t *lacks = hg_arena_array(visit->arena, layout->piece_count, 1, err);
    visit->pieces = hg_arena_array(visit->arena, layout->piece_count, sizeof(hg_resident *), err);
    if (!lacks || !visit->pieces) return HG_NO_MEMORY;
    for (size_t i = 0; i < layout->piece_count; i++) {
        hg_resident *found = find(visit, digests[i], PIECE);
        lacks[i] = !found;
        if (!found) continue;
        visit->pieces[visit->piece_count++] = found;
        if (found->bytes != hg_image_piece_bytes(layout, i))
            return hg_fail(err, HG_INVALID, "piece %zu has %zu bytes, not %zu", i, found->bytes,
                           hg_image_piece_bytes(layout, i));
    }
    if (visit->piece_count == layout->piece_count) {
        visit->work = make_layer;
        return HG_OK;
    }
    release_pieces(visit, false);
    visit->layer_reply = (hg_layer_reply){.magic = HG_REMOTE_MAGIC};
    visit->reply[1] = (struct iovec){lacks, layout->piece_count};
    return HG_OK;
}

hg_status hg_visit_read_layer(hg_visit *visit, hg_error *err) {
    const hg_layer_head *head = (const hg_layer_head *)visit->body;
    hg_image_layout layout;
    HG_TRY(check_head(visit, sizeof *head, err));
    if (hg_layer_head_check(head, &layout, err) != HG_OK) return hg_context(err, HG_INVALID, "the layer");
    if (visit->body_bytes != sizeof *head + layout.piece_count * sizeof(hg_digest))
        return hg_fail(err, HG_INVALID, "the layer's head must be followed by %zu digests", layout.piece_count);
    HG_TRY(find_device(visit, head->device, err));
    if (layout.bytes > visit->limit_bytes) return refuse_size(visit, layout.bytes, err);
    visit->precision = head->precision;
    visit->reply[0] = (struct iovec){&visit->layer_reply, sizeof visit->layer_reply};
    visit->key = key_of(hg_digest_of(visit->body, visit->body_bytes), WHOLE);
    visit->layer = hg_residents_find(visit->residents, visit->tenant, &visit->key);
    if (!visit->layer) return gather_pieces(visit, (const hg_digest *)(head + 1), &layout, err);
    answer_layer(visit);
    return HG_OK;
}

static hg_status make_room(const hg_visit *visit, const hg_wire_form *form, bool is_squeezed, hg_payload_room *out,
                           hg_error *err) {
    const bool needs_room = is_squeezed || form->type != HG_F32;
    const size_t bytes = needs_room ? hg_round_up((int64_t)hg_wire_form_bytes(form), 16) : 0;
    char *room = hg_arena_bytes(visit->arena, (is_squeezed ? 3 : 1) * bytes, err);
    if (!room) return HG_NO_MEMORY;
    *out = (hg_payload_room){room, is_squeezed ? room + bytes : NULL, is_squeezed ? room + 2 * bytes : NULL};
    return HG_OK;
}

/* On the worker, so that a tenant pays for what it makes the server decompress. */
static hg_status read_input(hg_visit *visit, hg_error *err) {
    const hg_run_head *head = (const hg_run_head *)visit->body;
    const hg_wire_form form = hg_run_input_form(((const lent_layer *)visit->layer)->head.precision, &visit->step);
    const hg_payload payload = {head + 1, visit->body_bytes - sizeof *head, head->flags, head->crc};
    hg_payload_room room = {0};
    const void *wire;
    if (head->flags & HG_REMOTE_SQUEEZED) HG_TRY(make_room(visit, &form, true, &room, err));
    const hg_status status = hg_payload_read(&form, payload, room, &wire, err);
    if (status == HG_IO) visit->refusal_status = HG_HTTP_DAMAGED;
    HG_TRY(status);
    void **input = &visit->step.in[HG_GEMM_A].data;
    *input = form.type == HG_F32 ? (void *)wire
                                 : hg_arena_bytes(visit->arena, form.rows * form.columns * sizeof(float), err);
    if (!*input) return HG_NO_MEMORY;
    if (*input != wire) hg_wire_decode(&form, wire, *input, form.columns);
    return HG_OK;
}

static hg_status write_output(hg_visit *visit, hg_error *err) {
    const lent_layer *layer = (const lent_layer *)visit->layer;
    const uint32_t asked = ((const hg_run_head *)visit->body)->flags;
    const uint32_t flags = (asked & HG_REMOTE_CHECKED) | (asked & HG_REMOTE_SQUEEZE_REPLY ? HG_REMOTE_SQUEEZED : 0);
    const hg_wire_form form = hg_run_output_form(layer->head.precision, &visit->step, layer->bias, layer->lengths);
    hg_payload_room room;
    HG_TRY(make_room(visit, &form, flags & HG_REMOTE_SQUEEZED, &room, err));
    const hg_payload payload = hg_payload_write(&form, visit->step.out.data, form.columns, flags, room);
    visit->run_reply = (hg_run_reply){HG_REMOTE_MAGIC, payload.flags, .crc = payload.crc};
    visit->reply[0] = (struct iovec){&visit->run_reply, sizeof visit->run_reply};
    visit->reply[1] = (struct iovec){(void *)payload.data, payload.bytes};
    return HG_OK;
}

static hg_status compute(hg_visit *visit, uint64_t *busy_ns, uint64_t *computing_ns, hg_error *err) {
    const lent_layer *layer = (const lent_layer *)visit->layer;
    hg_step *step = &visit->step;
    HG_TRY(read_input(visit, err));
    step->out.data = hg_arena_bytes(visit->arena, step->gemm.m * step->gemm.n * sizeof(float), err);
    if (!step->out.data) return HG_NO_MEMORY;
    if (!layer->device->ops->supports(layer->device, step))
        return hg_fail(err, HG_UNSUPPORTED, "%s cannot run a step of this size", layer->device->name);
    const uint64_t start_ns = hg_now_ns();
    const hg_status status = hg_berths_run(visit->berths, layer->device, layer->device_index, step, busy_ns, err);
    *computing_ns = hg_now_ns() - start_ns;
    return status == HG_OK ? write_output(visit, err) : status;
}

static hg_status run(hg_visit *visit, uint64_t busy_ns[HG_MAX_DEVICES], hg_error *err) {
    const uint64_t start_ns = hg_now_ns();
    uint64_t computing_ns = 0;
    const hg_status status = compute(visit, busy_ns, &computing_ns, err);
    busy_ns[CPU] += hg_now_ns() - start_ns - computing_ns;
    if (status == HG_UNSUPPORTED) visit->refusal_status = HG_HTTP_DECLINED;
    visit->run_reply.elapsed_ns = computing_ns;
    for (size_t i = 0; i < HG_MAX_DEVICES; i++) visit->run_reply.busy_ns += busy_ns[i];
    return status;
}

hg_status hg_visit_read_run(hg_visit *visit, hg_error *err) {
    const hg_run_head *head = (const hg_run_head *)visit->body;
    HG_TRY(check_head(visit, sizeof *head, err));
    if (head->activation > HG_FN_LAST_ACTIVATION) return hg_fail(err, HG_INVALID, "the activation is unknown");
    const lent_layer *layer = (lent_layer *)(visit->layer = find(visit, head->layer, WHOLE));
    if (!layer) {
        visit->refusal_status = HG_HTTP_NO_LAYER; /* the ledger takes a 404 for a model that is not served */
        return hg_fail(err, HG_NOT_FOUND, "the layer is not here; send it first");
    }
    if (head->flags & HG_REMOTE_CHECKED && !layer->device->checks)
        return hg_fail(err, HG_UNSUPPORTED, "the far server does not check its GEMMs; start it with --verify");
    if (hg_device_is_out(layer->device)) return hg_fail(err, HG_BUSY, "%s is out of service", layer->device->name);
    const hg_weights weights = hg_layer_head_weights(&layer->head);
    HG_TRY(hg_run_check_size(&weights, head, err));
    const hg_window window = {head->units, .input = {head->input[0], head->input[1]},
                              .output = {head->output[0], head->output[1]},
                              .pad_before = {head->pad_before[0], head->pad_before[1]}};
    visit->step = hg_gemm_step_for(&weights, layer->packed, head->units, &window);
    visit->step.gemm.activation = head->activation;
    visit->device = layer->device_index;
    visit->precision = layer->packed->precision;
    visit->work = run;
    return HG_OK;
}

void hg_visit_fini(hg_visit *visit) {
    release_pieces(visit, false);
    hg_resident_release(visit->layer);
    visit->layer = NULL;
}
