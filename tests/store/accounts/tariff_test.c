/* Splitting windows of one second, from hardware whose true watts the test knows. */
#include "store/accounts/tariff.h"
#include "tests/check.h"

enum { MS = 1000 * 1000, JOULE = 1000 * 1000 };

static hg_meter_window split(hg_tariff *tariff, double joules, uint64_t requests_ms, uint64_t server_ms,
                             uint64_t other_ms) {
    hg_meter_usage usage = {UINT64_C(1000) * MS, requests_ms * MS, server_ms * MS,
                            other_ms * MS,       joules > 0,       (int64_t)(joules * JOULE)};
    hg_meter_window window;
    hg_tariff_split(tariff, &usage, &window);
    return window;
}

static void expect_joules(hg_meter_window window, double requests, double idle, double server, double other) {
    assert_int_equal(window.requests_uj, requests * JOULE);
    assert_int_equal(window.idle_uj, idle * JOULE);
    assert_int_equal(window.server_uj, server * JOULE);
    assert_int_equal(window.other_uj, other * JOULE);
    assert_int_equal(window.meter_uj, (requests + idle + server + other) * JOULE);
}

static hg_tariff rested(hg_tariff tariff, double watts) {
    for (int i = 0; i < 2; i++) split(&tariff, watts, 0, 0, 0);
    return tariff;
}

static hg_tariff rested_cpu(void) { return rested((hg_tariff){.idle_watts = 50, .busy_watts = 2}, 20); }

static hg_tariff rested_card(void) { return rested((hg_tariff){100, 500, .max_busy_watts = 500}, 70); }

static void idle_stays_at_full_load_and_the_neighbours_keep_their_energy(void **state) {
    (void)state;
    hg_tariff tariff = rested_cpu();
    for (int i = 0; i < 50; i++) expect_joules(split(&tariff, 20 + 8 * 5, 2000, 1000, 5000), 10, 20, 5, 25);
    assert_true(tariff.is_metered);
    assert_float_equal(tariff.busy_watts, 5, 1e-6);
}

static void a_short_request_is_priced_and_not_lost_in_the_noise(void **state) {
    (void)state;
    hg_tariff tariff = rested_cpu();
    split(&tariff, 25, 1000, 0, 0);
    hg_meter_window under = split(&tariff, 19.5, 2, 0, 0), over = split(&tariff, 20.5, 2, 0, 0);
    assert_in_range(under.requests_uj, 9500, 10000);
    assert_in_range(over.requests_uj, 9500, 10000);
}

static void before_any_rest_the_estimates_give_the_proportions(void **state) {
    (void)state;
    hg_tariff tariff = {.idle_watts = 60, .busy_watts = 20};
    for (int i = 0; i < 3; i++) expect_joules(split(&tariff, 40, 1000, 0, 0), 10, 30, 0, 0);
    expect_joules(split(&tariff, 50, 2000, 0, 0), 20, 30, 0, 0);
}

static void a_given_draw_at_rest_is_kept(void **state) {
    (void)state;
    hg_tariff tariff = rested((hg_tariff){15, 2, .is_rest_given = true}, 20);
    expect_joules(split(&tariff, 20, 0, 0, 0), 0, 15, 0, 5);
    expect_joules(split(&tariff, 40, 1000, 0, 0), 25, 15, 0, 0);
}

static void a_draw_at_rest_that_was_too_high_never_makes_work_free(void **state) {
    (void)state;
    hg_tariff tariff = rested((hg_tariff){50, .busy_watts = 10}, 90);
    for (int i = 0; i < 30; i++) assert_true(split(&tariff, 50, 1000, 0, 0).requests_uj > 0);
    assert_true(tariff.idle_watts < 50);
}

static void another_program_on_a_card_is_neither_rest_nor_ours(void **state) {
    (void)state;
    hg_tariff tariff = rested_card();
    for (int i = 0; i < 5; i++) expect_joules(split(&tariff, 570, 0, 0, 0), 0, 70, 0, 500);
    expect_joules(split(&tariff, 570, 100, 0, 0), 50, 70, 0, 450);
}

static void the_window_after_work_does_not_teach_rest(void **state) {
    (void)state;
    hg_tariff tariff = rested_card();
    expect_joules(split(&tariff, 370, 1000, 0, 0), 300, 70, 0, 0);
    expect_joules(split(&tariff, 110, 0, 0, 0), 0, 70, 0, 40);
    assert_float_equal(tariff.idle_watts, 70, 1e-6);
}

static void with_no_reading_the_learnt_watts_stand_in(void **state) {
    (void)state;
    hg_tariff tariff = rested_cpu();
    expect_joules(split(&tariff, 0, 1000, 500, 0), 2, 20, 1, 0);
    split(&tariff, 25, 1000, 0, 0);
    expect_joules(split(&tariff, 0, 1000, 1000, 2000), 5, 20, 5, 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(idle_stays_at_full_load_and_the_neighbours_keep_their_energy),
        cmocka_unit_test(a_short_request_is_priced_and_not_lost_in_the_noise),
        cmocka_unit_test(before_any_rest_the_estimates_give_the_proportions),
        cmocka_unit_test(a_given_draw_at_rest_is_kept),
        cmocka_unit_test(a_draw_at_rest_that_was_too_high_never_makes_work_free),
        cmocka_unit_test(another_program_on_a_card_is_neither_rest_nor_ours),
        cmocka_unit_test(the_window_after_work_does_not_teach_rest),
        cmocka_unit_test(with_no_reading_the_learnt_watts_stand_in),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
