/* The solver against trying every plan, on seeded graphs with branches and residuals. An argument gives more seeds. */
#include <math.h>

#include "tests/policy/frozen.h"
#include "tests/policy/solve/sketch.h"

enum { MOST_LAYERS = 10, MOST_CHOICES = 96, MOST_PLANS = 20000, LIMIT_TRIALS = 6 };

static int seed_count = 60;

typedef struct {
    hg_placement in[HG_PHASE_COUNT];
    double error;
} choice;

typedef struct {
    double error;
    hg_prediction prediction;
} outcome;

typedef struct {
    sketch sketch;
    const hg_costs *costs;
    hg_goal goal;
    size_t device_count, layer_count, choice_counts[MOST_LAYERS], plan_count;
    choice choices[MOST_LAYERS][MOST_CHOICES];
    uint32_t allowed[MOST_LAYERS]; /* a bit for each device and precision */
    outcome outcomes[MOST_PLANS];
} trial;

static size_t pick(sketch *s, size_t count) { return (size_t)(sketch_chance(s) * (double)count); }

static void draw_graph(trial *t, int seed) {
    sketch *s = &t->sketch;
    const bool has_phases = seed % 4 == 3;
    t->layer_count = has_phases ? 3 + seed % 3 : 4 + seed % 7;
    t->device_count = seed % 5 == 0 ? 1 : FROZEN_COUNT;
    sketch_init(s, t->layer_count, INT64_C(4) << seed / 2 % 8, 256, has_phases ? 20 : 0, seed);
    for (int32_t last = 0; s->workload.layer_count < t->layer_count;) {
        const int32_t earlier = (int32_t)pick(s, last + 1), input = sketch_chance(s) < 0.3 ? earlier : last;
        const int32_t residual = input != last || sketch_chance(s) < 0.3 ? last + earlier - input : -1;
        last = sketch_chance(s) < 0.15 ? sketch_attention(s, last)
                                       : sketch_dense(s, input, INT64_C(32) << pick(s, 8), residual);
        if (sketch_chance(s) < 0.4) last = sketch_add(s, last, (int32_t)pick(s, last + 1));
    }
    t->costs = sketch_costs(s, t->device_count);
}

static double allowed_error(const void *context, hg_phase phase, size_t layer, hg_placement placement) {
    const trial *t = context;
    const bool is_allowed = t->allowed[layer] >> (placement.device * HG_PRECISION_COUNT + placement.precision) & 1;
    return is_allowed ? sketch_error(&t->sketch, phase, layer, placement) : INFINITY;
}

static size_t list_choices(trial *t, size_t layer) {
    const bool has_phases = t->sketch.workload.has_phases;
    const bool splits = has_phases && !t->sketch.workload.layers[layer].has_cache;
    size_t count = 0;
    for (uint32_t first = t->allowed[layer]; first; first &= first - 1) {
        for (uint32_t second = splits ? t->allowed[layer] : first & -first; second; second &= second - 1) {
            const int bits[] = {__builtin_ctz(first), __builtin_ctz(second)};
            choice each = {0};
            for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++) {
                each.in[phase] = (hg_placement){bits[phase] / HG_PRECISION_COUNT, bits[phase] % HG_PRECISION_COUNT};
                if (phase == HG_PHASE_PREFILL || has_phases)
                    each.error += allowed_error(t, phase, layer, each.in[phase]);
            }
            if (count < MOST_CHOICES) t->choices[layer][count] = each;
            count++;
        }
    }
    return t->choice_counts[layer] = count;
}

/* Allows as many placements, drawn by chance, as can all be tried. */
static void draw_placements(trial *t) {
    t->plan_count = 1;
    for (size_t i = 0; i < t->layer_count; i++) t->allowed[i] = 1, list_choices(t, i);
    for (size_t turn = 0; turn < 16 * t->layer_count; turn++) {
        const size_t layer = turn % t->layer_count, others = t->plan_count / t->choice_counts[layer];
        const hg_placement drawn = {pick(&t->sketch, t->device_count), pick(&t->sketch, HG_PRECISION_COUNT)};
        const uint32_t before = t->allowed[layer];
        if (!hg_costs_layer(t->costs, HG_PHASE_PREFILL, layer, drawn)->is_possible ||
            isinf(sketch_error(&t->sketch, HG_PHASE_PREFILL, layer, drawn)))
            continue;
        t->allowed[layer] |= 1u << (drawn.device * HG_PRECISION_COUNT + drawn.precision);
        const size_t count = list_choices(t, layer);
        if (count > MOST_CHOICES || others * count > MOST_PLANS) t->allowed[layer] = before;
        t->plan_count = others * list_choices(t, layer);
    }
}

static double transfer_ns(size_t device, hg_work_kind kind, double bytes) {
    const hg_work work = hg_work_of_transfer(kind, bytes);
    return device == CPU ? 0 : hg_cost_table_predict(frozen_tables()[device], &work, HG_PRECISION_F32).ns;
}

static size_t device_of(const hg_plan *plan, hg_phase phase, const hg_workload_step *step) {
    const size_t device = hg_plan_placement(plan, phase, step->layer).device;
    return device == FPGA && step->work.kind != HG_WORK_DENSE ? CPU : device;
}

/* A tensor that is wanted elsewhere comes down once, and goes up once to each other card that reads it. */
static double plain_transfer_ns(const hg_workload *workload, const hg_plan *plan) {
    double ns = 0;
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++) {
        const hg_workload_phase *run = &workload->phases[phase];
        for (const hg_workload_tensor *x = run->tensors; x < run->tensors + run->tensor_count; x++) {
            const size_t home = x->writer < 0 ? CPU : device_of(plan, phase, &run->steps[x->writer]);
            bool reads[FROZEN_COUNT] = {[CPU] = x->is_output};
            for (size_t i = 0; i < x->reader_count; i++)
                reads[device_of(plan, phase, &run->steps[x->readers[i]])] = true;
            reads[home] = false;
            if (reads[CPU] || reads[GPU] || reads[FPGA])
                ns += run->runs * transfer_ns(home, HG_WORK_DOWNLOAD, x->bytes);
            for (size_t card = GPU; card <= FPGA; card++)
                ns += reads[card] * run->runs * transfer_ns(card, HG_WORK_UPLOAD, x->bytes);
        }
    }
    return ns;
}

static void try_every_plan(trial *t) {
    hg_placement layers[HG_PHASE_COUNT][MOST_LAYERS];
    const hg_plan plan = {.layers = layers[HG_PHASE_PREFILL], .decode_layers = layers[HG_PHASE_DECODE]};
    for (size_t number = 0; number < t->plan_count; number++) {
        outcome *out = &t->outcomes[number];
        out->error = 0;
        for (size_t i = 0, rest = number; i < t->layer_count; rest /= t->choice_counts[i++]) {
            const choice *chosen = &t->choices[i][rest % t->choice_counts[i]];
            for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++) layers[phase][i] = chosen->in[phase];
            out->error += chosen->error;
        }
        out->prediction = hg_costs_predict(t->costs, &plan);
        if (number % 97) continue;
        const double expected_ns = plain_transfer_ns(&t->sketch.workload, &plan);
        assert_true(fabs(out->prediction.transfers.ns - expected_ns) <= 1e-9 * expected_ns);
    }
}

static bool keeps_limits(const trial *t, const outcome *plan, double max_error, double slack) {
    bool keeps = plan->prediction.is_possible && plan->error <= max_error * slack &&
                 (t->goal.max_ns == 0 || plan->prediction.total.ns <= t->goal.max_ns * slack);
    for (size_t i = 0; i < t->device_count && t->goal.free_bytes; i++)
        keeps &= plan->prediction.bytes[i] <= (double)t->goal.free_bytes[i] * slack;
    return keeps;
}

static double best_of_all(const trial *t, double max_error) {
    double best = INFINITY;
    for (const outcome *each = t->outcomes; each < t->outcomes + t->plan_count; each++)
        if (keeps_limits(t, each, max_error, 1))
            best = fmin(best, hg_objective_of(t->goal.objective, each->prediction.total));
    return best;
}

static void expect_near_best(const trial *t, const hg_solution *found, double max_error, int seed) {
    outcome real = {.prediction = hg_costs_predict(t->costs, &found->plan)};
    for (hg_phase phase = 0; phase < (t->sketch.workload.has_phases ? HG_PHASE_COUNT : 1); phase++)
        for (size_t i = 0; i < t->layer_count; i++)
            real.error += allowed_error(t, phase, i, hg_plan_placement(&found->plan, phase, i));
    assert_true(keeps_limits(t, &real, max_error, 1 + 1e-9));
    assert_true(fabs(real.error - found->error) <= 1e-9 * real.error);
    assert_true(fabs(real.prediction.total.joules - found->cost.joules) <= 1e-9 * found->cost.joules);
    const double ratio = hg_objective_of(t->goal.objective, real.prediction.total) / best_of_all(t, max_error);
    if (ratio > 1.02) fail_msg("seed %d costs %.4f times the best", seed, ratio);
}

/* Each limit is near what some plan uses, so that it binds, and together they may leave none. */
static double draw_limits(trial *t, size_t *free_bytes) {
    sketch *s = &t->sketch;
    const outcome *some = &t->outcomes[pick(s, t->plan_count)];
    t->goal = (hg_goal){(hg_objective)pick(s, 2), allowed_error, t, .splits_phases = true};
    if (sketch_chance(s) < 0.5) t->goal.max_ns = some->prediction.total.ns * (0.6 + 0.6 * sketch_chance(s));
    for (size_t i = 0; i < t->device_count; i++)
        free_bytes[i] = (size_t)(some->prediction.bytes[i] * (0.8 + sketch_chance(s)));
    if (sketch_chance(s) < 0.5) t->goal.free_bytes = free_bytes;
    return some->error * pow(10, 0.3 - 1.5 * sketch_chance(s));
}

static void expect_frontier(trial *t, int seed) {
    hg_solution *points;
    size_t count;
    hg_error err;
    const hg_status status = hg_solve_frontier(t->costs, &t->goal, 8, &t->sketch.arena, &points, &count, &err);
    if (isinf(best_of_all(t, INFINITY))) {
        expect_error(status, HG_NOT_FOUND, &err, "no plan keeps");
        return;
    }
    expect_ok(status, &err);
    assert_in_range(count, 1, 8);
    assert_true(points[0].error == 0 || isinf(best_of_all(t, points[0].error / 1.05)));
    expect_near_best(t, &points[count - 1], INFINITY, seed);
    for (size_t i = 0; i < count; i++) expect_near_best(t, &points[i], points[i].error, seed);
    for (size_t i = 1; i < count; i++) {
        assert_true(points[i].error > points[i - 1].error);
        assert_true(hg_objective_of(t->goal.objective, points[i].cost) <
                    hg_objective_of(t->goal.objective, points[i - 1].cost));
    }
}

static void it_is_within_two_percent_of_the_best_plan(void **state) {
    (void)state;
    static trial t;
    int solved = 0, refused = 0;
    for (int seed = 0; seed < seed_count; seed++) {
        draw_graph(&t, seed);
        draw_placements(&t);
        try_every_plan(&t);
        size_t free_bytes[FROZEN_COUNT];
        for (int i = 0; i < LIMIT_TRIALS; i++) {
            const double max_error = draw_limits(&t, free_bytes);
            const bool has_plan = isfinite(best_of_all(&t, max_error));
            hg_solution found;
            hg_error err;
            const hg_status status = hg_solve(t.costs, &t.goal, max_error, &t.sketch.arena, &found, &err);
            if (status != (has_plan ? HG_OK : HG_NOT_FOUND)) fail_msg("seed %d gives status %d", seed, status);
            if (has_plan) expect_near_best(&t, &found, max_error, seed);
            solved += has_plan, refused += !has_plan;
        }
        expect_frontier(&t, seed);
        sketch_fini(&t.sketch);
    }
    assert_true(solved > 2 * seed_count && refused > seed_count / 4);
}

int main(int argc, char **argv) {
    if (argc > 1) seed_count = (int)strtol(argv[1], NULL, 10);
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_is_within_two_percent_of_the_best_plan)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
