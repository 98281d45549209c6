/* A packed runner behind the interface of forward.h. */
#include <stdlib.h>

#include "models/text/forward/packed.h"

typedef struct {
    hg_forward base;
    hg_packed_runner runner;
    bool has_phases;
    hg_packed_runner decoder; /* if it has: this one has no cache of its own, and uses the other's */
    hg_arena mixed;           /* the rows of a run that had both */
} packed_forward;

static hg_packed_runner *runner_of(hg_forward *forward, hg_phase phase) {
    packed_forward *self = (packed_forward *)forward;
    return self->has_phases && phase == HG_PHASE_DECODE ? &self->decoder : &self->runner;
}

static void page_bytes(const hg_engine *engine, size_t bytes[HG_MAX_DEVICES]) {
    hg_kv_page_bytes(engine, false, bytes);
}

static hg_status create(hg_engine *engine, size_t max_pages, int64_t max_positions, hg_forward **out, hg_error *err) {
    packed_forward *self = malloc(sizeof *self);
    if (!self) return hg_fail(err, HG_NO_MEMORY, "out of memory for a runner");
    *out = &self->base;
    self->has_phases = false;
    self->mixed = (hg_arena){.budget = engine->arena.budget};
    HG_TRY(hg_packed_init(&self->runner, engine, max_pages, 0, max_positions, err));
    self->has_phases = engine->decode != NULL;
    if (!self->has_phases) return HG_OK;
    HG_TRY(hg_packed_init(&self->decoder, engine->decode, 0, 0, max_positions, err));
    self->decoder.packing.caches = self->runner.packing.caches;
    return HG_OK;
}

static hg_status create_twin(hg_forward *first, hg_forward **out, hg_error *err) {
    const hg_packing *packing = &((packed_forward *)first)->runner.packing;
    HG_TRY(create(first->engine, 0, packing->max_positions, out, err));
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++) runner_of(*out, phase)->packing.caches = packing->caches;
    return HG_OK;
}

static void destroy(hg_forward *forward) {
    packed_forward *self = (packed_forward *)forward;
    if (self->has_phases) hg_packed_fini(&self->decoder);
    hg_packed_fini(&self->runner);
    hg_arena_fini(&self->mixed);
    free(self);
}

static hg_status resize(hg_forward *forward, size_t page_count, hg_error *err) {
    return hg_page_store_resize(&runner_of(forward, HG_PHASE_PREFILL)->kv.tokens.host, page_count, err);
}

static void trim(hg_forward *forward) {
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++) hg_packed_trim(runner_of(forward, phase));
    hg_arena_fini(&((packed_forward *)forward)->mixed);
}

/* Runs the pieces of one phase together, and puts their rows where they belong among those of all the pieces. */
static hg_status run_phase(packed_forward *self, hg_phase phase, const hg_piece *pieces, size_t count,
                           hg_forward_result *out, hg_error *err) {
    hg_piece *chosen = hg_arena_array(&self->mixed, count, sizeof *chosen, err);
    if (!chosen) return HG_NO_MEMORY;
    hg_packed_batch batch = {.pieces = chosen};
    for (size_t i = 0; i < count; i++)
        if (pieces[i].phase == phase) chosen[batch.count++] = pieces[i];
    hg_forward_result part = {0};
    const hg_status status = hg_packed_run(runner_of(&self->base, phase), &batch, &part, err);
    for (size_t i = 0; i < HG_MAX_DEVICES; i++) out->busy_ns[i] += part.busy_ns[i];
    out->failed_device = part.failed_device;
    float *to = out->rows;
    for (size_t i = 0; i < count && status == HG_OK; i++) {
        const int64_t floats = pieces[i].wanted_count * self->runner.row_width;
        if (pieces[i].phase == phase && floats) memcpy(to, part.rows, floats * sizeof *to), part.rows += floats;
        to += floats;
    }
    return status;
}

static hg_status run(hg_forward *forward, const hg_piece *pieces, size_t count, hg_forward_result *out, hg_error *err) {
    packed_forward *self = (packed_forward *)forward;
    hg_packed_runner *first = runner_of(forward, pieces->phase);
    bool is_mixed = false;
    size_t row_count = 0;
    for (size_t i = 0; i < count; i++) {
        is_mixed |= runner_of(forward, pieces[i].phase) != first;
        row_count += pieces[i].wanted_count;
    }
    hg_arena_fini(&self->mixed);
    if (!is_mixed) return hg_packed_run(first, &(hg_packed_batch){.pieces = pieces, .count = count}, out, err);
    out->rows = hg_arena_bytes(&self->mixed, row_count * first->row_width * sizeof *out->rows, err);
    if (!out->rows) return HG_NO_MEMORY;
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++) HG_TRY(run_phase(self, phase, pieces, count, out, err));
    return HG_OK;
}

static hg_status profile(hg_forward *forward, const hg_piece *pieces, size_t count, int repeats, hg_arena *arena,
                         hg_step_report **reports, size_t *report_count, hg_error *err) {
    const hg_packed_batch batch = {.pieces = pieces, .count = count};
    return hg_packed_profile(runner_of(forward, pieces->phase), &batch, repeats, arena, reports, report_count, err);
}

const hg_forward_ops hg_packed_forward = {page_bytes, create, create_twin, destroy, resize, trim, run, profile};
