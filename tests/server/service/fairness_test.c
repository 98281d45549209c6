/* Tenants in the scheduler's queues and batches. Costs are stated, and a held worker makes each order certain. */
#include "base/clock.h"
#include "tests/server/http/client.h"
#include "tests/server/service/sharing_rig.h"

static void start_chain(rig *self) {
    rig_write_model("chain.onnx", 64);
    rig_start(self, "chain.onnx twin=chain.onnx");
}

static call *prepare_row(rig *self, const char *share) {
    return call_sign(rig_prepare(self, "FP32[1,64]{1}"), share, 1);
}

static call *submit_row(rig *self, const char *share) { return call_submit(prepare_row(self, share), "chain"); }

static void expect_batch(call *member, int64_t size) {
    expect_answer(member, "cpu-f32");
    assert_int_equal(member->request.row.batch_size, size);
}

static void cost_follows_weight_and_not_the_number_or_size_of_requests(void **state) {
    rig *self = *state;
    start_chain(self);
    rig_hold_worker(self, "chain");
    test_errand *greedy[20], *modest = rig_prepare_errand(self, 1, 300);
    for (size_t i = 0; i < HG_COUNT(greedy); i++)
        greedy[i] = errand_submit(rig_prepare_errand(self, 5, 3), "greedy", 1);
    modest->call->holds_worker = true;
    errand_submit(modest, "modest", 3);
    rig_release(self);
    call_wait(modest->call);
    int units = 0;
    for (size_t i = 0; i < HG_COUNT(greedy); i++) units += 5 * greedy[i]->done_count;
    assert_in_range(units, 95, 105);
    assert_int_equal(greedy[5]->done_count, 3); /* one that has begun goes on first */
    assert_int_equal(modest->call->request.row.shares[0].busy_ns, 300 * TEST_UNIT_NS);
}

static void a_light_tenant_runs_before_a_flood_and_apart_from_it(void **state) {
    rig *self = *state;
    start_chain(self);
    test_errand *spent = rig_prepare_errand(self, 1, 1);
    spent->call->holds_worker = true;
    call_wait(errand_submit(spent, "flood", 1)->call);
    call *flood[5], *light = prepare_row(self, "light");
    for (int i = 0; i < 5; i++) flood[i] = submit_row(self, "flood");
    light->holds_worker = true;
    call_submit(light, "chain");
    rig_release(self);
    expect_batch(light, 1);
    assert_int_equal(flood[0]->computed_count, 0);
    rig_release(self);
    expect_batch(flood[4], 5);
}

static void level_tenants_divide_a_batch_unless_one_keeps_apart(void **state) {
    rig *self = *state;
    self->options.limits.max_batch = 6;
    self->options.limits.slice_ns = TEST_UNIT_NS;
    start_chain(self);
    rig_hold_worker(self, "twin");
    call *many[9], *private[2];
    for (int i = 0; i < 9; i++) many[i] = submit_row(self, "many");
    call *one = prepare_row(self, "one");
    one->holds_worker = true;
    call_submit(one, "chain");
    for (int i = 0; i < 2; i++) {
        private[i] = prepare_row(self, "private");
        private[i]->request.keeps_apart = true;
        call_submit(private[i], "chain");
    }
    rig_release(self);
    expect_batch(one, 6);
    assert_int_equal(many[5]->computed_count + private[0] -> computed_count, 0);
    rig_release(self);
    expect_batch(private[0], 2);
    expect_batch(many[8], 4);
}

static void max_batch_size_limits_the_rows_of_all_tenants_together(void **state) {
    rig *self = *state;
    scratch_write(".", "models/chain/config.pbtxt", "max_batch_size: 4");
    scratch_write(".", "models/chain/1/model.onnx", "");
    rig_write_model("models/chain/1/model.onnx", 64);
    self->options.registry.sources =
        (hg_source_options){.repositories = (const char *[]){"models"}, .repository_count = 1};
    self->options.limits.slice_ns = TEST_UNIT_NS;
    rig_start(self, "");
    call *holder = prepare_row(self, "other");
    holder->holds_worker = true;
    call_wait(call_submit(holder, "chain"));
    call *three = call_submit(call_sign(rig_prepare(self, "FP32[3,64]{1}"), "a", 1), "chain");
    call *singles[] = {submit_row(self, "b"), submit_row(self, "b"), submit_row(self, "b"), submit_row(self, "b")};
    rig_release(self);
    expect_batch(three, 2);
    for (int i = 0; i < 4; i++) expect_batch(singles[i], i ? 3 : 2);
}

static void a_full_queue_sheds_the_last_of_whoever_has_most(void **state) {
    rig *self = *state;
    self->options.limits.max_queue = 4;
    start_chain(self);
    rig_hold_worker(self, "chain");
    call *flood[4], *light[2];
    for (int i = 0; i < 4; i++) flood[i] = submit_row(self, "flood");
    for (int i = 0; i < 2; i++) {
        light[i] = submit_row(self, "light");
        expect_busy(flood[3 - i], "the queue is full: 4 requests wait for chain");
    }
    hg_error err;
    expect_error(rig_try_submit(prepare_row(self, "flood"), "chain", &err), HG_BUSY, &err, "the queue is full");
    expect_error(rig_try_submit(prepare_row(self, "light"), "chain", &err), HG_BUSY, &err, "the queue is full");
    call *weighty = call_submit(call_sign(prepare_row(self, "light"), "light", 3), "chain");
    expect_busy(flood[1], "the queue is full");
    rig_release(self);
    expect_answer(flood[0], "cpu");
    expect_answer(light[1], "cpu");
    expect_answer(weighty, "cpu");
}

static void waiting_bytes_are_shed_alike(void **state) {
    rig *self = *state;
    self->budget.limit_bytes = 16 << 20;
    start_chain(self);
    rig_hold_worker(self, "chain");
    call *calls[4];
    for (int i = 0; i < 4; i++)
        calls[i] = call_submit(call_sign(rig_prepare(self, "FP32[4096,64]{1}"), i < 3 ? "flood" : "light", 1), "chain");
    expect_busy(calls[2], "waiting inputs may take");
    hg_error err;
    call *too_large = call_sign(rig_prepare(self, "FP32[16384,64]{1}"), "weighty", 100);
    expect_error(rig_try_submit(too_large, "chain", &err), HG_BUSY, &err, "waiting inputs may take");
    rig_release(self);
    expect_answer(calls[1], "cpu");
    expect_answer(calls[3], "cpu");
}

static void priority_orders_only_a_tenant_s_own_requests(void **state) {
    rig *self = *state;
    self->options.limits.max_batch = 1;
    start_chain(self);
    rig_hold_worker(self, "chain");
    static const struct {
        const char *share;
        uint64_t priority;
    } asked[] = {{"other", 0}, {"own", 0}, {"own", 2}, {"own", 1}, {"own", 2}};
    static const size_t order[] = {0, 3, 2, 4, 1};
    call *calls[HG_COUNT(asked)];
    for (size_t i = 0; i < HG_COUNT(asked); i++) {
        calls[i] = prepare_row(self, asked[i].share);
        calls[i]->request.priority = asked[i].priority;
        calls[i]->holds_worker = true;
        call_submit(calls[i], "chain");
    }
    for (size_t i = 0; i < HG_COUNT(order); i++) {
        rig_release(self);
        call_wait(calls[order[i]]);
    }
}

static void a_waiting_request_expires_while_the_worker_is_busy(void **state) {
    rig *self = *state;
    start_chain(self);
    rig_hold_worker(self, "chain");
    call *patient = prepare_row(self, "a"), *hasty = prepare_row(self, "a"), *late = prepare_row(self, "a");
    patient->request.timeout_text = "1e6";
    call_submit(patient, "chain");
    hasty->request.timeout_text = "1e6";
    hasty->request.deadline_ns = hg_now_ns() + 50000000;
    hg_error err;
    if (rig_try_submit(hasty, "chain", &err) == HG_OK) expect_busy(hasty, "has expired");
    assert_true(hg_now_ns() >= hasty->request.deadline_ns);
    assert_int_equal(hasty->request.row.energy_uj, 0);
    late->request.timeout_text = "0.01";
    late->request.started_ns -= 10000000;
    expect_error(rig_try_submit(late, "chain", &err), HG_BUSY, &err, "the request's timeout of 0.01 s has expired");

    static const char *const bad[] = {"0", "-1", "nan", "inf", "5s", "soon", "1e10"};
    for (size_t i = 0; i < HG_COUNT(bad); i++) {
        late->request.timeout_text = bad[i];
        expect_error(rig_try_submit(late, "chain", &err), HG_INVALID, &err, "expected seconds");
    }
    rig_release(self);
    expect_batch(patient, 1);
}

static void an_errand_is_cancelled_between_its_slices(void **state) {
    rig *self = *state;
    start_chain(self);
    test_errand *endless = errand_submit(rig_prepare_errand(self, 0, -1), "a", 1);
    test_wait_until(endless->done_count > 2);
    if (!hg_service_cancel(self->service, &endless->call->request)) expect_busy(endless->call, "the caller left");
    expect_answer(submit_row(self, "a"), "cpu");
}

int main(void) {
    unsetenv("HELMGEMM_CUDA_MODULE");
    const struct CMUnitTest tests[] = {
        rig_test(cost_follows_weight_and_not_the_number_or_size_of_requests),
        rig_test(a_light_tenant_runs_before_a_flood_and_apart_from_it),
        rig_test(level_tenants_divide_a_batch_unless_one_keeps_apart),
        rig_test(max_batch_size_limits_the_rows_of_all_tenants_together),
        rig_test(a_full_queue_sheds_the_last_of_whoever_has_most),
        rig_test(waiting_bytes_are_shed_alike),
        rig_test(priority_orders_only_a_tenant_s_own_requests),
        rig_test(a_waiting_request_expires_while_the_worker_is_busy),
        rig_test(an_errand_is_cancelled_between_its_slices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
