#include <string.h>

#include "models/text/forward.h"
#include "tests/models/cuda/rig.h"
#include "tests/support/module.h"

enum { SEQUENCES = 3, DECODED_TOKENS = 3, CHUNK_ROWS = 2 };

typedef struct {
    hg_forward *forward;
    hg_sequence_kind kind;
    int32_t lengths[SEQUENCES], done[SEQUENCES];
    int32_t *tokens[SEQUENCES], *pages[SEQUENCES];
    hg_job job;
    hg_tensor *rows;
} history;

static void *take(hg_arena *arena, size_t count, size_t item_bytes) {
    hg_error err;
    void *memory = hg_arena_array(arena, count, item_bytes, &err);
    test_require(memory ? HG_OK : HG_NO_MEMORY, &err);
    return memory;
}

/* A decoder takes two thirds of the longest prompt at a time, and then decodes while the others still prefill. */
static hg_piece next_piece(const history *h, int sequence) {
    const int32_t left = h->lengths[sequence] - h->done[sequence];
    hg_piece piece = {.tokens = h->tokens[sequence] + h->done[sequence], .count = left, .wanted_count = left};
    if (h->kind == HG_SEQUENCES_CLASSIFIER) piece.wanted_count = 1;
    if (h->kind != HG_SEQUENCES_DECODER) return piece;
    piece.count = (int32_t)hg_min(hg_max(left - DECODED_TOKENS, 1), h->lengths[0] * 2 / 3);
    piece.wanted_count = (int32_t)hg_min(piece.count, CHUNK_ROWS);
    piece.first_position = h->done[sequence];
    piece.pages = h->pages[sequence];
    return piece;
}

static bool run_once(history *h) {
    hg_piece pieces[SEQUENCES];
    size_t count = 0;
    int64_t *sizes = h->rows->shape.dims, wanted = 0;
    for (int i = 0; i < SEQUENCES; i++) {
        if (h->done[i] == h->lengths[i]) continue;
        const hg_piece piece = pieces[count++] = next_piece(h, i);
        h->done[i] += piece.count;
        wanted += piece.wanted_count;
    }
    if (count == 0) return false;
    hg_forward_result result;
    test_require(hg_forward_run(h->forward, pieces, count, &result, &h->job.error), &h->job.error);
    memcpy((float *)h->rows->data + sizes[0] * sizes[1], result.rows, wanted * sizes[1] * sizeof(float));
    sizes[0] += wanted;
    for (size_t i = 0; i < HG_MAX_DEVICES; i++) h->job.busy_ns[i] += result.busy_ns[i];
    return true;
}

hg_job rig_run_sequences(const rig_placed *placed, int32_t longest, hg_arena *arena) {
    const hg_sequence_traits *traits = hg_model_sequence_traits(placed->model);
    const bool is_decoder = traits->kind == HG_SEQUENCES_DECODER;
    history h = {.kind = traits->kind, .lengths = {longest, DECODED_TOKENS + 1, longest / 3}};
    const int32_t table_width = (int32_t)hg_divide_up(longest, HG_PAGE_TOKENS);
    uint32_t random = 1;
    for (int i = 0; i < SEQUENCES; i++) {
        h.tokens[i] = take(arena, longest, sizeof(int32_t));
        h.pages[i] = take(arena, table_width, sizeof(int32_t));
        for (int32_t at = 0; at < longest; at++) {
            random = random * 1664525u + 1013904223u;
            h.tokens[i][at] = (int32_t)((random >> 8) % traits->token_count);
        }
        for (int32_t at = 0; at < table_width; at++) h.pages[i][at] = (table_width - 1 - at) * SEQUENCES + i;
    }
    const int64_t most_rows = SEQUENCES * (is_decoder ? 2 * CHUNK_ROWS + DECODED_TOKENS : longest);
    h.job.outputs = h.rows = take(arena, 1, sizeof *h.rows);
    *h.rows = (hg_tensor){.type = HG_F32, .shape = {2, {0, traits->row_width}}};
    h.rows->data = take(arena, most_rows * traits->row_width, sizeof(float));

    const size_t page_count = is_decoder ? SEQUENCES * table_width : 0;
    test_require(hg_forward_create(placed->engine, page_count, longest, &h.forward, &h.job.error), &h.job.error);
    test_require(hg_forward_resize(h.forward, page_count, &h.job.error), &h.job.error);
    while (run_once(&h)) continue;
    hg_forward_destroy(h.forward);
    return h.job;
}
