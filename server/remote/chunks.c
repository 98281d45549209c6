#include "server/remote/chunks.h"

#include <math.h>

#include "base/clock.h"
#include "base/together.h"
#include "gemm/slice.h"

enum {
    /* In and out. It takes 40 ms in f32 at 100 Mbit/s, and well over a call's own cost on loopback. */
    CHUNK_ELEMENTS = 1 << 17,
    /* The far side fetches the weights anew for each chunk. Where they outgrow its caches, that costs as much as 50
     * rows do (2048 x 2048 on an Ice Lake). */
    FEWEST_ROWS = 128,
    FEWEST_ROWS_OF_LARGE = 512,
    LARGE_WEIGHTS = 1 << 20,
    MOST_THREADS = 4096,
};

/* Either some whole units to a chunk, or some lines of one. */
typedef struct {
    int64_t count, units, lines, bands;
} chunking;

static chunking chunking_of(const hg_step *step) {
    const hg_gemm_step *gemm = &step->gemm;
    const hg_matrix_size input = hg_gemm_input_size(step);
    const int64_t units = hg_slice_units(step), unit_rows = gemm->m / units, lines = hg_slice_lines(step);
    const int64_t row_elements = gemm->n + hg_divide_up(input.rows / units * input.columns, unit_rows);
    const double most_rows = fmin(HG_MOST_RUN_OPERATIONS / 2 / (double)gemm->n / (double)gemm->k,
                                  HG_MOST_RUN_ELEMENTS / (double)row_elements);
    const int64_t fewest_rows = gemm->n * gemm->k > LARGE_WEIGHTS ? FEWEST_ROWS_OF_LARGE : FEWEST_ROWS;
    const int64_t rows = hg_max(hg_min(hg_max(CHUNK_ELEMENTS / row_elements, fewest_rows), (int64_t)most_rows / 2), 1);
    if (lines == 1 || unit_rows < 2 * rows) {
        const int64_t count = hg_divide_up(units, hg_max((rows + rows / 4) / unit_rows, 1)),
                      each = hg_divide_up(units, count);
        return (chunking){hg_divide_up(units, each), each, lines, 1};
    }
    const int64_t band = hg_round_up(hg_divide_up(lines, hg_divide_up(unit_rows, rows)), HG_BAND_LINES);
    return (chunking){units * hg_divide_up(lines, band), 1, band, hg_divide_up(lines, band)};
}

static hg_step chunk_of(const hg_step *step, const chunking *cuts, int64_t index) {
    const int64_t first = index / cuts->bands * cuts->units, line = index % cuts->bands * cuts->lines;
    const hg_step units = hg_slice_of_units(step, first, hg_min(cuts->units, hg_slice_units(step) - first));
    if (cuts->bands == 1) return units;
    return hg_slice_of_lines(&units, line, hg_min(cuts->lines, hg_slice_lines(step) - line));
}

static const hg_remote_layer *layer_of(const hg_step *step) { return (const hg_remote_layer *)step->gemm.packed; }

static hg_wire_form input_form(const hg_step *chunk) {
    return hg_run_input_form(layer_of(chunk)->image.head.precision, chunk);
}

static hg_wire_form output_form(const hg_step *chunk) {
    const hg_layer_image *image = &layer_of(chunk)->image;
    return hg_run_output_form(image->head.precision, chunk, (const float *)(image->data + image->layout.bias),
                              (const float *)(image->data + image->layout.lengths));
}

/* Of each of a lane's rooms. The first unit's chunks are the largest. */
static size_t room_bytes(const hg_step *step, const chunking *cuts) {
    int64_t bytes = 0;
    for (int64_t i = 0; i < cuts->bands; i++) {
        const hg_step chunk = chunk_of(step, cuts, i);
        const hg_wire_form in = input_form(&chunk), out = output_form(&chunk);
        bytes = hg_max(bytes, hg_max((int64_t)hg_wire_form_bytes(&in), (int64_t)hg_wire_form_bytes(&out)));
    }
    return hg_round_up(bytes + (int64_t)sizeof(hg_run_reply), HG_DEVICE_ALIGNMENT);
}

enum { WIRE_ROOM, PLANES_ROOM, SQUEEZED_ROOM, REPLY_ROOM, ROOMS };

size_t hg_chunks_scratch_bytes(const hg_step *step) {
    const chunking cuts = chunking_of(step);
    return hg_min(cuts.count, HG_LANES) * ROOMS * room_bytes(step, &cuts);
}

typedef struct {
    hg_voyage *voyage;
    const hg_step *step;
    chunking cuts;
    size_t room_bytes;
    uint32_t flags;
    _Atomic int64_t next_chunk;
    _Atomic uint64_t far_busy_ns, far_elapsed_ns, host_ns;
    _Atomic hg_status status;
    hg_error *err; /* belongs to the lane that fails first */
} convoy;

static hg_run_head head_of(const hg_step *chunk) {
    hg_run_head head = {HG_REMOTE_MAGIC, .activation = chunk->gemm.activation, .layer = layer_of(chunk)->digest,
                        .units = (uint32_t)hg_slice_units(chunk)};
    for (int axis = 0; chunk->gemm.is_windowed && axis < 2; axis++) {
        head.input[axis] = (uint32_t)hg_min(chunk->gemm.window.input[axis], UINT32_MAX);
        head.output[axis] = (uint32_t)hg_min(chunk->gemm.window.output[axis], UINT32_MAX);
        head.pad_before[axis] = (uint32_t)hg_min(chunk->gemm.window.pad_before[axis], UINT32_MAX);
    }
    return head;
}

static void count_bytes(hg_peer *peer, hg_direction direction, const hg_wire_form *form, size_t bytes) {
    peer->wire_bytes[direction] += bytes;
    peer->f32_bytes[direction] += form->rows * form->columns * sizeof(float);
}

static hg_status take_reply(convoy *self, const hg_step *chunk, const hg_peer_call *call, hg_payload_room room,
                            uint64_t elapsed_ns, hg_error *err) {
    const hg_run_reply *reply = call->reply;
    if (call->reply_bytes < sizeof *reply || reply->magic != HG_REMOTE_MAGIC)
        return hg_fail(err, HG_DEVICE, "its reply makes no sense");
    const hg_wire_form form = output_form(chunk);
    const hg_payload payload = {reply + 1, call->reply_bytes - sizeof *reply,
                                (reply->flags & HG_REMOTE_SQUEEZED) | (self->flags & HG_REMOTE_CHECKED), reply->crc};
    const void *wire;
    HG_TRY(hg_payload_read(&form, payload, room, &wire, err));
    hg_wire_decode(&form, wire, chunk->out.data, chunk->out.strides[2]);
    count_bytes(self->voyage->peer, HG_HOMEWARD, &form, payload.bytes);
    const uint64_t busy_ns = reply->busy_ns / MOST_THREADS < elapsed_ns ? reply->busy_ns : elapsed_ns;
    self->far_busy_ns += busy_ns;
    self->far_elapsed_ns += reply->elapsed_ns < elapsed_ns ? reply->elapsed_ns : elapsed_ns;
    hg_peer_note_work(self->voyage->peer, call, busy_ns);
    return HG_OK;
}

static hg_status run_chunk(convoy *self, size_t lane, const hg_step *chunk, hg_error *err) {
    hg_run_head head = head_of(chunk);
    const hg_weights weights = hg_layer_head_weights(&layer_of(chunk)->image.head);
    if (hg_run_check_size(&weights, &head, err) != HG_OK) return HG_UNSUPPORTED;
    char *rooms = (char *)self->step->scratch + lane * ROOMS * self->room_bytes;
    const hg_payload_room room = {rooms + WIRE_ROOM * self->room_bytes, rooms + PLANES_ROOM * self->room_bytes,
                                  rooms + SQUEEZED_ROOM * self->room_bytes};
    const hg_wire_form in = input_form(chunk), out = output_form(chunk);
    const int64_t stride = chunk->gemm.is_windowed ? in.columns : chunk->in[HG_GEMM_A].strides[2];
    const hg_payload payload = hg_payload_write(&in, chunk->in[HG_GEMM_A].data, stride, self->flags, room);
    head.flags = payload.flags | (self->flags & HG_REMOTE_SQUEEZE_REPLY);
    head.crc = payload.crc;
    hg_peer_call call = {HG_REMOTE_RUN_ROUTE,
                         &head,
                         payload.data,
                         sizeof head,
                         payload.bytes,
                         rooms + REPLY_ROOM * self->room_bytes,
                         .reply_room = sizeof(hg_run_reply) + hg_wire_form_bytes(&out)};
    count_bytes(self->voyage->peer, HG_OUTWARD, &in, payload.bytes);
    const uint64_t start_ns = hg_now_ns();
    if (hg_peer_ask(self->voyage->peer, &self->voyage->lines->clients[lane], &call, err) != HG_OK)
        return call.http_status == HG_HTTP_NO_LAYER   ? HG_NOT_FOUND
               : call.http_status == HG_HTTP_DAMAGED  ? HG_IO
               : call.http_status == HG_HTTP_DECLINED ? HG_UNSUPPORTED
                                                      : HG_DEVICE;
    return take_reply(self, chunk, &call, room, hg_now_ns() - start_ns, err);
}

static void run_lane(void *context, size_t lane) {
    convoy *self = context;
    const uint64_t start_ns = hg_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    for (int64_t index; self->status == HG_OK && (index = self->next_chunk++) < self->cuts.count;) {
        const hg_step chunk = chunk_of(self->step, &self->cuts, index);
        hg_error err;
        const hg_status status = run_chunk(self, lane, &chunk, &err);
        if (status != HG_OK && atomic_compare_exchange_strong(&self->status, &(hg_status){HG_OK}, status))
            *self->err = err;
    }
    self->host_ns += hg_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
}

static void note_rate(hg_peer *peer, const hg_step *step, uint64_t elapsed_ns) {
    const double operations = 2 * (double)step->gemm.m * (double)step->gemm.n * (double)step->gemm.k;
    _Atomic double *best = &peer->best_rates[step->precision];
    if (elapsed_ns) *best = fmax(*best, 1e9 * operations / (double)elapsed_ns);
}

hg_status hg_chunks_run(hg_voyage *voyage, const hg_step *step, hg_error *err) {
    hg_peer *peer = voyage->peer;
    convoy self = {voyage, step, chunking_of(step), .err = err};
    self.room_bytes = room_bytes(step, &self.cuts);
    self.flags = (hg_peer_squeezes(peer, HG_OUTWARD) ? HG_REMOTE_SQUEEZED : 0) |
                 (hg_peer_squeezes(peer, HG_HOMEWARD) ? HG_REMOTE_SQUEEZE_REPLY : 0) |
                 (voyage->is_checked ? HG_REMOTE_CHECKED : 0);
    peer->calls_under_way++;
    hg_run_together(hg_min(self.cuts.count, HG_LANES), run_lane, &self);
    peer->calls_under_way--;
    peer->used_ns = hg_now_ns();
    voyage->far_busy_ns += self.far_busy_ns;
    voyage->host_ns += self.host_ns;
    const hg_status status = self.status;
    voyage->was_damaged = status == HG_IO;
    if (status == HG_OK) note_rate(peer, step, self.far_elapsed_ns);
    return status == HG_IO || status == HG_INVALID ? HG_DEVICE : status;
}
