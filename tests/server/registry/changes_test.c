/* Models that come and go: versions, orders, eviction, and what follows from them. */
#include <math.h>
#include <unistd.h>

#include "tests/server/http/client.h"
#include "tests/server/planning/plans.h"
#include "tests/server/registry/repository.h"
#include "tests/server/service/text_rig.h"
#include "tests/store/query.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/onnx_writer.h"
#include "tests/support/tensor_text.h"

static size_t used_bytes(rig *self) { return hg_memory_used_bytes(&self->budget); }

static call *run_on(rig *self, const hg_served_model *served) {
    size_t count;
    char row[32];
    snprintf(row, sizeof row, "FP32[1,%d]{1}", (int)hg_model_inputs(served->model, &count)->shape.dims[1]);
    hg_error err;
    call *each = rig_prepare(self, row);
    expect_ok(hg_service_submit(self->service, served, &each->request, &err), &err);
    call_wait(each);
    return each;
}

static long gain_of(rig *self, const hg_served_model *served) {
    hg_request *request = &run_on(self, served)->request;
    expect_ok(request->job.status, &request->job.error);
    const long gain = lround(test_tensor_value(request->job.outputs, 0));
    hg_request_fini(request);
    return gain;
}

/* As a route would. */
static const hg_served_model *demand(rig *self, const char *name) {
    pending_order pending;
    give_order(self, &pending, HG_ORDER_DEMAND, name);
    test_wait_until(pending.is_done);
    expect_ok(pending.order.status, &pending.order.error);
    return pending.order.served;
}

static long ask(rig *self, const char *name) {
    const hg_served_model *served = demand(self, name);
    assert_non_null(served->model);
    const long gain = gain_of(self, served);
    hg_service_release(self->service, served);
    return gain;
}

static void remove_folder(const char *path) { assert_int_equal(nftw(path, scratch_remove_entry, 8, FTW_DEPTH), 0); }

/* Files that are newer than the clock's tick count as changed. */
static void let_files_age(void) { usleep(40000); }

static void a_new_version_takes_over_while_the_old_one_is_held(void **state) {
    rig *self = *state;
    write_version("net", 1, WIDE, 1);
    start_repository(self, HG_CONTROL_AUTO);
    const size_t one_bytes = used_bytes(self);
    const hg_served_model *old = demand(self, "net");
    write_version("net", 2, WIDE, 2);
    order(self, HG_ORDER_LOAD, "net");
    expect_listing(self, "net/2");
    assert_int_equal(ask(self, "net"), 2);
    assert_int_equal(gain_of(self, old), 1);
    assert_true(used_bytes(self) >= one_bytes + WIDE_BYTES);
    hg_service_release(self->service, old);
    test_wait_until(used_bytes(self) < one_bytes + WIDE_BYTES / 2);

    write_version("net", 2, WIDE, 3);
    order(self, HG_ORDER_LOAD, "net");
    assert_int_equal(ask(self, "net"), 3);
    order(self, HG_ORDER_UNLOAD, "net");
    assert_int_equal(used_bytes(self), 0);
    rig_stop(self);
    expect_rows("ledger.db", "SELECT kind FROM events WHERE model = 'net'", "load;load;unload;load;unload;unload");
}

static void versions_whose_files_are_untouched_stay_loaded(void **state) {
    rig *self = *state;
    scratch_write(".", "models/net/config.pbtxt",
                  "version_policy { latest { num_versions: 2 } } output { name: 'v16' label_filename: 'labels/en' }");
    scratch_write(".", "models/net/labels/en", "cat");
    write_version("net", 1, 64, 1);
    write_version("net", 2, 64, 2);
    let_files_age();
    start_repository(self, HG_CONTROL_AUTO);
    expect_listing(self, "net/1 net/2");
    const hg_served_model *second = hg_service_hold(self->service, "net", "2");
    write_version("net", 10, 64, 10);
    order(self, HG_ORDER_LOAD, "net");
    expect_listing(self, "net/2 net/10");
    assert_null(hg_service_hold(self->service, "net", "1"));
    assert_int_equal(ask(self, "net"), 10);
    assert_int_equal(gain_of(self, second), 2);
    assert_int_equal(rig_count_logged(self, "net runs on"), 3);
    hg_service_release(self->service, second);

    scratch_write(".", "models/net/labels/en", "horse");
    order(self, HG_ORDER_LOAD, "net");
    second = hg_service_hold(self->service, "net", "2");
    assert_string_equal(second->signature->outputs.ports->labels.names[0], "horse");
    hg_service_release(self->service, second);
}

static void a_failed_load_keeps_the_old_version_and_says_why(void **state) {
    rig *self = *state;
    hg_error err;
    self->budget.limit_bytes = ROOM_FOR_TWO;
    write_version("net", 1, WIDE, 1);
    write_version("one", 1, WIDE, 4);
    write_version("two", 1, WIDE, 5);
    start_repository(self, HG_CONTROL_ON_DEMAND);
    order(self, HG_ORDER_LOAD, "net");
    const size_t before_bytes = used_bytes(self);
    write_version("net", 2, 2 * WIDE, 2);
    expect_error(try_order(self, HG_ORDER_LOAD, "net", &err), HG_INVALID, &err, "beside the version in service");
    test_onnx_write("models/net/2/model.onnx", "input x FP32[1]; y = Frobnicate(x); output y FP32[1]");
    expect_error(try_order(self, HG_ORDER_LOAD, "net", &err), HG_UNSUPPORTED, &err, "Frobnicate");
    assert_non_null(strstr(hg_service_load_news(self->service, "net").failure.text, "Frobnicate"));
    assert_int_equal(used_bytes(self), before_bytes);
    assert_int_equal(ask(self, "net"), 1);

    assert_int_equal(ask(self, "one") + ask(self, "two"), 9);
    expect_listing(self, "net/1 one/1~ two/1"); /* it is the oldest, but could not come back */
    write_version("net", 2, WIDE, 2);
    order(self, HG_ORDER_LOAD, "net");
    assert_string_equal(hg_service_load_news(self->service, "net").failure.text, "");
    assert_int_equal(ask(self, "net"), 2);
}

static void start_three_in_room_for_two(rig *self) {
    self->budget.limit_bytes = ROOM_FOR_TWO;
    write_version("a", 1, WIDE, 1);
    write_version("b", 1, WIDE, 2);
    write_version("c", 1, WIDE, 3);
    start_repository(self, HG_CONTROL_AUTO);
    expect_listing(self, "a/1 b/1 c/1~");
}

static void idle_models_are_evicted_first_and_the_least_recently_used_of_those(void **state) {
    rig *self = *state;
    hg_error err;
    start_three_in_room_for_two(self);
    expect_ok(hg_service_check_model_ready(self->service, rig_model(self, "c"), &err), &err);
    assert_int_equal(ask(self, "a"), 1);
    assert_int_equal(ask(self, "c"), 3);
    expect_listing(self, "a/1 b/1~ c/1");
    /* A tenant of b may not know of c. */
    assert_string_equal(rig_model(self, "b")->failure, "it was evicted to make room, and loads on demand");
    const hg_served_model *oldest = demand(self, "a");
    assert_int_equal(ask(self, "b"), 2);
    expect_listing(self, "a/1 b/1 c/1~");
    hg_service_release(self->service, oldest);
    rig_stop(self);
    expect_rows("ledger.db", "SELECT model FROM events WHERE kind = 'evict'", "b;c");
}

static void what_can_never_fit_evicts_nothing(void **state) {
    rig *self = *state;
    hg_error err;
    start_three_in_room_for_two(self);
    write_version("huge", 1, 2 * WIDE, 1);
    expect_error(try_order(self, HG_ORDER_DEMAND, "huge", &err), HG_INVALID, &err, "does not fit in --max-memory");
    expect_listing(self, "a/1 b/1 c/1~ huge/1!");

    expect_ok(try_start_repository(self, HG_CONTROL_AUTO, "x=models/a y=models/b", &err), &err);
    expect_error(try_order(self, HG_ORDER_LOAD, "c", &err), HG_INVALID, &err, "does not fit in --max-memory");
    order(self, HG_ORDER_UNLOAD, "y");
    order(self, HG_ORDER_LOAD, "c");
    order(self, HG_ORDER_LOAD, "y");
    expect_listing(self, "x/1 y/1 a/1! b/1! c/1~ huge/1!");
    assert_int_equal(ask(self, "y"), 2);
}

static void a_load_that_requests_crowd_out_is_refused_only_for_now(void **state) {
    rig *self = *state;
    hg_error err;
    write_version("net", 1, WIDE, 1);
    start_repository(self, HG_CONTROL_ON_DEMAND);
    const size_t taken_bytes = self->budget.limit_bytes - WIDE_BYTES / 2;
    expect_ok(hg_memory_reserve(&self->budget, taken_bytes, &err), &err);
    expect_error(try_order(self, HG_ORDER_DEMAND, "net", &err), HG_BUSY, &err, "memory is short");
    expect_listing(self, "net/1~");
    hg_memory_release(&self->budget, taken_bytes);
    test_wait_until(try_order(self, HG_ORDER_DEMAND, "net", &err) == HG_OK);
    assert_int_equal(ask(self, "net"), 1);
}

static void a_request_that_lacks_memory_has_an_idle_model_evicted(void **state) {
    rig *self = *state;
    start_three_in_room_for_two(self);
    call *starved = run_on(self, rig_model(self, "a"));
    starved->request.job.status = HG_NO_MEMORY;
    call_record(starved, 503);
    test_wait_until(strcmp(listing(self).text, "a/1 b/1~ c/1~") == 0);
}

static sem_t loader_gate;

static void hold_loader(hg_model_order *done) {
    ((pending_order *)done)->is_done = true;
    sem_wait(&loader_gate);
}

static void an_operator_does_not_wait_for_demands(void **state) {
    static const char *const names[] = {"a", "b", "c", "d"};
    rig *self = *state;
    hg_error err;
    for (size_t i = 0; i < HG_COUNT(names); i++) write_version(names[i], 1, 64, 1);
    start_repository(self, HG_CONTROL_ON_DEMAND);
    sem_init(&loader_gate, 0, 0);
    pending_order orders[4] = {{.order = {HG_ORDER_LOAD, "a", .on_done = hold_loader}}};
    hg_service_order(self->service, &orders[0].order);
    test_wait_until(orders[0].is_done);
    for (size_t i = 1; i < 4; i++) give_order(self, &orders[i], i < 3 ? HG_ORDER_DEMAND : HG_ORDER_LOAD, names[i]);
    sem_post(&loader_gate);
    for (size_t i = 0; i < 4; i++) expect_ok(finish_order(self, &orders[i], &err), &err);
    rig_stop(self);
    expect_rows("ledger.db", "SELECT model FROM events WHERE kind = 'load'", "a;d;b;c");
}

static void a_broken_model_is_tried_again_only_once_its_files_change(void **state) {
    rig *self = *state;
    hg_error err;
    scratch_write(".", "models/net/1/model.onnx", "half a file");
    let_files_age();
    start_repository(self, HG_CONTROL_ON_DEMAND);
    assert_int_not_equal(try_order(self, HG_ORDER_DEMAND, "net", &err), HG_OK);
    expect_error(hg_service_check_model_ready(self->service, rig_model(self, "net"), &err), HG_BUSY, &err,
                 "did not load");
    test_wait_until(hg_service_may_demand(self->service, "net"));
    assert_int_not_equal(try_order(self, HG_ORDER_DEMAND, "net", &err), HG_OK);
    expect_logged(self, "net did not load");
    write_version("net", 1, 64, 7);
    test_wait_until(hg_service_may_demand(self->service, "net"));
    assert_int_equal(ask(self, "net"), 7);
}

static void an_unloaded_model_stays_so_until_it_is_loaded_by_order(void **state) {
    rig *self = *state;
    hg_error err;
    start_repository(self, HG_CONTROL_AUTO);
    expect_ok(hg_service_check_ready(self->service, &err), &err);
    expect_error(try_order(self, HG_ORDER_LOAD, "net", &err), HG_NOT_FOUND, &err, "net");
    expect_error(try_order(self, HG_ORDER_LOAD, "../models", &err), HG_INVALID, &err, "is a path");
    write_version("net", 1, 64, 1);
    assert_int_equal(ask(self, "net"), 1);
    order(self, HG_ORDER_UNLOAD, "net");
    write_version("net", 2, 64, 2);
    order(self, HG_ORDER_REFRESH, NULL);
    assert_false(hg_service_may_demand(self->service, "net"));
    order(self, HG_ORDER_DEMAND, "net");
    expect_listing(self, "net/2-");
    expect_error(hg_service_check_model_ready(self->service, rig_model(self, "net"), &err), HG_BUSY, &err, "unloaded");
    order(self, HG_ORDER_LOAD, "net");

    remove_folder("models/net");
    order(self, HG_ORDER_REFRESH, NULL);
    expect_error(try_order(self, HG_ORDER_LOAD, "net", &err), HG_NOT_FOUND, &err, "net");
    assert_int_equal(ask(self, "net"), 2);
    order(self, HG_ORDER_UNLOAD, "net");
    expect_listing(self, "");
}

static void the_mode_says_what_loads_and_when(void **state) {
    rig *self = *state;
    hg_error err;
    expect_error(try_start_repository(self, HG_CONTROL_NONE, "", &err), HG_NOT_FOUND, &err, "holds no model");
    write_version("a", 1, 64, 1);
    write_version("b", 1, 64, 2);
    start_repository(self, HG_CONTROL_NONE);
    expect_error(try_order(self, HG_ORDER_UNLOAD, "a", &err), HG_INVALID, &err, "--model-control-mode none");
    expect_listing(self, "a/1 b/1");

    const char *first = "b";
    self->options.registry.first_loads = &first;
    self->options.registry.first_load_count = 1;
    expect_error(try_start_repository(self, HG_CONTROL_NONE, "", &err), HG_INVALID, &err, "takes no --load-model");
    start_repository(self, HG_CONTROL_AUTO);
    expect_listing(self, "a/1~ b/1");
    start_repository(self, HG_CONTROL_EXPLICIT);
    order(self, HG_ORDER_DEMAND, "a");
    expect_listing(self, "a/1- b/1");
    first = "*";
    start_repository(self, HG_CONTROL_EXPLICIT);
    expect_listing(self, "a/1 b/1");
    first = "c";
    expect_error(try_start_repository(self, HG_CONTROL_EXPLICIT, "", &err), HG_INVALID, &err, "--load-model names 'c'");
}

static void polling_follows_the_files(void **state) {
    rig *self = *state;
    write_version("a", 1, 64, 1);
    write_version("still", 1, 64, 1);
    let_files_age();
    self->options.registry.poll_ns = 10000000;
    start_repository(self, HG_CONTROL_POLL);
    write_version("../staged", 2, 64, 2);
    assert_int_equal(rename("staged/2", "models/a/2"), 0);
    test_wait_until(strcmp(listing(self).text, "a/2 still/1") == 0);
    assert_int_equal(rename("models/a", "models/b"), 0);
    test_wait_until(strcmp(listing(self).text, "still/1 b/2") == 0);
    assert_int_equal(ask(self, "b"), 2);
    expect_logged(self, "still runs on");
}

static void a_stream_ends_on_a_model_that_was_unloaded(void **state) {
    rig *self = *state;
    mkdir("models", 0700);
    test_checkpoint_write("models/llm", &(test_checkpoint){0});
    start_repository(self, HG_CONTROL_AUTO);
    const text_call *whole = text_finish(text_submit(rig_prepare_text(self, 9, 4, 40), "llm"));
    const hg_served_model *held = demand(self, "llm");
    text_call *stream = rig_prepare_text(self, 9, 4, 40);
    stream->pause_at = 3;
    text_submit(stream, "llm");
    test_wait_until(stream->is_paused);
    order(self, HG_ORDER_UNLOAD, "llm");
    expect_listing(self, "llm/1-");
    rig_release(self);
    assert_memory_equal(text_finish(stream)->logprobs, whole->logprobs, sizeof whole->logprobs);
    hg_service_release(self->service, held);
    for (size_t i = 0; i < self->call_count; i++) hg_request_fini(&self->calls[i].request);
    test_wait_until(used_bytes(self) == 0);
}

static void a_cache_follows_the_weights_beside_it(void **state) {
    rig *self = *state;
    self->budget.limit_bytes = 6 << 20;
    self->options.limits.max_batch = 256;
    write_version("wide", 1, 2 * WIDE, 1);
    test_checkpoint_write("models/llm", &(test_checkpoint){0});
    start_repository(self, HG_CONTROL_EXPLICIT);
    order(self, HG_ORDER_LOAD, "wide");
    order(self, HG_ORDER_LOAD, "llm");
    const size_t shared_pages = hg_service_backlog(self->service, rig_model(self, "llm")).cache_pages;
    order(self, HG_ORDER_UNLOAD, "wide");
    assert_true(hg_service_backlog(self->service, rig_model(self, "llm")).cache_pages > 2 * shared_pages);
    text_finish(text_submit(rig_prepare_text(self, 1, 100, 20), "llm"));
    order(self, HG_ORDER_LOAD, "wide");
    assert_int_equal(hg_service_backlog(self->service, rig_model(self, "llm")).cache_pages, shared_pages);
}

static void a_stored_plan_serves_the_first_request_after_a_reload(void **state) {
    rig *self = *state;
    mkdir("models", 0700);
    test_onnx_write("models/m.onnx", "input x FP32[N,64]; y = MatMul(x, FP32[64,64]~1); output y FP32[N,64]");
    shelve_plans(self, "models/m.onnx", 1, &(claimed_plan){{0, HG_PRECISION_W8}, 0.02, 50}, 1);
    set_budget(self, "balanced");
    self->options.planning.drift_share = 1;
    start_repository(self, HG_CONTROL_EXPLICIT);
    for (int round = 0; round < 5; round++) {
        order(self, HG_ORDER_LOAD, "m");
        for (int i = 0; i < 4; i++) assert_string_equal(plan_of(self, "FP32[1,64]~1", NULL, NULL), "cpu-w8");
        order(self, HG_ORDER_UNLOAD, "m"); /* with checks waiting, or under way */
    }
    assert_int_equal(rig_count_logged(self, "searching"), 0);
}

static void unloading_ends_a_search(void **state) {
    rig *self = *state;
    mkdir("models", 0700);
    test_checkpoint_write("models/llm", &(test_checkpoint){0});
    set_budget(self, "balanced");
    self->options.planning.search_seconds = 3600;
    start_repository(self, HG_CONTROL_AUTO);
    test_wait_until(rig_count_logged(self, "llm: searching"));
    order(self, HG_ORDER_UNLOAD, "llm");
    assert_int_equal(used_bytes(self), 0);
    assert_int_equal(rig_count_logged(self, "gets no new plan"), 0);
    order(self, HG_ORDER_LOAD, "llm");
    test_wait_until(rig_count_logged(self, "llm: searching") == 2); /* so the first stored nothing */
}

int main(void) {
    unsetenv("HELMGEMM_CUDA_MODULE");
    const struct CMUnitTest tests[] = {
        rig_test(a_new_version_takes_over_while_the_old_one_is_held),
        rig_test(versions_whose_files_are_untouched_stay_loaded),
        rig_test(a_failed_load_keeps_the_old_version_and_says_why),
        rig_test(idle_models_are_evicted_first_and_the_least_recently_used_of_those),
        rig_test(what_can_never_fit_evicts_nothing),
        rig_test(a_load_that_requests_crowd_out_is_refused_only_for_now),
        rig_test(a_request_that_lacks_memory_has_an_idle_model_evicted),
        rig_test(an_operator_does_not_wait_for_demands),
        rig_test(a_broken_model_is_tried_again_only_once_its_files_change),
        rig_test(an_unloaded_model_stays_so_until_it_is_loaded_by_order),
        rig_test(the_mode_says_what_loads_and_when),
        rig_test(polling_follows_the_files),
        rig_test(a_stream_ends_on_a_model_that_was_unloaded),
        rig_test(a_cache_follows_the_weights_beside_it),
        rig_test(a_stored_plan_serves_the_first_request_after_a_reload),
        rig_test(unloading_ends_a_search),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
