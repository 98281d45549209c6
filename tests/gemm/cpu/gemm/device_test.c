/* What the conformance suite leaves out: the CPU device's budget, its copies, and its sharing among threads. */
#include <pthread.h>

#include "gemm/cpu/device.h"
#include "tests/check.h"
#include "tests/gemm/cpu/gemm/trial.h"

static hg_device *open_device(hg_memory_budget *budget) {
    hg_error err;
    hg_device *device;
    expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = 3, .budget = budget}, &device, &err), &err);
    return device;
}

static void memory_is_charged_and_given_back(void **state) {
    (void)state;
    hg_error err;
    hg_memory_budget budget = {.limit_bytes = 5 << 20};
    hg_device *device = open_device(&budget);
    const size_t sizes[] = {1, 4097, (3 << 20) + 1};
    for (size_t i = 0; i < HG_COUNT(sizes); i++) {
        void *memory, *more;
        expect_ok(device->ops->allocate(device, sizes[i], &memory, &err), &err);
        assert_int_equal((uintptr_t)memory % HG_DEVICE_ALIGNMENT, 0);
        memset(memory, 1, sizes[i]);
        assert_int_equal(hg_memory_used_bytes(&budget), sizes[i]);
        assert_int_equal(device->ops->allocate(device, budget.limit_bytes, &more, &err), HG_NO_MEMORY);
        device->ops->release(device, memory, sizes[i]);
        assert_int_equal(hg_memory_used_bytes(&budget), 0);
    }
    device->ops->destroy(device);
}

static void more_memory_than_exists_is_refused(void **state) {
    (void)state;
    hg_error err;
    void *memory;
    hg_device *device = open_device(NULL);
    expect_error(device->ops->allocate(device, (size_t)1 << 60, &memory, &err), HG_NO_MEMORY, &err, "no memory");
    expect_error(device->ops->allocate(device, SIZE_MAX, &memory, &err), HG_NO_MEMORY, &err, "no memory");
    device->ops->destroy(device);
}

static void packing_over_budget_leaves_nothing_charged(void **state) {
    (void)state;
    hg_error err;
    hg_memory_budget budget = {0};
    hg_device *device = open_device(&budget);
    trial t;
    trial_init(&t, (trial_shape){.rows = 1, .outputs = 100, .channels = 100});
    hg_packed *packed;
    hg_status status;
    while ((status = device->ops->pack(device, &t.weights, HG_PRECISION_INT8, &packed, &err)) == HG_NO_MEMORY) {
        assert_int_equal(hg_memory_used_bytes(&budget), 0);
        budget.limit_bytes += 1000;
    }
    expect_ok(status, &err);
    assert_true(budget.limit_bytes > 100 * 100);
    assert_int_equal(hg_memory_used_bytes(&budget), packed->bytes);
    device->ops->release_packed(device, packed);
    assert_int_equal(hg_memory_used_bytes(&budget), 0);
    expect_error(device->ops->pack(device, &t.weights, HG_PRECISION_FP8, &packed, &err), HG_UNSUPPORTED, &err, "fp8");
    trial_fini(&t);
    device->ops->destroy(device);
}

static void a_large_copy_is_whole_and_counts_as_work(void **state) {
    (void)state;
    hg_error err;
    hg_queue *queue;
    hg_device *device = open_device(NULL);
    expect_ok(device->ops->queue_create(device, &queue, &err), &err);
    floats from = floats_create(300001), to = floats_create(from.count);
    floats_fill(from, 1, 2, (unsigned short[3]){1, 2, 3});
    uint64_t busy_ns = 0;
    expect_ok(device->ops->download(queue, to.data, from.data, from.count * sizeof(float), &err), &err);
    expect_ok(device->ops->wait(queue, &busy_ns, &err), &err);
    assert_memory_equal(to.data, from.data, from.count * sizeof(float));
    assert_true(busy_ns > 0);
    floats_destroy(from);
    floats_destroy(to);
    device->ops->queue_destroy(queue);
    device->ops->destroy(device);
}

typedef struct {
    hg_device *device;
    trial t;
    pthread_t thread;
    hg_status status;
    hg_error err;
} caller;

/* In f32, a plain GEMM needs no scratch. */
static void *pack_and_run(void *argument) {
    caller *c = argument;
    const hg_device_ops *ops = c->device->ops;
    hg_queue *queue = NULL;
    hg_packed *packed = NULL;
    hg_program *program = NULL;
    hg_step step = c->t.step;
    c->status = ops->pack(c->device, &c->t.weights, HG_PRECISION_F32, &packed, &c->err);
    step.gemm.packed = packed;
    if (c->status == HG_OK) c->status = ops->queue_create(c->device, &queue, &c->err);
    if (c->status == HG_OK) c->status = ops->compile(queue, &step, 1, &program, &c->err);
    for (int i = 0; i < 20 && c->status == HG_OK; i++) c->status = ops->submit(program, 0, 1, &c->err);
    ops->program_destroy(program);
    ops->queue_destroy(queue);
    ops->release_packed(c->device, packed);
    return NULL;
}

static void several_threads_share_the_device(void **state) {
    (void)state;
    hg_device *device = open_device(NULL);
    unsigned short seed[3] = {1, 2, 3};
    caller callers[4];
    for (size_t i = 0; i < HG_COUNT(callers); i++) {
        callers[i].device = device;
        trial_init(&callers[i].t, (trial_shape){.rows = 30 + i, .outputs = 200, .channels = 100});
        floats_fill_whole(callers[i].t.input, -9, 9, seed);
        floats_fill_whole(callers[i].t.weight_values, -9, 9, seed);
    }
    for (size_t i = 0; i < HG_COUNT(callers); i++)
        assert_int_equal(pthread_create(&callers[i].thread, NULL, pack_and_run, &callers[i]), 0);
    for (size_t i = 0; i < HG_COUNT(callers); i++) pthread_join(callers[i].thread, NULL);
    for (size_t i = 0; i < HG_COUNT(callers); i++) {
        expect_ok(callers[i].status, &callers[i].err);
        assert_true(trial_error(&callers[i].t) == 0);
        trial_fini(&callers[i].t);
    }
    device->ops->destroy(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_is_charged_and_given_back),
        cmocka_unit_test(more_memory_than_exists_is_refused),
        cmocka_unit_test(packing_over_budget_leaves_nothing_charged),
        cmocka_unit_test(a_large_copy_is_whole_and_counts_as_work),
        cmocka_unit_test(several_threads_share_the_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
