/* What a server does about flipped bits in a model's packed weights on the CPU. cuda_test.c has the same for a card. */
#include "server/registry/registry.h"
#include "server/verification.h"
#include "tests/server/service/rig.h"
#include "tests/store/query.h"

static const char row[] = "FP32[1,64]{3}";

static void expect_metric(rig *self, const char *line) {
    hg_arena arena = {0};
    hg_text text = {.arena = &arena, .err = &(hg_error){""}};
    hg_verification_print_metrics(hg_service_verification(self->service), &text);
    assert_non_null(memmem(text.data, text.bytes, line, strlen(line)));
    hg_arena_fini(&arena);
}

static void a_cpu_mends_its_weights_and_is_not_ready_after_three_faults(void **state) {
    rig *self = *state;
    hg_error err;
    self->verifies = true;
    rig_write_model("chain.onnx", 64);
    rig_start(self, "chain.onnx");
    const hg_served_model *served = rig_model(self, NULL);
    const hg_engine *engine = hg_registry_lane(served)->first.replicas[0].engine;
    for (size_t fault = 0; fault < 5; fault++) {
        assert_int_equal(hg_service_check_model_ready(self->service, served, &err), fault < 3 ? HG_OK : HG_BUSY);
        const hg_packed *packed = hg_engine_packed(engine, HG_PHASE_PREFILL, fault % 3);
        ((char *)packed)[packed->bytes / 4 | 3] ^= 0x01; /* in a weight's exponent */
        expect_answer(rig_submit(self, "chain", row), "cpu-f32");
        expect_answer(rig_submit(self, "chain", row), "cpu-f32");
    }
    expect_error(hg_verification_check_ready(hg_service_verification(self->service), &err), HG_BUSY, &err,
                 "the CPU is out of service");
    expect_metric(self, "helmgemm_verify_faults_total{device=\"cpu\"} 5\n");
    expect_metric(self, "helmgemm_verify_out_of_service{device=\"cpu\"} 1\n");
    expect_logged(self, "cpu gave a wrong result: second: its weights were damaged, and are mended");
    rig_stop(self);
    assert_string_equal(query("ledger.db", "SELECT group_concat(kind, ' ') FROM events WHERE device = 'cpu'"
                                           " AND kind IN ('wrong_result', 'device_fault')")
                            .text,
                        "wrong_result wrong_result wrong_result device_fault");
}

int main(void) {
    const struct CMUnitTest tests[] = {rig_test(a_cpu_mends_its_weights_and_is_not_ready_after_three_faults)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
