/* Cost tables: what they predict, how they learn, and their JSON. */
#include <math.h>

#include "policy/cost/probes.h"
#include "tests/policy/frozen.h"

static hg_cost_table table, other;

static hg_work dense(int64_t rows, int64_t outputs, int64_t channels) {
    const hg_probe probe = hg_probe_dense(rows, outputs, channels);
    return hg_work_of_step(&probe.step, probe.setting);
}

static double ns_of(const hg_cost_table *from, hg_work work, hg_precision precision) {
    return hg_cost_table_predict(from, &work, precision).ns;
}

static void expect_near(double actual, double expected, double share) {
    if (!(fabs(actual - expected) <= share * expected)) fail_msg("%g is not near %g", actual, expected);
}

/* The figures are those of docs/gpu.md, whose joules include the 70 W at rest. */
static void the_modelled_card_gives_back_the_figures_it_came_from(void **state) {
    (void)state;
    static const struct {
        hg_precision precision;
        double teraops, joules, row_us, row_joules;
    } figures[] = {{HG_PRECISION_F32, 51, 15.1, 188, 0.106},
                   {HG_PRECISION_BF16, 747, 1.07, 89, 0.046},
                   {HG_PRECISION_INT8, 1066, 0.78, 56, 0.032},
                   {HG_PRECISION_W4, 740, 1.10, 48, 0.026}};
    const hg_work square = dense(8192, 8192, 8192), row = dense(1, 16384, 8192);
    for (size_t i = 0; i < HG_COUNT(figures); i++) {
        const hg_cost large = hg_cost_table_predict(frozen_tables()[GPU], &square, figures[i].precision);
        const hg_cost thin = hg_cost_table_predict(frozen_tables()[GPU], &row, figures[i].precision);
        expect_near(large.ns, 2 * pow(8192, 3) / figures[i].teraops / 1e3, 0.15);
        expect_near(large.joules + 70 * large.ns / 1e9, figures[i].joules, 0.15);
        expect_near(thin.ns, figures[i].row_us * 1e3, 0.15);
        expect_near(thin.joules + 70 * thin.ns / 1e9, figures[i].row_joules, 0.5);
    }
}

static void few_rows_wait_for_memory_and_many_do_not(void **state) {
    (void)state;
    const hg_work few = dense(1, 4096, 4096), many = dense(2048, 4096, 4096);
    for (int device = CPU; device <= GPU; device++) {
        assert_true(hg_cost_table_is_memory_bound(frozen_tables()[device], &few, HG_PRECISION_W8));
        assert_false(hg_cost_table_is_memory_bound(frozen_tables()[device], &many, HG_PRECISION_W8));
    }
}

static void live_timings_correct_their_shape_most(void **state) {
    (void)state;
    table = *frozen_tables()[CPU];
    const hg_work seen = dense(128, 384, 384), unseen = dense(1, 4096, 1024);
    const double seen_ns = ns_of(&table, seen, HG_PRECISION_W8), unseen_ns = ns_of(&table, unseen, HG_PRECISION_W8);
    for (int i = 0; i < 20; i++) hg_cost_table_correct(&table, &seen, HG_PRECISION_INT8, 1.5 * seen_ns);
    expect_near(ns_of(&table, seen, HG_PRECISION_W8), 1.5 * seen_ns, 0.01);
    expect_near(ns_of(&table, dense(130, 384, 384), HG_PRECISION_W8), 1.5 * seen_ns * 130 / 128, 0.02);
    expect_near(ns_of(&table, unseen, HG_PRECISION_W8), 1.07 * unseen_ns, 0.03);
    assert_true(ns_of(&table, seen, HG_PRECISION_F32) == ns_of(frozen_tables()[CPU], seen, HG_PRECISION_F32));

    const double stalls[] = {1000 * seen_ns, INFINITY, NAN, 0, -1};
    for (size_t i = 0; i < HG_COUNT(stalls); i++) {
        other = table;
        hg_cost_table_correct(&other, &seen, HG_PRECISION_W8, stalls[i]);
        expect_near(ns_of(&other, seen, HG_PRECISION_W8), 1.5 * seen_ns, 0.25);
    }
    for (int64_t rows = 1; rows < 1 << 20; rows *= 2) {
        const hg_work work = dense(rows, 64, 64);
        hg_cost_table_correct(&table, &work, HG_PRECISION_W8, ns_of(frozen_tables()[CPU], work, HG_PRECISION_W8));
    }
    assert_int_equal(table.rates[HG_WORK_DENSE][HG_PRECISION_W8].spot_count, HG_COST_SPOTS);
}

static void json_keeps_all_of_a_table(void **state) {
    (void)state;
    const hg_work work = dense(7, 300, 500);
    for (int device = 0; device < FROZEN_COUNT; device++) {
        table = *frozen_tables()[device];
        hg_cost_table_correct(&table, &work, HG_PRECISION_W4, 1e9);
        hg_arena arena = {0};
        const char *json, *again;
        size_t bytes;
        hg_error err;
        expect_ok(hg_cost_table_write(&table, &arena, &json, &bytes, &err), &err);
        expect_ok(hg_cost_table_read(&other, json, bytes, &err), &err);
        expect_ok(hg_cost_table_write(&other, &arena, &again, &bytes, &err), &err);
        assert_string_equal(json, again);
        assert_string_equal(other.key.text, table.key.text);
        assert_true(other.source == table.source && other.kinds == table.kinds &&
                    other.cache_bytes == table.cache_bytes);
        expect_near(hg_cost_table_predict(&other, &work, HG_PRECISION_W4).joules,
                    hg_cost_table_predict(&table, &work, HG_PRECISION_W4).joules, 1e-5);
        hg_arena_fini(&arena);
    }
}

static void what_is_no_table_is_refused(void **state) {
    (void)state;
    static const char *const kinds[][2] = {
        {"[]", "kinds is not an object"},
        {"{'dance': {}}", "kinds is not an object"},
        {"{'dense': {'f64': 'f32'}}", "dense: it is not an object of precisions"},
        {"{'dense': {'f32': 'f64'}}", "f64 is no precision"},
        {"{'dense': {'f32': 'f32'}}", "f32 runs in f32, which has no rates"},
        {"{'dense': {'int8': 'w8', 'w8': 'int8'}}", "which has no rates"},
        {"{'dense': {'f32': {'ns': {'steps': 1}}}}", "not a time for each amount"},
        {"{'dense': {'f32': {'ns': {'step': -1}}}}", "dense: f32: step is not a number"},
        {"{'dense': {'f32': {'ns': {'step': 1}, 'spots': [[0, 1, 1, 1, 1, 1, 1, 1]]}}}", "a spot is not"},
        {"{", "line 1"},
    };
    hg_error err;
    for (size_t i = 0; i < HG_COUNT(kinds); i++) {
        char json[256];
        const int bytes =
            snprintf(json, sizeof json, "{'version': 1, 'key': 'k', 'source': 'measured', 'kinds': %s}", kinds[i][0]);
        for (char *quote = json; (quote = strchr(quote, '\''));) *quote = '"';
        expect_error(hg_cost_table_read(&table, json, bytes, &err), HG_INVALID, &err, kinds[i][1]);
        assert_int_equal(table.kinds, 0);
    }
    const char *newer = "{\"version\": 2}", *guessed = "{\"version\": 1, \"key\": \"k\", \"source\": \"guessed\"}";
    expect_error(hg_cost_table_read(&table, newer, strlen(newer), &err), HG_UNSUPPORTED, &err, "version is 2");
    expect_error(hg_cost_table_read(&table, guessed, strlen(guessed), &err), HG_INVALID, &err, "its source");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_modelled_card_gives_back_the_figures_it_came_from),
        cmocka_unit_test(few_rows_wait_for_memory_and_many_do_not),
        cmocka_unit_test(live_timings_correct_their_shape_most),
        cmocka_unit_test(json_keeps_all_of_a_table),
        cmocka_unit_test(what_is_no_table_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
