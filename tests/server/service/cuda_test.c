/* Placing models on cards, copying them, and outliving the cards' faults, on the CUDA stand-in. */
#include <unistd.h>

#include "server/registry/registry.h"
#include "tests/gemm/cuda/flip.h"
#include "tests/gemm/cuda/standin/standin.h"
#include "tests/server/http/client.h"
#include "tests/server/service/text_rig.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/onnx_writer.h"

static const char row[] = "FP32[1,64]{3}";

/* NULL leaves a setting at its default. Creating the file "fault" fails the card that next runs a kernel. */
static void set_up_cards(rig *self, const char *cards, const char *memory_mib, const char *failure) {
    rig_stop(self);
    const char *settings[][2] = {{"HELMGEMM_STANDIN_CARDS", cards},
                                 {"HELMGEMM_STANDIN_MEMORY_MIB", memory_mib},
                                 {"HELMGEMM_STANDIN_FAIL", failure},
                                 {"HELMGEMM_STANDIN_FAULT_FILE", "fault"}};
    for (size_t i = 0; i < HG_COUNT(settings); i++) {
        unsetenv(settings[i][0]);
        if (settings[i][1]) setenv(settings[i][0], settings[i][1], 1);
    }
    standin_reset();
    rig_write_model("chain.onnx", 64);
}

static void fault_next_kernel(void) { scratch_write(".", "fault", ""); }

static void with_no_flags_models_run_on_the_cards_and_spread_over_them(void **state) {
    rig *self = *state;
    set_up_cards(self, "2", NULL, NULL);
    rig_start(self, "chain.onnx twin=chain.onnx");
    expect_logged(self, "chain runs on cuda:0 (3 layers), as plan cuda:0-f32");
    expect_answer(rig_submit(self, "chain", row), "cuda:0-f32");
    expect_answer(rig_submit(self, "twin", row), "cuda:1-f32");
    assert_int_equal(rig_count_logged(self, "warning"), 0);
    rig_stop(self);
    assert_int_equal(standin_count().live_objects, 0);
    assert_int_equal(standin_count().refusals, 0);
}

static void with_no_driver_models_run_on_the_cpu(void **state) {
    rig *self = *state;
    setenv("HELMGEMM_STANDIN_MISSING", "driver", 1);
    set_up_cards(self, NULL, NULL, NULL);
    unsetenv("HELMGEMM_STANDIN_MISSING");
    rig_start(self, "chain.onnx");
    assert_non_null(strstr(self->devices.cuda_absence.text, "driver"));
    expect_answer(rig_submit(self, "chain", row), "cpu-f32");
    self->options.registry.pins.device = "cuda:0";
    hg_error err;
    expect_error(rig_try_start(self, "chain.onnx", &err), HG_NOT_FOUND, &err, "there is no device 'cuda:0'");
}

static void a_fault_loses_no_request_even_if_the_file_is_gone(void **state) {
    rig *self = *state;
    set_up_cards(self, NULL, NULL, NULL);
    rig_start(self, "chain.onnx twin=chain.onnx");
    scratch_write(".", "chain.onnx", "overwritten");
    expect_answer(rig_hold_worker(self, "chain"), "cuda:0-f32");
    expect_answer(rig_hold_worker(self, "chain"), "cuda:0-f32");
    call *calls[40];
    for (size_t i = 0; i < HG_COUNT(calls); i++) calls[i] = rig_submit(self, i % 2 ? "chain" : "twin", row);
    fault_next_kernel();
    rig_release(self);
    rig_release(self);
    for (size_t i = 0; i < HG_COUNT(calls); i++) expect_answer(calls[i], "");

    standin_reset(); /* the card would work again, but is not asked */
    expect_answer(rig_submit(self, "chain", row), "cpu-f32");
    expect_answer(rig_submit(self, "twin", row), "cpu-f32");
    assert_int_equal(standin_count().uploads, 0);
    expect_logged(self, "cuda:0 is out of service");
}

static void wrong_sums_run_again_on_the_cpu_and_the_third_takes_the_card_out(void **state) {
    rig *self = *state;
    set_up_cards(self, NULL, NULL, NULL);
    self->verifies = true;
    rig_start(self, "chain.onnx");
    hg_device *card = self->devices.list.devices[1];
    const hg_engine *engine = hg_registry_lane(rig_model(self, NULL))->first.replicas[1].engine;
    for (int fault = 0; fault < 3; fault++) {
        expect_answer(rig_submit(self, "chain", row), "cuda:0-f32");
        assert_int_equal(rig_count_logged(self, "out of service"), 0);
        flip_on_card(card, hg_engine_packed(engine, HG_PHASE_PREFILL, 1), 3, 0x01);
        expect_answer(rig_submit(self, "chain", row), "cpu-f32");
        flip_on_card(card, hg_engine_packed(engine, HG_PHASE_PREFILL, 1), 3, 0x01);
    }
    expect_answer(rig_submit(self, "chain", row), "cpu-f32");
    assert_int_equal(rig_count_logged(self, "cuda:0 gave a wrong result: second: "), 3);
    expect_logged(self, "cuda:0 is out of service");
}

static void a_mixed_plan_outlives_its_card_in_the_precisions_that_the_cpu_has(void **state) {
    rig *self = *state;
    set_up_cards(self, "2", NULL, NULL);
    hg_pin pins[2];
    hg_error err;
    expect_ok(hg_pin_parse("second=cuda:1:f16", &pins[0], &err), &err);
    expect_ok(hg_pin_parse("third=cuda:0:tf32", &pins[1], &err), &err);
    self->options.registry.pins = (hg_pins){"cpu", HG_PRECISION_F32, pins, 2};
    rig_start(self, "chain.onnx");
    expect_logged(self, "runs on cpu (1 layers) and cuda:0 (1 layers) and cuda:1 (1 layers)");
    expect_answer(rig_submit(self, "chain", row), "mixed-");
    fault_next_kernel();
    expect_answer(rig_submit(self, "chain", row), "cpu-f32");
    expect_logged(self, "cuda:1 is out of service");
}

/* A budget that holds the CPU's engine, but not twice. */
static void start_with_no_standby(rig *self) {
    set_up_cards(self, NULL, NULL, NULL);
    rig_write_model("large.onnx", 1024);
    self->budget.limit_bytes = 12 << 20;
    rig_start(self, "large.onnx");
    expect_logged(self, "large has no copy ready on the CPU");
    fault_next_kernel();
}

static void with_no_room_for_a_standby_the_file_is_read_again(void **state) {
    rig *self = *state;
    start_with_no_standby(self);
    expect_answer(rig_submit(self, "large", "FP32[1,1024]{3}"), "cpu-f32");

    start_with_no_standby(self);
    scratch_write(".", "large.onnx", "overwritten");
    call *lost = rig_submit(self, "large", "FP32[1,1024]{3}");
    call_wait(lost);
    expect_error(lost->request.job.status, HG_DEVICE, &lost->request.job.error, "changed");
    hg_error err;
    expect_error(hg_service_check_model_ready(self->service, rig_model(self, NULL), &err), HG_BUSY, &err, "changed");
}

static void layers_that_do_not_fit_move_to_the_cpu(void **state) {
    rig *self = *state;
    set_up_cards(self, NULL, "128", NULL);
    rig_write_model("large.onnx", 2048); /* 16 MiB a layer */
    rig_start(self, "one=large.onnx two=large.onnx");
    expect_logged(self, "one runs on cuda:0 (3 layers)");
    expect_logged(self, "of its 3 layers moved to the CPU: ");
    expect_logged(self, "two runs on cpu (");
    expect_answer(rig_submit(self, "two", "FP32[1,2048]{3}"), "mixed-");
}

static void a_card_with_room_for_weights_but_not_for_a_run_is_not_used(void **state) {
    rig *self = *state;
    set_up_cards(self, NULL, "10", NULL);
    rig_start(self, "chain.onnx");
    expect_logged(self, "chain runs on cpu (3 layers)");
    expect_answer(rig_submit(self, "chain", row), "cpu-f32");
}

static void a_request_too_large_for_the_card_runs_on_the_cpu_and_the_card_stays(void **state) {
    rig *self = *state;
    set_up_cards(self, NULL, "96", NULL);
    test_onnx_write("wide.onnx", "input x FP32[N,1]; y = MatMul(Relu(MatMul(x, FP32[1,16384]{1})),"
                                 " FP32[16384,1]{0.00048828125}); output y FP32[N,1]");
    rig_start(self, "wide.onnx");
    expect_answer(rig_submit(self, "wide", "FP32[1600,1]{3}"), "cpu-f32");
    expect_logged(self, "requests that do not fit on cuda:0 run on the CPU");
    expect_answer(rig_submit(self, "wide", "FP32[1,1]{3}"), "cuda:0-f32");
}

static bool supports_single_rows(const hg_device *device, const hg_step *step) {
    (void)device;
    return step->kind != HG_STEP_GEMM || step->gemm.m == 1;
}

static void a_size_that_the_card_has_no_kernel_for_runs_on_the_cpu(void **state) {
    rig *self = *state;
    set_up_cards(self, NULL, NULL, NULL);
    rig_start(self, "chain.onnx");
    hg_device *card = self->devices.list.devices[1];
    hg_device_ops limited = *card->ops;
    limited.supports = supports_single_rows;
    card->ops = &limited;
    expect_answer(rig_submit(self, "chain", "FP32[2,64]{3}"), "cpu-f32");
    expect_answer(rig_submit(self, "chain", row), "cuda:0-f32");
    rig_stop(self);
}

static void hold_card_and_queue(rig *self, call **calls, size_t count) {
    rig_start(self, "chain.onnx");
    for (int seat = 0; seat < HG_SEATS; seat++) expect_answer(rig_hold_worker(self, "chain"), "cuda:0-f32");
    for (size_t i = 0; i < count; i++) calls[i] = rig_submit(self, "chain", row);
}

static void a_busy_model_is_copied_to_another_card_which_outlives_the_first(void **state) {
    rig *self = *state;
    set_up_cards(self, "2", NULL, NULL);
    call *calls[8];
    hold_card_and_queue(self, calls, HG_COUNT(calls));
    for (size_t i = 0; i < HG_COUNT(calls); i++) expect_answer(calls[i], "cuda:1-f32");
    expect_logged(self, "chain is busy, and now runs on cuda:1 too");

    fault_next_kernel();
    expect_answer(rig_submit(self, "chain", row), "cpu-f32");
    for (int seat = 0; seat < HG_SEATS; seat++) rig_release(self);
    expect_answer(rig_submit(self, "chain", row), "cuda:0-f32");
}

static void a_pinned_model_is_not_copied(void **state) {
    rig *self = *state;
    set_up_cards(self, "2", NULL, NULL);
    self->options.registry.pins.device = "cuda:0";
    call *calls[8];
    hold_card_and_queue(self, calls, HG_COUNT(calls));
    usleep(100000);
    for (int seat = 0; seat < HG_SEATS; seat++) rig_release(self);
    for (size_t i = 0; i < HG_COUNT(calls); i++) expect_answer(calls[i], "cuda:0-f32");
    assert_int_equal(rig_count_logged(self, "is busy"), 0);
}

static void a_changed_file_is_not_copied(void **state) {
    rig *self = *state;
    set_up_cards(self, "2", NULL, NULL);
    call *calls[8];
    hold_card_and_queue(self, calls, 0);
    scratch_write(".", "chain.onnx", "overwritten");
    for (size_t i = 0; i < HG_COUNT(calls); i++) calls[i] = rig_submit(self, "chain", row);
    test_wait_until(rig_count_logged(self, "cannot be copied to cuda:1"));
    for (int seat = 0; seat < HG_SEATS; seat++) rig_release(self);
    for (size_t i = 0; i < HG_COUNT(calls); i++) expect_answer(calls[i], "cuda:0-f32");
}

static void whichever_call_fails_every_request_is_answered(void **state) {
    rig *self = *state;
    int call_number = 0;
    do {
        char failure[32];
        snprintf(failure, sizeof failure, "any:%d", ++call_number);
        set_up_cards(self, NULL, NULL, failure);
        rig_start(self, "chain.onnx");
        for (int i = 0; i < 3; i++) expect_answer(rig_submit(self, "chain", row), "");
    } while (standin_count().injected_failures);
    assert_true(call_number > 20);
}

static void a_text_goes_on_on_the_cpu_when_its_card_fails(void **state) {
    rig *self = *state;
    set_up_cards(self, "1", NULL, NULL);
    test_checkpoint_write("llm", &(test_checkpoint){0});
    rig_start(self, "llm");
    text_call *interrupted = rig_prepare_text(self, 1, 20, 8);
    interrupted->pause_at = 3;
    text_submit(interrupted, "llm");
    test_wait_until(interrupted->is_paused);
    fault_next_kernel();
    rig_release(self);
    text_finish(interrupted);
    expect_logged(self, "cuda:0 is out of service");
    assert_string_equal(interrupted->call->request.row.plan, "cpu-f32");
    text_call *whole = text_finish(text_submit(rig_prepare_text(self, 1, 20, 8), "llm"));
    assert_memory_equal(interrupted->ids, whole->ids, sizeof whole->ids);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        rig_test(a_text_goes_on_on_the_cpu_when_its_card_fails),
        rig_test(with_no_flags_models_run_on_the_cards_and_spread_over_them),
        rig_test(with_no_driver_models_run_on_the_cpu),
        rig_test(a_fault_loses_no_request_even_if_the_file_is_gone),
        rig_test(wrong_sums_run_again_on_the_cpu_and_the_third_takes_the_card_out),
        rig_test(a_mixed_plan_outlives_its_card_in_the_precisions_that_the_cpu_has),
        rig_test(with_no_room_for_a_standby_the_file_is_read_again),
        rig_test(layers_that_do_not_fit_move_to_the_cpu),
        rig_test(a_card_with_room_for_weights_but_not_for_a_run_is_not_used),
        rig_test(a_request_too_large_for_the_card_runs_on_the_cpu_and_the_card_stays),
        rig_test(a_size_that_the_card_has_no_kernel_for_runs_on_the_cpu),
        rig_test(a_busy_model_is_copied_to_another_card_which_outlives_the_first),
        rig_test(a_pinned_model_is_not_copied),
        rig_test(a_changed_file_is_not_copied),
        rig_test(whichever_call_fails_every_request_is_answered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
