/* One GEMM for each expert that has rows. Only the run knows how many, so each is planned then, in the step's scratch.
 */
#include "gemm/cpu/steps/experts.h"

#include "gemm/cpu/gemm/gemm.h"
#include "gemm/cpu/steps/split.h"

enum { MOST_ROWS = 1024, LEAST_PLAN_BYTES = 8 << 10 };

typedef struct {
    hg_packed base;
    int64_t count;
    hg_packed *layers[];
} packed_experts;

static size_t head_bytes(int64_t count) { return sizeof(packed_experts) + count * sizeof(hg_packed *); }

hg_status hg_experts_pack(const hg_cpu *cpu, const hg_kernel *kernel, const hg_weights *weights,
                          hg_memory_budget *budget, hg_packed **out, hg_error *err) {
    packed_experts *all;
    HG_TRY(hg_cpu_allocate(budget, head_bytes(weights->experts), (void **)&all, err));
    *all = (packed_experts){{.bytes = head_bytes(weights->experts), .has_experts = true}, weights->experts};
    hg_status status = HG_OK;
    for (int64_t i = 0; i < all->count; i++) all->layers[i] = NULL;
    for (int64_t i = 0; i < all->count && status == HG_OK; i++) {
        hg_weights one = *weights;
        one.data = (const char *)one.data + i * one.expert_stride * hg_type_bytes(one.type);
        status = hg_layer_pack(cpu, kernel, &one, budget, &all->layers[i], err);
        if (status == HG_OK) all->base.bytes += all->layers[i]->bytes, all->base.precision = all->layers[i]->precision;
    }
    *out = status == HG_OK ? &all->base : NULL;
    if (status != HG_OK) hg_experts_release(&all->base, budget);
    return status;
}

void hg_experts_release(hg_packed *packed, hg_memory_budget *budget) {
    packed_experts *all = (packed_experts *)packed;
    for (int64_t i = 0; i < all->count; i++) hg_layer_release(all->layers[i], budget);
    hg_cpu_release(budget, all, head_bytes(all->count));
}

/* Of the step's first rows. */
static hg_step product_of(const hg_step *step, int64_t expert, int64_t rows) {
    const hg_experts_step *e = &step->experts;
    hg_step gemm = {HG_STEP_GEMM,
                    step->precision,
                    step->name,
                    {{step->in[HG_EXPERTS_A].data, HG_F32, {0, 0, e->k, 1}}},
                    .out = {step->out.data, HG_F32, {0, 0, e->n, 1}}};
    const hg_packed *packed = ((const packed_experts *)e->packed)->layers[expert];
    gemm.gemm = (hg_gemm_step){{1, 1}, rows, e->n, e->k, .groups = 1, .packed = packed, .alpha = 1};
    return gemm;
}

/* A plan lists the blocks of k. */
static size_t plan_bytes(const hg_step *step) {
    return hg_round_up(LEAST_PLAN_BYTES + step->experts.k, HG_DEVICE_ALIGNMENT);
}

static size_t product_bytes(const hg_cpu *cpu, const hg_step *step, int64_t expert, int64_t rows) {
    const hg_step gemm = product_of(step, expert, rows);
    return hg_cpu_multiplier(cpu)->scratch_bytes(cpu, &gemm);
}

/* Experts may differ in layout. Fewer rows seldom need more than this, and are then halved until they do not. */
static size_t scratch_bytes(const hg_cpu *cpu, const hg_step *step) {
    size_t most = 0;
    for (int64_t i = 0; i < step->experts.experts; i++)
        most = hg_max(most, hg_max(product_bytes(cpu, step, i, 1),
                                   product_bytes(cpu, step, i, hg_min(step->experts.m, MOST_ROWS))));
    return plan_bytes(step) + most;
}

static hg_status prepare(const hg_cpu *cpu, const hg_step *step, hg_arena *arena, void **state, hg_error *err) {
    size_t *room_bytes = *state = hg_arena_array(arena, 1, sizeof *room_bytes, err);
    if (!room_bytes) return HG_NO_MEMORY;
    *room_bytes = scratch_bytes(cpu, step) - plan_bytes(step);
    return HG_OK;
}

static hg_status multiply(const hg_cpu *cpu, const hg_step *step, int64_t expert, int64_t first, int64_t rows,
                          hg_error *err) {
    hg_step gemm = product_of(step, expert, rows);
    gemm.in[HG_GEMM_A].data = (float *)gemm.in[HG_GEMM_A].data + first * gemm.gemm.k;
    gemm.out.data = (float *)gemm.out.data + first * gemm.gemm.n;
    gemm.scratch = (char *)step->scratch + plan_bytes(step);
    hg_arena arena = hg_arena_over(step->scratch, plan_bytes(step));
    void *plan = NULL;
    hg_status status = hg_cpu_multiplier(cpu)->prepare(cpu, &gemm, &arena, &plan, err);
    if (status == HG_OK) status = hg_cpu_multiplier(cpu)->run(cpu, &gemm, plan, err);
    hg_arena_fini(&arena);
    return status;
}

static hg_status run(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    const int64_t *ends = step->in[HG_EXPERTS_ENDS].data;
    const size_t room_bytes = *(const size_t *)state;
    for (int64_t first = 0, expert = 0, rows; first < step->experts.m; first += rows) {
        while (ends[expert] == first) expert++;
        rows = hg_min(ends[expert] - first, MOST_ROWS);
        while (product_bytes(cpu, step, expert, rows) > room_bytes) rows /= 2;
        HG_TRY(multiply(cpu, step, expert, first, rows, err));
        hg_pool_offer_pause(cpu->pool);
        HG_TRY(hg_cpu_check_wanted(cpu, err));
    }
    return HG_OK;
}

const hg_cpu_executor hg_cpu_experts = {hg_cpu_supports_f32, scratch_bytes, prepare, run};
