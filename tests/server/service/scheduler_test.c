/* Queueing, batching and recording on the CPU. A held worker makes each order of events certain. */
#include <regex.h>

#include "tests/server/http/client.h"
#include "tests/server/service/sharing_rig.h"
#include "tests/store/query.h"
#include "tests/support/onnx_writer.h"

static void start_chain(rig *self) {
    rig_write_model("chain.onnx", 64);
    rig_start(self, "chain.onnx twin=chain.onnx");
}

static call *submit_rows(rig *self, const char *model, int rows, int value) {
    char input[64];
    snprintf(input, sizeof input, "FP32[%d,64]{%d}", rows, value);
    return rig_submit(self, model, input);
}

static void an_answer_gets_its_row(void **state) {
    rig *self = *state;
    start_chain(self);
    call *one = submit_rows(self, "chain", 1, 3);
    expect_answer(one, "cpu-f32");
    assert_true(call_record(one, 200));
    char wanted[128];
    const hg_ledger_row *row = &one->request.row;
    snprintf(wanted, sizeof wanted, "%s|chain|200|cpu-f32|1|%lld|1", row->id, (long long)row->energy_uj);
    expect_rows("ledger.db",
                "SELECT id, model, status, plan, batch_size, reply_uj,"
                " abs(julianday('now') - julianday(started_at)) < 0.01 FROM requests",
                wanted);
    double watts = self->devices.list.devices[0]->meter->busy_watts;
    assert_float_equal(row->energy_uj, watts * one->request.job.busy_ns[0] / 1000, 1.5);
}

static void ids_are_distinct_uuids_of_version_7(void **state) {
    rig *self = *state;
    start_chain(self);
    regex_t uuid;
    regcomp(&uuid, "^[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$", REG_EXTENDED | REG_NOSUB);
    for (int i = 0; i < 200; i++) {
        const hg_ledger_row *row = &rig_prepare(self, "0")->request.row;
        assert_int_equal(regexec(&uuid, row->id, 0, NULL, 0), 0);
        assert_int_equal(strtoll(row->id, NULL, 16) << 16 | strtoll(row->id + 9, NULL, 16), row->started_us / 1000);
        for (int j = 0; j < i; j++) assert_string_not_equal(row->id + 19, self->calls[j].request.row.id + 19);
    }
    regfree(&uuid);
}

static void what_comes_while_the_worker_is_busy_is_one_batch_up_to_the_limit(void **state) {
    rig *self = *state;
    self->options.limits.max_batch = 4;
    start_chain(self);
    rig_hold_worker(self, "chain");
    call *calls[6];
    for (int i = 0; i < 6; i++) calls[i] = submit_rows(self, "chain", i == 1 ? 9 : 1, i);
    rig_release(self);
    for (int i = 0; i < 6; i++) {
        expect_answer(calls[i], "cpu-f32");
        assert_int_equal(calls[i]->request.row.batch_size, i < 4 ? 4 : 2);
    }
    assert_true(calls[1]->request.row.energy_uj >= calls[0]->request.row.energy_uj);
}

static void only_requests_of_one_length_join(void **state) {
    rig *self = *state;
    rig_write_model("chain.onnx", 64);
    test_onnx_write("scale.onnx", "input x FP32[N,L]; y = Mul(x, 8.0); output y FP32[N,L]");
    rig_start(self, "chain.onnx scale.onnx");
    rig_hold_worker(self, "chain");
    static const char *const inputs[] = {"FP32[1,5]~1", "FP32[1,7]~1", "FP32[2,5]~1", "FP32[1,7]~2", "FP32[1,5]~2"};
    call *calls[HG_COUNT(inputs)];
    for (size_t i = 0; i < HG_COUNT(inputs); i++) calls[i] = rig_submit(self, "scale", inputs[i]);
    rig_release(self);
    for (size_t i = 0; i < HG_COUNT(inputs); i++) {
        expect_answer(calls[i], "cpu-f32");
        assert_int_equal(calls[i]->request.row.batch_size, i % 2 ? 2 : 3);
    }
}

static void a_flooded_model_neither_refuses_nor_starves_another(void **state) {
    rig *self = *state;
    self->options.limits = (hg_scheduler_limits){.max_queue = 3, .max_batch = 1};
    start_chain(self);
    rig_hold_worker(self, "chain");
    call *flood[3];
    for (int i = 0; i < 3; i++) flood[i] = submit_rows(self, "chain", 1, i);
    hg_error err;
    call *refused = rig_prepare(self, "FP32[1,64]{1}"), *light = rig_prepare(self, "FP32[1,64]{2}");
    expect_error(rig_try_submit(refused, "chain", &err), HG_BUSY, &err, "the queue is full: 3 requests wait for chain");
    light->holds_worker = true;
    expect_ok(rig_try_submit(light, "twin", &err), &err);

    rig_release(self);
    expect_answer(light, "cpu-f32");
    assert_int_equal(flood[0]->computed_count, 0);
    rig_release(self);
    for (int i = 0; i < 3; i++) expect_answer(flood[i], "cpu-f32");
    assert_int_equal(refused->computed_count, 0);
}

static void only_a_waiting_request_can_be_cancelled(void **state) {
    rig *self = *state;
    start_chain(self);
    call *running = rig_hold_worker(self, "chain"), *calls[5];
    for (int i = 0; i < 4; i++) calls[i] = submit_rows(self, "chain", 1, i);
    assert_false(hg_service_cancel(self->service, &running->request));
    assert_true(hg_service_cancel(self->service, &calls[3]->request));
    assert_true(hg_service_cancel(self->service, &calls[0]->request));
    assert_false(hg_service_cancel(self->service, &calls[0]->request));
    calls[4] = submit_rows(self, "chain", 1, 4);
    assert_true(hg_service_cancel(self->service, &calls[2]->request));
    rig_release(self);
    expect_answer(calls[1], "cpu-f32");
    expect_answer(calls[4], "cpu-f32");
    assert_int_equal(calls[4]->request.row.batch_size, 2);
    assert_int_equal(calls[0]->computed_count + calls[2]->computed_count + calls[3]->computed_count, 0);
}

static void record_when_computed(hg_request *request) { hg_service_record(request->context, request, 200); }

static void ignore_record(hg_request *request) { (void)request; }

static void stopping_finishes_and_records_what_was_taken(void **state) {
    rig *self = *state;
    self->options.limits.max_batch = 1;
    start_chain(self);
    rig_hold_worker(self, "chain");
    for (int i = 0; i < 200; i++) {
        call *each = rig_prepare(self, "FP32[16,64]{1}");
        each->request.context = self->service;
        each->request.on_computed = record_when_computed;
        each->request.on_recorded = ignore_record;
        hg_error err;
        expect_ok(rig_try_submit(each, i % 2 ? "chain" : "twin", &err), &err);
    }
    rig_release(self);
    rig_stop(self);
    expect_rows("ledger.db", "SELECT count(*) FROM requests WHERE status = 200 AND energy_uj > 0", "200");
}

static void while_the_ledger_is_locked_nothing_is_taken(void **state) {
    rig *self = *state;
    start_chain(self);
    call *first = submit_rows(self, "chain", 1, 1);
    call_wait(first);
    sqlite3 *other = lock_for_writing("ledger.db");
    assert_false(call_record(first, 200));
    assert_non_null(strstr(first->request.job.error.text, "the ledger cannot be written"));
    hg_error err;
    expect_error(rig_try_submit(rig_prepare(self, "FP32[1,64]{1}"), "chain", &err), HG_BUSY, &err, "locked");
    sqlite3_close(other);
    test_wait_until(hg_service_check_ready(self->service, &err) == HG_OK);
    expect_rows("ledger.db", "SELECT status, energy_uj > 0 FROM requests", "503|1");
    expect_answer(submit_rows(self, "chain", 1, 1), "cpu-f32");
}

/* Its activations take 64 KiB for each row, and its input and output next to nothing. */
static void write_wide_model(void) {
    test_onnx_write("wide.onnx", "input x FP32[N,1]; y = MatMul(Relu(MatMul(x, FP32[1,16384]{1})),"
                                 " FP32[16384,1]{0.00048828125}); output y FP32[N,1]");
}

static void memory_is_taken_from_idle_models_and_from_batching_before_a_request_fails(void **state) {
    rig *self = *state;
    write_wide_model();
    rig_write_model("chain.onnx", 64);
    rig_start(self, "wide.onnx other=wide.onnx chain.onnx");
    self->budget.limit_bytes = hg_memory_used_bytes(&self->budget) + (28 << 20);
    expect_answer(rig_submit(self, "other", "FP32[256,1]{1}"), "cpu-f32");
    expect_answer(rig_submit(self, "wide", "FP32[256,1]{2}"), "cpu-f32");

    rig_hold_worker(self, "chain");
    call *calls[] = {rig_submit(self, "wide", "FP32[256,1]{3}"), rig_submit(self, "wide", "FP32[4096,1]{4}"),
                     rig_submit(self, "wide", "FP32[256,1]{5}")};
    rig_release(self);
    expect_answer(calls[0], "cpu-f32");
    expect_answer(calls[2], "cpu-f32");
    expect_error(calls[1]->request.job.status, HG_INVALID, &calls[1]->request.job.error, "can never give");

    hg_service_reclaim_memory(self->service);
    assert_true(self->budget.limit_bytes - hg_memory_used_bytes(&self->budget) > 24 << 20);
}

static void a_request_waits_for_a_paused_run_s_memory_however_long_it_has_queued(void **state) {
    rig *self = *state;
    write_wide_model();
    rig_slice_finely(self);
    rig_start(self, "wide.onnx");
    self->budget.limit_bytes = hg_memory_used_bytes(&self->budget) + (28 << 20);
    call *paused = rig_prepare(self, "FP32[256,1]{1}"), *urgent = rig_prepare(self, "FP32[256,1]{2}");
    paused->holds_worker = true;
    call_start_and_hold(paused, "wide");
    urgent->request.started_ns -= UINT64_C(10000000000);
    call_submit(call_make_urgent(urgent), "wide");
    rig_release(self);
    test_wait_until(paused->computed_count || urgent->computed_count);
    assert_int_equal(urgent->request.job.status, HG_NO_MEMORY);
    assert_int_equal(urgent->computed_count, 0);
    rig_release(self);
    expect_answer(paused, "cpu-f32");
    expect_answer(urgent, "cpu-f32");
}

static void waiting_inputs_leave_memory_to_run_them(void **state) {
    rig *self = *state;
    self->budget.limit_bytes = 16 << 20;
    start_chain(self);
    rig_hold_worker(self, "chain");
    static const char mebibyte[] = "FP32[4096,64]{1}";
    call *taken[4];
    for (int i = 0; i < 3; i++) taken[i] = rig_submit(self, "chain", mebibyte);
    hg_error err;
    expect_error(rig_try_submit(rig_prepare(self, mebibyte), "chain", &err), HG_BUSY, &err, "the queue is full");
    taken[3] = rig_submit(self, "twin", mebibyte);

    size_t used_bytes = hg_memory_used_bytes(&self->budget);
    hg_service_reclaim_memory(self->service);
    assert_int_equal(hg_memory_used_bytes(&self->budget), used_bytes);
    rig_release(self);
    for (int i = 0; i < 4; i++) expect_answer(taken[i], "cpu-f32");
}

int main(void) {
    unsetenv("HELMGEMM_CUDA_MODULE");
    const struct CMUnitTest tests[] = {
        rig_test(an_answer_gets_its_row),
        rig_test(ids_are_distinct_uuids_of_version_7),
        rig_test(what_comes_while_the_worker_is_busy_is_one_batch_up_to_the_limit),
        rig_test(only_requests_of_one_length_join),
        rig_test(a_flooded_model_neither_refuses_nor_starves_another),
        rig_test(only_a_waiting_request_can_be_cancelled),
        rig_test(stopping_finishes_and_records_what_was_taken),
        rig_test(while_the_ledger_is_locked_nothing_is_taken),
        rig_test(memory_is_taken_from_idle_models_and_from_batching_before_a_request_fails),
        rig_test(a_request_waits_for_a_paused_run_s_memory_however_long_it_has_queued),
        rig_test(waiting_inputs_leave_memory_to_run_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
