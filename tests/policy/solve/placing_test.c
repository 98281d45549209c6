/* What the solver makes of the frozen CPU, GPU and FPGA. */
#include <math.h>

#include "tests/policy/frozen.h"
#include "tests/policy/solve/sketch.h"

/* In f32, without its tensor cores, the card takes about as much energy as the CPU. */
static const double room_for_tf32 = 1e-5;

static hg_solution solve(sketch *s, hg_goal goal, double max_error) {
    hg_solution found;
    hg_error err;
    goal.error = sketch_error, goal.context = s;
    expect_ok(hg_solve(sketch_costs(s, FROZEN_COUNT), &goal, max_error, &s->arena, &found, &err), &err);
    return found;
}

/* `wanted` has a letter for each layer. */
static void expect_devices(const hg_solution *found, hg_phase phase, const char *wanted) {
    char text[64] = "";
    for (size_t i = 0; wanted[i]; i++) text[i] = "cgf"[hg_plan_placement(&found->plan, phase, i).device];
    assert_string_equal(text, wanted);
}

static void chain(sketch *s, int64_t rows, double decode_runs, const int64_t *widths, size_t count) {
    sketch_init(s, count - 1, rows, widths[0], decode_runs, 1);
    for (size_t i = 1; i < count; i++) sketch_dense(s, (int32_t)i - 1, widths[i], -1);
}

static void the_tables_say_where_they_come_from(void **state) {
    (void)state;
    static const char *const sources[] = {"measured", "modelled", "modelled"};
    for (int i = 0; i < FROZEN_COUNT; i++)
        assert_string_equal(hg_cost_source_name(frozen_tables()[i]->source), sources[i]);
}

static void small_layers_stay_and_large_ones_move(void **state) {
    (void)state;
    sketch s;
    for (hg_objective objective = HG_LEAST_ENERGY; objective <= HG_LEAST_LATENCY; objective++) {
        chain(&s, 4, 0, (const int64_t[]){32, 32, 32, 16}, 4);
        hg_solution found = solve(&s, (hg_goal){.objective = objective}, 0);
        expect_devices(&found, HG_PHASE_PREFILL, "ccc");
        sketch_fini(&s);
        chain(&s, 128, 0, (const int64_t[]){16, 16, 16, 8192, 8192, 8192, 16, 16, 16}, 9);
        found = solve(&s, (hg_goal){.objective = objective}, room_for_tf32);
        expect_devices(&found, HG_PHASE_PREFILL, "ccggggcc");
        sketch_fini(&s);
    }
}

static void a_small_layer_between_large_ones_is_not_fetched_back(void **state) {
    (void)state;
    sketch s;
    chain(&s, 16, 0, (const int64_t[]){16384, 2048, 32, 32, 2048, 16384, 2048, 32, 32, 2048, 16384}, 11);
    const hg_costs *costs = sketch_costs(&s, FROZEN_COUNT);
    assert_true(hg_costs_layer(costs, HG_PHASE_PREFILL, 2, (hg_placement){CPU, HG_PRECISION_F32})->cost.ns <
                hg_costs_layer(costs, HG_PHASE_PREFILL, 2, (hg_placement){GPU, HG_PRECISION_F32})->cost.ns);
    const hg_solution found = solve(&s, (hg_goal){.objective = HG_LEAST_LATENCY}, 0);
    expect_devices(&found, HG_PHASE_PREFILL, "gggggggggg");
    sketch_fini(&s);
}

static void a_full_card_takes_one_stretch_and_the_fpga_the_rest(void **state) {
    (void)state;
    sketch s;
    const size_t layer_bytes = (size_t)2048 * 2048 * 4, free_bytes[] = {SIZE_MAX, 3 * layer_bytes + 100, SIZE_MAX};
    chain(&s, 256, 0, (const int64_t[]){2048, 2048, 2048, 2048, 2048, 2048, 2048}, 7);
    hg_solution found = solve(&s, (hg_goal){.objective = HG_LEAST_LATENCY, .free_bytes = free_bytes}, 0);
    int on_card = 0, arrivals = 0;
    for (size_t i = 0; i < 6; i++) {
        on_card += found.plan.layers[i].device == GPU;
        arrivals += found.plan.layers[i].device == GPU && (i == 0 || found.plan.layers[i - 1].device != GPU);
    }
    assert_int_equal(on_card, 3);
    assert_int_equal(arrivals, 1);

    /* The FPGA has no f32, so only a budget opens it. */
    found =
        solve(&s, (hg_goal){.objective = HG_LEAST_LATENCY, .free_bytes = (const size_t[]){SIZE_MAX, 0, SIZE_MAX}}, 1);
    expect_devices(&found, HG_PHASE_PREFILL, "ffffff");
    sketch_fini(&s);
}

static void a_limit_on_latency_buys_time_with_energy(void **state) {
    (void)state;
    sketch s;
    chain(&s, 64, 0, (const int64_t[]){256, 256, 256, 256, 256}, 5);
    const hg_solution thrifty = solve(&s, (hg_goal){.objective = HG_LEAST_ENERGY}, 0);
    const hg_solution quick = solve(&s, (hg_goal){.max_ns = thrifty.cost.ns / 1.5}, 0);
    expect_devices(&thrifty, HG_PHASE_PREFILL, "cccc");
    assert_true(quick.cost.ns <= thrifty.cost.ns / 1.5 && quick.cost.joules > thrifty.cost.joules);
    hg_solution none;
    hg_error err;
    expect_error(hg_solve(sketch_costs(&s, FROZEN_COUNT), &(hg_goal){.max_ns = 1}, 0, &s.arena, &none, &err),
                 HG_NOT_FOUND, &err, "no plan keeps");
    s.errors[1][HG_PHASE_PREFILL][HG_PRECISION_F32] = NAN;
    for (int p = 1; p < HG_PRECISION_COUNT; p++) s.errors[1][HG_PHASE_PREFILL][p] = INFINITY;
    expect_error(hg_solve(sketch_costs(&s, FROZEN_COUNT), &(hg_goal){.error = sketch_error, .context = &s}, 1, &s.arena,
                          &none, &err),
                 HG_NOT_FOUND, &err, "layer 1 is allowed on no device");
    sketch_fini(&s);
}

static void a_long_prompt_goes_to_the_card_and_its_decoding_stays(void **state) {
    (void)state;
    sketch s;
    chain(&s, 4096, 1000, (const int64_t[]){1024, 1024, 1024, 1024}, 4);
    const hg_solution apart = solve(&s, (hg_goal){.splits_phases = true}, room_for_tf32),
                      alike = solve(&s, (hg_goal){0}, room_for_tf32);
    expect_devices(&apart, HG_PHASE_PREFILL, "ggg");
    expect_devices(&apart, HG_PHASE_DECODE, "ccc");
    assert_null(alike.plan.decode_layers);
    assert_true(apart.cost.joules < alike.cost.joules);
    sketch_fini(&s);
}

static void transformer(sketch *s, size_t blocks) {
    sketch_init(s, 5 * blocks + 1, 128, 1024, 127, 7);
    int32_t x = 0;
    for (size_t i = 0; i < blocks; i++) {
        x = sketch_dense(s, sketch_attention(s, sketch_dense(s, x, 1024, -1)), 1024, x);
        const int32_t hidden = sketch_dense(s, sketch_add(s, x, x), 4096, -1);
        x = sketch_dense(s, sketch_add(s, hidden, hidden), 1024, x);
    }
    sketch_dense(s, x, 150000, -1);
}

static void a_frontier_of_a_thousand_layers_has_no_wide_gap_and_beats_uniform_plans(void **state) {
    (void)state;
    enum { POINTS = 24, LAYERS = 1001 };
    sketch s;
    transformer(&s, LAYERS / 5);
    const hg_costs *costs = sketch_costs(&s, 1);
    hg_solution *points;
    size_t count;
    hg_error err;
    const hg_goal goal = {.error = sketch_error, .context = &s, .splits_phases = true};
    expect_ok(hg_solve_frontier(costs, &goal, POINTS, &s.arena, &points, &count, &err), &err);
    assert_int_equal(count, POINTS);
    assert_true(points[0].error == 0);
    const double even_step = pow(points[0].cost.joules / points[count - 1].cost.joules, 1.0 / (POINTS - 1));
    for (size_t i = 1; i < count; i++)
        assert_true(points[i - 1].cost.joules / points[i].cost.joules < pow(even_step, 3));

    static hg_placement layers[LAYERS];
    for (hg_precision p = HG_PRECISION_W8; p <= HG_PRECISION_W4; p++) {
        double error = 0;
        for (size_t i = 0; i < LAYERS; i++) layers[i].precision = p, error += s.errors[i][0][p] + s.errors[i][1][p];
        hg_solution found;
        expect_ok(hg_solve(costs, &goal, error, &s.arena, &found, &err), &err);
        assert_true(found.cost.joules <= 1.002 * hg_costs_predict(costs, &(hg_plan){.layers = layers}).total.joules);
    }
    sketch_fini(&s);
}

static void a_thousand_layers_fill_a_card_without_bouncing(void **state) {
    (void)state;
    sketch s;
    transformer(&s, 200);
    const size_t room = (size_t)3 << 30;
    const hg_solution found =
        solve(&s, (hg_goal){.objective = HG_LEAST_LATENCY, .free_bytes = (const size_t[]){SIZE_MAX, room, 0}}, 0);
    const hg_prediction prediction = hg_costs_predict(sketch_costs(&s, FROZEN_COUNT), &found.plan);
    assert_true(prediction.bytes[GPU] <= (double)room && prediction.bytes[GPU] > 0.98 * (double)room);
    assert_true(prediction.transfers.ns < 0.01 * prediction.total.ns);
    sketch_fini(&s);
}

static void running_out_of_memory_leaves_nothing_held(void **state) {
    (void)state;
    sketch s;
    transformer(&s, 1);
    const hg_costs *costs = sketch_costs(&s, FROZEN_COUNT);
    hg_status status = HG_NO_MEMORY;
    int failures = 0;
    for (size_t limit = 1; status != HG_OK; limit += 16384) {
        hg_memory_budget budget = {.limit_bytes = limit};
        hg_arena arena = {.budget = &budget};
        hg_solution *points;
        size_t count;
        hg_error err;
        status = hg_solve_frontier(costs, &(hg_goal){.error = sketch_error, .context = &s}, 3, &arena, &points, &count,
                                   &err);
        assert_true(status == HG_OK || status == HG_NO_MEMORY);
        failures += status != HG_OK;
        hg_arena_fini(&arena);
        assert_int_equal(hg_memory_used_bytes(&budget), 0);
    }
    assert_true(failures > 3);
    sketch_fini(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tables_say_where_they_come_from),
        cmocka_unit_test(small_layers_stay_and_large_ones_move),
        cmocka_unit_test(a_small_layer_between_large_ones_is_not_fetched_back),
        cmocka_unit_test(a_full_card_takes_one_stretch_and_the_fpga_the_rest),
        cmocka_unit_test(a_limit_on_latency_buys_time_with_energy),
        cmocka_unit_test(a_long_prompt_goes_to_the_card_and_its_decoding_stays),
        cmocka_unit_test(a_frontier_of_a_thousand_layers_has_no_wide_gap_and_beats_uniform_plans),
        cmocka_unit_test(a_thousand_layers_fill_a_card_without_bouncing),
        cmocka_unit_test(running_out_of_memory_leaves_nothing_held),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
