#include "gemm/cpu/steps/split.h"

/* About a microsecond on Zen 4, which is what handing work to a spinning thread costs. More ranges than threads let a
 * thread that is ahead take over from one that is behind. A job can pause only between ranges, so none is long. */
enum { LEAST_RANGE_COST = 16384, RANGES_FOR_A_THREAD = 6, MOST_RANGE_COST = 256 * LEAST_RANGE_COST };

typedef struct {
    hg_range_work *work;
    const void *context;
    int64_t size, longer; /* the first `longer` ranges have a unit more than `size` */
} ranges;

static void run_range(void *context, int64_t item, int thread) {
    const ranges *r = context;
    int64_t first = item * r->size + hg_min(item, r->longer);
    r->work(r->context, first, first + r->size + (item < r->longer), thread);
}

void hg_cpu_split(const hg_cpu *cpu, int64_t count, int64_t unit_cost, hg_range_work *work, const void *context) {
    int threads = hg_pool_threads(cpu->pool);
    int64_t items = hg_min(count / hg_divide_up(LEAST_RANGE_COST, unit_cost), threads * RANGES_FOR_A_THREAD);
    const int64_t short_items = count / hg_divide_up(MOST_RANGE_COST, unit_cost);
    items = threads == 1 ? short_items : hg_max(items, short_items);
    if (items <= 1) {
        work(context, 0, count, 0);
        return;
    }
    if (items > threads) items -= items % threads;
    hg_pool_run(cpu->pool, items, run_range, &(ranges){work, context, count / items, count % items});
}

hg_status hg_cpu_check_wanted(const hg_cpu *cpu, hg_error *err) {
    return hg_pool_is_cancelled(cpu->pool) ? hg_fail(err, HG_BUSY, "the run was cancelled") : HG_OK;
}

typedef struct {
    const hg_pool *pool;
    hg_range_work *work;
    const void *context;
} wanted_work;

static void run_if_wanted(const void *context, int64_t first, int64_t end, int thread) {
    const wanted_work *w = context;
    if (!hg_pool_is_cancelled(w->pool)) w->work(w->context, first, end, thread);
}

hg_status hg_cpu_split_while_wanted(const hg_cpu *cpu, int64_t count, int64_t unit_cost, hg_range_work *work,
                                    const void *context, hg_error *err) {
    hg_cpu_split(cpu, count, unit_cost, run_if_wanted, &(wanted_work){cpu->pool, work, context});
    return hg_cpu_check_wanted(cpu, err);
}

bool hg_cpu_supports_any(const hg_cpu *cpu, const hg_step *step) {
    (void)cpu, (void)step;
    return true;
}

bool hg_cpu_supports_f32(const hg_cpu *cpu, const hg_step *step) {
    (void)cpu;
    for (const hg_operand *in = step->in; in < step->in + HG_STEP_INPUTS; in++)
        if (in->data && hg_type_is_float(in->type) && in->type != HG_F32) return false;
    return step->out.type == HG_F32;
}

size_t hg_cpu_no_scratch(const hg_cpu *cpu, const hg_step *step) {
    (void)cpu, (void)step;
    return 0;
}

hg_status hg_cpu_no_state(const hg_cpu *cpu, const hg_step *step, hg_arena *arena, void **state, hg_error *err) {
    (void)cpu, (void)step, (void)arena, (void)err;
    *state = NULL;
    return HG_OK;
}
