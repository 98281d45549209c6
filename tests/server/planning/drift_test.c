/* When the drift guard checks, and when it steps a tenant up; and when a card counts as taken. */
#include <math.h>
#include <stdio.h>

#include "base/mix.h"
#include "server/planning/drift.h"
#include "server/planning/sharing.h"
#include "tests/check.h"

#define MINUTE_NS UINT64_C(60000000000)

static const double limit = 0.01;
static const int plan, other_plan;

static int drift_create(void **state) { return (*state = calloc(1, sizeof(hg_drift))) ? 0 : -1; }

static int drift_destroy(void **state) {
    free(*state);
    return 0;
}

static int count_checks(hg_drift *drift, const char *tenant, int requests) {
    int count = 0;
    for (int i = 0; i < requests; i++) count += hg_drift_wants_check(drift, &plan, tenant, 1.0 / 128, 1);
    return count;
}

static void the_first_request_is_checked_then_a_share_and_more_on_suspicion(void **state) {
    assert_int_equal(count_checks(*state, "a", 1), 1);
    assert_int_equal(count_checks(*state, "a", 1280), 10);
    assert_false(hg_drift_note(*state, &plan, "a", 2 * limit, limit, 1));
    assert_int_equal(count_checks(*state, "a", 128), 25);
    assert_false(hg_drift_wants_check(*state, &plan, "b", 0, 1));
}

static void drift_steps_up_one_tenant_on_one_plan_for_an_hour(void **state) {
    assert_false(hg_drift_note(*state, &plan, "a", 0.04, limit, 1));
    assert_false(hg_drift_note(*state, &plan, "a", 0.06, limit, 1));
    assert_true(hg_drift_note(*state, &plan, "a", 0.05, limit, 1));
    assert_false(hg_drift_note(*state, &plan, "a", 0.05, limit, 1));
    assert_float_equal(hg_drift_error(*state, &plan, "a", 59 * MINUTE_NS), 0.05, 1e-6);
    assert_true(hg_drift_error(*state, &plan, "b", 2) == 0 && hg_drift_error(*state, &other_plan, "a", 2) == 0);
    assert_true(hg_drift_error(*state, &plan, "a", 61 * MINUTE_NS) == 0);
    assert_true(hg_drift_wants_check(*state, &plan, "a", 1e-6, 61 * MINUTE_NS));
}

static void one_answer_that_is_no_number_or_far_off_is_enough(void **state) {
    assert_true(hg_drift_note(*state, &plan, "nan", NAN, limit, 1));
    assert_true(isinf(hg_drift_error(*state, &plan, "nan", 2)));
    for (int i = 0; i < 40; i++) assert_false(hg_drift_note(*state, &plan, "far", 0, limit, 1));
    assert_true(hg_drift_note(*state, &plan, "far", 100 * limit, limit, 1));
}

/* Exponential errors, of which a fifth are past the limit while their mean is not. */
static void a_plan_inside_its_budget_is_left_alone(void **state) {
    uint64_t random = 1;
    for (int i = 0; i < 20000; i++) {
        double uniform = (double)((hg_mix_bits(random += HG_MIX_STEP) >> 11) + 1) * 0x1p-53;
        assert_false(hg_drift_note(*state, &plan, "a", -0.6 * limit * log(uniform), limit, 1));
    }
}

static void a_flood_of_names_does_not_undo_a_finding(void **state) {
    assert_true(hg_drift_note(*state, &plan, "a", NAN, limit, 1));
    for (int i = 0; i < 20000; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        hg_drift_wants_check(*state, &plan, name, 0.01, 2 + i);
    }
    assert_true(isinf(hg_drift_error(*state, &plan, "a", MINUTE_NS)));
}

static int seconds_until_change(hg_sharing *sharing, int64_t other_joules) {
    const hg_meter_window window = {.duration_us = 1000000, .other_uj = other_joules * 1000000};
    int seconds = 1;
    while (seconds < 100 && !hg_sharing_note(sharing, &window, 400)) seconds++;
    return seconds;
}

static void a_card_is_left_soon_and_taken_back_slowly(void **state) {
    (void)state;
    hg_sharing sharing = {0};
    assert_int_equal(seconds_until_change(&sharing, 50), 100);
    assert_int_equal(seconds_until_change(&sharing, 300), 3);
    assert_true(sharing.is_taken);
    assert_int_equal(seconds_until_change(&sharing, 50), 15);
    assert_false(sharing.is_taken);
}

#define DRIFT_TEST(name) cmocka_unit_test_setup_teardown(name, drift_create, drift_destroy)

int main(void) {
    const struct CMUnitTest tests[] = {
        DRIFT_TEST(the_first_request_is_checked_then_a_share_and_more_on_suspicion),
        DRIFT_TEST(drift_steps_up_one_tenant_on_one_plan_for_an_hour),
        DRIFT_TEST(one_answer_that_is_no_number_or_far_off_is_enough),
        DRIFT_TEST(a_plan_inside_its_budget_is_left_alone),
        DRIFT_TEST(a_flood_of_names_does_not_undo_a_finding),
        cmocka_unit_test(a_card_is_left_soon_and_taken_back_slowly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
