/* The tariff, on the readings of a made-up card that draws 100 W at rest and 400 W more when busy. */
#include "store/tariff.h"
#include "tests/check.h"

static hg_tariff first_estimate(void) { return (hg_tariff){.idle_watts = 50, .busy_watts = 250}; }

static void learn_second(hg_tariff *tariff, double busy_share, double joules) {
    hg_tariff_learn(tariff, &(hg_meter_window){1000000000, (uint64_t)(busy_share * 1e9), (uint64_t)(joules * 1e6)});
}

static void rest_and_work_are_told_apart(void **state) {
    (void)state;
    hg_tariff tariff = first_estimate();
    for (int i = 0; i < 3; i++) learn_second(&tariff, 0, 100);
    assert_float_equal(tariff.idle_watts, 100, 1e-3);
    assert_false(tariff.is_metered);
    learn_second(&tariff, 0.25, 200);
    assert_true(tariff.is_metered);
    assert_float_equal(tariff.busy_watts, 400, 1e-3);
    for (int i = 0; i < 20; i++) learn_second(&tariff, 1, 500);
    assert_float_equal(tariff.idle_watts, 100, 1e-3); /* it does not fall at full load */
    assert_float_equal(tariff.busy_watts, 400, 1e-3);
}

static void the_tail_of_work_is_not_taken_for_rest(void **state) {
    (void)state;
    hg_tariff tariff = first_estimate();
    learn_second(&tariff, 1, 460);
    learn_second(&tariff, 0, 140);
    learn_second(&tariff, 0, 100);
    assert_float_equal(tariff.idle_watts, 100, 1e-3);
}

static void a_counter_that_steps_averages_out(void **state) {
    (void)state;
    hg_tariff tariff = {.idle_watts = 100, .busy_watts = 250};
    for (int i = 0; i < 20; i++) learn_second(&tariff, 0.5, i % 2 ? 330 : 270);
    assert_float_equal(tariff.busy_watts, 400, 8);
}

static void noise_and_a_stuck_counter_price_nothing(void **state) {
    (void)state;
    hg_tariff tariff = first_estimate();
    learn_second(&tariff, 0.001, 110);
    learn_second(&tariff, 1, 0);
    for (int i = 0; i < 3; i++) learn_second(&tariff, 0, 0);
    assert_false(tariff.is_metered);
    assert_float_equal(tariff.busy_watts, 250, 0);
    assert_float_equal(tariff.idle_watts, 50, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rest_and_work_are_told_apart),
        cmocka_unit_test(the_tail_of_work_is_not_taken_for_rest),
        cmocka_unit_test(a_counter_that_steps_averages_out),
        cmocka_unit_test(noise_and_a_stuck_counter_price_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
