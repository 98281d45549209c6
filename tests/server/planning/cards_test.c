/* Plans on a card that another program takes, or that fails, on the CUDA stand-in. The test makes up the card's
 * windows. */
#include <unistd.h>

#include "server/planning/planning.h"
#include "tests/gemm/cuda/standin/standin.h"
#include "tests/server/http/client.h"
#include "tests/server/planning/plans.h"

static hg_planning *_Atomic planning;

// NOLINTBEGIN(clang-diagnostic-reserved-*)
void __real_hg_planning_note_window(hg_planning *self, const hg_meter_window *window);

void __wrap_hg_planning_note_window(hg_planning *self, const hg_meter_window *window) {
    (void)window;
    planning = self;
}
// NOLINTEND(clang-diagnostic-reserved-*)

static void have_another_program_draw(int64_t watts) {
    __real_hg_planning_note_window(planning,
                                   &(hg_meter_window){1, .duration_us = 20000000, .other_uj = watts * 20000000});
}

#define expect_plan(self, budget, id) assert_string_equal(plan_of(self, "FP32[1,64]{3}", budget, NULL), id)
#define await_plan(self, budget, id) test_wait_until(strcmp(plan_of(self, "FP32[1,64]{3}", budget, NULL), id) == 0)

static void start_on_card(rig *self) {
    setenv("HELMGEMM_STANDIN_FAULT_FILE", "fault", 1);
    standin_reset();
    planning = NULL;
    rig_write_model("m.onnx", 64);
    shelve_plans(self, "m.onnx", 2, &(claimed_plan){{1, HG_PRECISION_BF16}, 0.01, 1}, 1);
    shelve_plans(self, "m.onnx", 1, &(claimed_plan){{0, HG_PRECISION_W8}, 0.01, 5}, 1);
    set_budget(self, "balanced");
    rig_start(self, "m.onnx");
    expect_plan(self, NULL, "cuda:0-bf16");
    expect_plan(self, "exact", "cuda:0-f32");
}

static void plans_leave_a_taken_card_and_come_back(void **state) {
    rig *self = *state;
    start_on_card(self);
    test_wait_until(planning != NULL);
    have_another_program_draw(600);
    await_plan(self, NULL, "cpu-w8");
    expect_plan(self, "exact", "cpu-f32");
    expect_logged(self, "another program keeps cuda:0 busy");
    have_another_program_draw(0);
    await_plan(self, NULL, "cuda:0-bf16");
    expect_plan(self, "exact", "cuda:0-f32");
}

static void plans_stay_on_a_taken_card_that_a_flag_names(void **state) {
    rig *self = *state;
    self->options.registry.pins.device = "cuda:0";
    start_on_card(self);
    test_wait_until(planning != NULL);
    have_another_program_draw(600);
    test_wait_until(rig_count_logged(self, "another program keeps cuda:0 busy"));
    expect_plan(self, NULL, "cuda:0-bf16");
}

static void a_fault_sends_the_request_to_f32_and_later_ones_to_the_cpus_plan(void **state) {
    rig *self = *state;
    start_on_card(self);
    scratch_write(".", "fault", "");
    expect_plan(self, NULL, "cpu-f32");
    await_plan(self, NULL, "cpu-w8");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        rig_test(plans_leave_a_taken_card_and_come_back),
        rig_test(plans_stay_on_a_taken_card_that_a_flag_names),
        rig_test(a_fault_sends_the_request_to_f32_and_later_ones_to_the_cpus_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
