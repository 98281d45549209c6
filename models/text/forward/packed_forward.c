/* A packed runner behind the interface of forward.h. */
#include <stdlib.h>

#include "models/text/forward/packed.h"

typedef struct {
    hg_forward base;
    hg_packed_runner runner;
} packed_forward;

static hg_packed_runner *runner_of(hg_forward *forward) { return &((packed_forward *)forward)->runner; }

static void page_bytes(const hg_engine *engine, size_t bytes[HG_MAX_DEVICES]) {
    hg_kv_page_bytes(engine, false, bytes);
}

static hg_status create(hg_engine *engine, size_t max_pages, int64_t max_positions, hg_forward **out, hg_error *err) {
    packed_forward *self = malloc(sizeof *self);
    if (!self) return hg_fail(err, HG_NO_MEMORY, "out of memory for a runner");
    *out = &self->base;
    return hg_packed_init(&self->runner, engine, max_pages, 0, max_positions, err);
}

static void destroy(hg_forward *forward) {
    hg_packed_fini(runner_of(forward));
    free(forward);
}

static hg_status resize(hg_forward *forward, size_t page_count, hg_error *err) {
    return hg_page_store_resize(&runner_of(forward)->kv.tokens.host, page_count, err);
}

static void trim(hg_forward *forward) { hg_packed_trim(runner_of(forward)); }

static hg_status run(hg_forward *forward, const hg_piece *pieces, size_t count, hg_forward_result *out, hg_error *err) {
    return hg_packed_run(runner_of(forward), &(hg_packed_batch){.pieces = pieces, .count = count}, out, err);
}

static hg_status profile(hg_forward *forward, const hg_piece *pieces, size_t count, int repeats, hg_arena *arena,
                         hg_step_report **reports, size_t *report_count, hg_error *err) {
    const hg_packed_batch batch = {.pieces = pieces, .count = count};
    return hg_packed_profile(runner_of(forward), &batch, repeats, arena, reports, report_count, err);
}

const hg_forward_ops hg_packed_forward = {page_bytes, create, destroy, resize, trim, run, profile};
