/* Slot i has the ith run of the tokens' pages, and the ith source. */
#include "models/speech/whisper.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "models/graph/node.h"
#include "models/speech/whisper/attention_shares.h"
#include "models/text/forward/packed.h"

enum { CPU = 0, MAX_SLOTS = 1 << 12 };

/* The alignment heads' keys, [head][frame][depth], if the window asked for them. */
typedef struct {
    hg_arena arena;
    float *keys;
} slot_keys;

typedef struct runner {
    hg_packed_runner packed;
    bool is_running;
    struct runner *twin; /* for a run that begins while this one's is paused; it uses the first one's slots */
} runner;

struct hg_whisper {
    const hg_whisper_traits *traits;
    runner first;
    hg_arena arena;
    size_t max_slots, slot_count;
    int64_t depth;
    float scale;
    int32_t *pages;
    slot_keys *slots;

    /* Room for a batch, which is read before its run can pause: */
    hg_piece *pieces;
    size_t *sources;
};

const hg_whisper_traits *hg_model_whisper_traits(const hg_model *model) {
    return model->whisper.frames ? &model->whisper : NULL;
}

void hg_whisper_slot_bytes(const hg_engine *engine, size_t bytes[HG_MAX_DEVICES]) {
    const hg_whisper_traits *traits = &engine->model->whisper;
    size_t source_bytes[HG_MAX_DEVICES];
    hg_kv_page_bytes(engine, false, bytes);
    hg_kv_page_bytes(engine, true, source_bytes);
    for (size_t i = 0; i < HG_MAX_DEVICES; i++)
        bytes[i] = bytes[i] * hg_pages_for(traits->max_positions) + source_bytes[i] * hg_pages_for(traits->frames);
}

/* NULL if the decoder has no such layer. */
static const hg_node *cross_attention(const hg_model *model, int32_t decoder_layer) {
    const hg_graph *graph = hg_model_sequence_graph(model);
    for (const hg_node *node = graph->nodes; node < graph->nodes + graph->node_count && decoder_layer >= 0; node++)
        if (node->layer >= 0 && model->attentions[node->layer].is_cross && decoder_layer-- == 0) return node;
    return NULL;
}

static hg_status add_taps(hg_whisper *whisper, const hg_model *model, const hg_alignment_head *heads, size_t count,
                          hg_error *err) {
    hg_tap *taps = hg_arena_array(&whisper->arena, count, sizeof *taps, err);
    if (!taps) return HG_NO_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const hg_node *node = cross_attention(model, heads[i].layer);
        if (!node || heads[i].head < 0 || heads[i].head >= whisper->traits->heads)
            return hg_fail(err, HG_INVALID,
                           "alignment head [%d, %d] is outside a decoder of %" PRId64 " layers with %" PRId64 " heads",
                           heads[i].layer, heads[i].head, whisper->traits->layers, whisper->traits->heads);
        taps[i] = (hg_tap){node->layer, heads[i].head};
        whisper->depth = model->attentions[node->layer].depth;
        whisper->scale = hg_node_float(node, "scale", 1);
    }
    whisper->first.packed.packing.taps = taps;
    whisper->first.packed.packing.tap_count = count;
    return HG_OK;
}

static hg_status fill(hg_whisper *whisper, const hg_engine *engine, hg_error *err) {
    const size_t slots = whisper->max_slots, page_count = slots * hg_pages_for(whisper->traits->max_positions);
    HG_TRY(hg_packed_init(&whisper->first.packed, engine, page_count, slots, whisper->traits->max_positions, err));
    whisper->pages = hg_arena_array(&whisper->arena, page_count, sizeof *whisper->pages, err);
    whisper->slots = hg_arena_array(&whisper->arena, slots, sizeof *whisper->slots, err);
    whisper->pieces = hg_arena_array(&whisper->arena, slots, sizeof *whisper->pieces, err);
    whisper->sources = hg_arena_array(&whisper->arena, slots, sizeof *whisper->sources, err);
    if (!whisper->pages || !whisper->slots || !whisper->pieces || !whisper->sources) return HG_NO_MEMORY;
    for (size_t i = 0; i < page_count; i++) whisper->pages[i] = (int32_t)i;
    for (size_t i = 0; i < slots; i++) whisper->slots[i].arena.budget = whisper->arena.budget;
    return HG_OK;
}

hg_status hg_whisper_create(hg_engine *engine, size_t max_slots, const hg_alignment_head *heads, size_t head_count,
                            hg_whisper **out, hg_error *err) {
    *out = NULL;
    const hg_whisper_traits *traits = hg_model_whisper_traits(engine->model);
    if (!traits) return hg_fail(err, HG_UNSUPPORTED, "the model is not a Whisper");
    if (max_slots < 1 || max_slots > MAX_SLOTS)
        return hg_fail(err, HG_INVALID, "%zu slots; expected from 1 to %d", max_slots, MAX_SLOTS);
    hg_whisper *whisper = malloc(sizeof *whisper);
    if (!whisper) return hg_fail(err, HG_NO_MEMORY, "out of memory for a runner");
    *whisper = (hg_whisper){traits, .arena.budget = engine->arena.budget, .max_slots = max_slots};
    hg_status status = fill(whisper, engine, err);
    if (status == HG_OK) status = add_taps(whisper, engine->model, heads, head_count, err);
    if (status == HG_OK)
        *out = whisper;
    else
        hg_whisper_destroy(whisper);
    return status;
}

static void drop_keys(slot_keys *slot) {
    hg_arena_fini(&slot->arena);
    slot->keys = NULL;
}

void hg_whisper_destroy(hg_whisper *whisper) {
    if (!whisper) return;
    for (size_t i = 0; i < whisper->slot_count; i++) drop_keys(&whisper->slots[i]);
    for (runner *each = &whisper->first; each; each = each->twin) hg_packed_fini(&each->packed);
    hg_arena_fini(&whisper->arena);
    free(whisper);
}

static hg_status resize_pages(hg_whisper *whisper, size_t slot_count, hg_error *err) {
    hg_kv_cache *kv = &whisper->first.packed.kv;
    HG_TRY(hg_page_store_resize(&kv->tokens.host, slot_count * hg_pages_for(whisper->traits->max_positions), err));
    return hg_page_store_resize(&kv->sources.host, slot_count * hg_pages_for(whisper->traits->frames), err);
}

hg_status hg_whisper_resize(hg_whisper *whisper, size_t slot_count, hg_error *err) {
    hg_status status = resize_pages(whisper, slot_count, err);
    hg_error unused;
    if (status != HG_OK) return resize_pages(whisper, whisper->slot_count, &unused) == HG_OK ? status : HG_NO_MEMORY;
    for (size_t i = slot_count; i < whisper->slot_count; i++) drop_keys(&whisper->slots[i]);
    whisper->slot_count = slot_count;
    return HG_OK;
}

void hg_whisper_trim(hg_whisper *whisper) {
    for (runner *each = &whisper->first; each; each = each->twin)
        if (!each->is_running) hg_packed_trim(&each->packed);
}

static hg_status add_twin(hg_whisper *whisper, runner *last, hg_error *err) {
    const hg_packed_runner *first = &whisper->first.packed;
    runner *twin = hg_arena_array(&whisper->arena, 1, sizeof *twin, err);
    if (!twin) return HG_NO_MEMORY;
    const hg_status status = hg_packed_init(&twin->packed, first->cache.engine, 0, 0, 0, err);
    twin->packed.packing = first->packing;
    if (status == HG_OK)
        last->twin = twin;
    else
        hg_packed_fini(&twin->packed);
    return status;
}

/* `*used` has the run's taps. */
static hg_status run(hg_whisper *whisper, const hg_packed_batch *batch, hg_packed_runner **used, hg_forward_result *out,
                     hg_error *err) {
    runner *chosen = &whisper->first;
    for (; chosen->is_running; chosen = chosen->twin)
        if (!chosen->twin) HG_TRY(add_twin(whisper, chosen, err));
    *used = &chosen->packed;
    chosen->is_running = true;
    const hg_status status = hg_packed_run(*used, batch, out, err);
    chosen->is_running = false;
    return status;
}

static hg_packed_batch batch_of(hg_whisper *whisper, const hg_whisper_piece *pieces, size_t count) {
    assert(count <= whisper->slot_count);
    for (size_t i = 0; i < count; i++) {
        const hg_whisper_piece *piece = &pieces[i];
        assert(piece->slot < whisper->slot_count);
        const int32_t *pages = whisper->pages + piece->slot * hg_pages_for(whisper->traits->max_positions);
        whisper->pieces[i] = (hg_piece){piece->tokens,         NULL,  piece->count,
                                        piece->first_position, pages, .wanted_count = piece->wanted_count};
        whisper->sources[i] = piece->slot;
    }
    return (hg_packed_batch){whisper->pieces, count, .sources = whisper->sources};
}

static hg_packed_batch storing_batch(hg_whisper *whisper, const hg_whisper_window *window) {
    static const int32_t any_token = 0;
    hg_packed_batch batch = batch_of(whisper, &(hg_whisper_piece){window->slot, &any_token, .count = 1}, 1);
    batch.stores_source = true;
    batch.samples = window->samples;
    batch.sample_count = window->count;
    return batch;
}

hg_status hg_whisper_encode(hg_whisper *whisper, const hg_whisper_window *window, hg_forward_result *out,
                            hg_error *err) {
    *out = (hg_forward_result){0};
    const hg_packed_batch batch = storing_batch(whisper, window);
    const int64_t frames = whisper->traits->frames;
    slot_keys *slot = &whisper->slots[window->slot];
    if (!window->will_align) {
        drop_keys(slot);
    } else if (!slot->keys) {
        slot->keys = hg_arena_array(&slot->arena, whisper->first.packed.packing.tap_count * frames,
                                    whisper->depth * sizeof(float), err);
        if (!slot->keys) return HG_NO_MEMORY;
    }
    hg_packed_runner *used;
    HG_TRY(run(whisper, &batch, &used, out, err));
    return slot->keys ? hg_packed_fetch_taps(used, 0, frames, slot->keys, out, err) : HG_OK;
}

static hg_status align(hg_whisper *whisper, hg_packed_runner *used, const hg_whisper_piece *piece, int64_t first_row,
                       hg_arena *scratch, hg_forward_result *out, hg_error *err) {
    const int64_t frames = whisper->traits->frames, depth = whisper->depth;
    const int64_t rows = (int64_t)whisper->first.packed.packing.tap_count * piece->count;
    const float *keys = whisper->slots[piece->slot].keys;
    assert(keys);
    float *queries = hg_arena_bytes(scratch, rows * depth * sizeof *queries, err);
    if (!queries) return HG_NO_MEMORY;
    HG_TRY(hg_packed_fetch_taps(used, first_row, piece->count, queries, out, err));
    const uint64_t start_ns = hg_now_ns();
    for (int64_t row = 0; row < rows; row++)
        hg_attention_shares(queries + row * depth, keys + row / piece->count * frames * depth, frames, depth,
                            whisper->scale, piece->alignments + row * frames);
    out->busy_ns[CPU] += hg_now_ns() - start_ns;
    return HG_OK;
}

hg_status hg_whisper_decode(hg_whisper *whisper, const hg_whisper_piece *pieces, size_t count, hg_forward_result *out,
                            hg_error *err) {
    *out = (hg_forward_result){0};
    if (count == 0) return HG_OK;
    const hg_packed_batch batch = batch_of(whisper, pieces, count);
    hg_packed_runner *used = NULL;
    hg_status status = run(whisper, &batch, &used, out, err);
    hg_arena scratch = {.budget = whisper->arena.budget};
    int64_t row = 0;
    for (const hg_whisper_piece *piece = pieces; piece < pieces + count && status == HG_OK; row += piece++->count) {
        out->failed_device = CPU;
        if (piece->alignments) status = align(whisper, used, piece, row, &scratch, out, err);
    }
    hg_arena_fini(&scratch);
    return status;
}

hg_status hg_whisper_profile(hg_whisper *whisper, const hg_whisper_piece *pieces, size_t count, int repeats,
                             hg_arena *arena, hg_step_report **reports, size_t *report_count, hg_error *err) {
    const hg_packed_batch batch =
        count ? batch_of(whisper, pieces, count) : storing_batch(whisper, &(hg_whisper_window){0});
    return hg_packed_profile(&whisper->first.packed, &batch, repeats, arena, reports, report_count, err);
}
