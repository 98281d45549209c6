/* The CUDA device when things are missing or go wrong, and from several threads and cards at once. */
#include <pthread.h>

#include "gemm/device.h"
#include "tests/gemm/cuda/settings.h"

hg_module_open_function hg_module_open;

enum { ROWS = 3, WIDTH = 32, ELEMENTS = ROWS * WIDTH, STEPS = 2, MEMORY_BYTES = 1 << 20, SCRATCH_AT = 4096 };

/* A layer and a map on one queue: out = -(in weights), where the weights are twice the identity. */
typedef struct {
    hg_device *device;
    hg_packed *packed;
    char *memory;
    hg_queue *queue;
    hg_step steps[STEPS];
    hg_program *program;
} job;

static hg_operand matrix_at(const job *self, int slot) {
    return (hg_operand){self->memory + slot * ELEMENTS * sizeof(float), HG_F32, {0, 0, WIDTH, 1}};
}

static void lay_out_steps(job *self) {
    self->steps[0] = (hg_step){
        .kind = HG_STEP_GEMM,
        .precision = self->packed->precision,
        .name = "double",
        .in = {matrix_at(self, 0)},
        .out = matrix_at(self, 1),
        .scratch = self->memory + SCRATCH_AT,
        .gemm = {.batch = {1, 1}, .m = ROWS, .n = WIDTH, .k = WIDTH, .groups = 1, .packed = self->packed, .alpha = 1},
    };
    self->steps[1] = (hg_step){
        .kind = HG_STEP_MAP,
        .name = "negate",
        .in = {{matrix_at(self, 1).data, HG_F32, {1}}},
        .out = {matrix_at(self, 2).data, HG_F32, {1}},
        .map = {.shape = {1, {ELEMENTS}}, .domain = HG_F32, .link_count = 1, .links = {{HG_FN_NEG, -1, false, 0}}},
    };
}

static hg_status job_init(job *self, hg_device *device, hg_precision precision, hg_error *err) {
    *self = (job){.device = device};
    float identity[WIDTH][WIDTH] = {{0}};
    for (int i = 0; i < WIDTH; i++) identity[i][i] = 2;
    const hg_weights weights = {.data = &identity[0][0],
                                .groups = 1,
                                .outputs = WIDTH,
                                .channels = WIDTH,
                                .output_stride = WIDTH,
                                .channel_stride = 1,
                                .kernel = {1, 1},
                                .stride = {1, 1},
                                .dilation = {1, 1}};
    HG_TRY(device->ops->pack(device, &weights, precision, &self->packed, err));
    HG_TRY(device->ops->allocate(device, MEMORY_BYTES, (void **)&self->memory, err));
    HG_TRY(device->ops->queue_create(device, &self->queue, err));
    lay_out_steps(self);
    return device->ops->compile(self->queue, self->steps, STEPS, &self->program, err);
}

static void job_fini(job *self) {
    const hg_device_ops *ops = self->device->ops;
    if (self->program) ops->program_destroy(self->program);
    if (self->queue) ops->queue_destroy(self->queue);
    if (self->memory) ops->release(self->device, self->memory, MEMORY_BYTES);
    if (self->packed) ops->release_packed(self->device, self->packed);
}

/* A wrong answer is HG_INVALID. */
static hg_status job_run(job *self, float value, hg_error *err) {
    const hg_device_ops *ops = self->device->ops;
    float in[ELEMENTS], out[ELEMENTS] = {0};
    for (int i = 0; i < ELEMENTS; i++) in[i] = i % 3 ? value : -value;
    HG_TRY(ops->upload(self->queue, matrix_at(self, 0).data, in, sizeof in, err));
    HG_TRY(ops->submit(self->program, 0, STEPS, err));
    HG_TRY(ops->download(self->queue, out, matrix_at(self, 2).data, sizeof out, err));
    uint64_t busy_ns = 0;
    HG_TRY(ops->wait(self->queue, &busy_ns, err));
    for (int i = 0; i < ELEMENTS; i++)
        if (!(out[i] / in[i] > -2.04f && out[i] / in[i] < -1.96f))
            return hg_fail(err, HG_INVALID, "element %d of %g is %g", i, in[i], out[i]);
    return HG_OK;
}

/* All that a device can be asked. */
static hg_status exercise(hg_device *device, hg_precision precision, hg_error *err) {
    job self;
    uint64_t step_ns[STEPS], busy_ns = 0;
    hg_status status = job_init(&self, device, precision, err);
    if (status == HG_OK) status = job_run(&self, 3, err);
    if (status == HG_OK) status = device->ops->submit(self.program, 0, 1, err);
    if (status == HG_OK) status = device->ops->wait(self.queue, &busy_ns, err);
    if (status == HG_OK) status = device->ops->profile(self.program, step_ns, err);
    job_fini(&self);
    return status;
}

static void open_cards(hg_device **devices, size_t wanted) {
    size_t count;
    hg_error err;
    expect_ok(hg_module_open(devices, wanted, &count, &err), &err);
    assert_int_equal(count, wanted);
}

static void expect_no_device(hg_status status, const char *words) {
    hg_device *device;
    size_t count = 1;
    hg_error err;
    expect_error(hg_module_open(&device, 1, &count, &err), status, &err, words);
    assert_int_equal(count, 0);
}

static void what_is_missing_is_named(void **state) {
    (void)state;
    standin_set("MISSING", "driver");
    expect_no_device(HG_NOT_FOUND, "no NVIDIA driver");
    standin_set("MISSING", "cublaslt");
    expect_no_device(HG_NOT_FOUND, "libcublasLt.so.13");
    standin_set("MISSING", "");
    standin_set("CAPABILITY", "70");
    expect_no_device(HG_UNSUPPORTED, "compute capability 7.0");
    standin_set("CARDS", "0");
    expect_no_device(HG_NOT_FOUND, "no card");
}

static void a_card_that_does_not_open_hides_no_other(void **state) {
    (void)state;
    standin_set("CARDS", "2");
    standin_set("FAIL", "cudaMemGetInfo:1");
    hg_device *device;
    open_cards(&device, 1);
    assert_string_equal(device->name, "cuda:1");
    hg_error err;
    expect_ok(exercise(device, HG_PRECISION_F32, &err), &err);
    device->ops->destroy(device);
}

static void a_full_card_stays_usable(void **state) {
    (void)state;
    standin_set("MEMORY_MIB", "64");
    hg_device *device;
    open_cards(&device, 1);
    assert_int_equal(device->memory_bytes, 64 << 20);
    void *memory;
    hg_error err;
    expect_error(device->ops->allocate(device, 65 << 20, &memory, &err), HG_NO_MEMORY, &err, "out of memory");
    expect_ok(device->ops->allocate(device, 64 << 20, &memory, &err), &err);
    expect_error(exercise(device, HG_PRECISION_F32, &err), HG_NO_MEMORY, &err, "out of memory");
    device->ops->release(device, memory, 64 << 20);
    expect_ok(exercise(device, HG_PRECISION_F32, &err), &err);
    device->ops->destroy(device);
}

static void what_the_library_refuses_runs_another_way(void **state) {
    (void)state;
    hg_device *device;
    hg_error err;
    open_cards(&device, 1);
    standin_set("MISSING", "scaled_products");
    expect_ok(exercise(device, HG_PRECISION_FP8, &err), &err);
    standin_set("FAIL", "cublasLtMatmulAlgoGetHeuristic:1+");
    expect_ok(exercise(device, HG_PRECISION_F32, &err), &err);
    assert_int_equal(standin_count().injected_failures, 1);
    device->ops->destroy(device);
}

static void a_run_is_one_launch_and_allocates_nothing(void **state) {
    (void)state;
    hg_device *device;
    open_cards(&device, 1);
    job self;
    hg_error err;
    expect_ok(job_init(&self, device, HG_PRECISION_INT8, &err), &err);
    standin_reset();
    for (int run = 1; run <= 100; run++) expect_ok(job_run(&self, (float)run, &err), &err);
    const standin_counts counts = standin_count();
    assert_int_equal(counts.graph_launches, 100);
    assert_int_equal(counts.direct_launches + counts.allocations + counts.refusals, 0);
    job_fini(&self);
    device->ops->destroy(device);
}

/* Says whether the failure was reached. Whatever it hits, the answer is right or there is an error. */
static bool survives_failure(int nth, hg_precision precision) {
    char failure[64];
    snprintf(failure, sizeof failure, "any:%d", nth);
    standin_set("FAIL", failure);
    hg_device *device;
    size_t count;
    hg_error err;
    hg_status status = hg_module_open(&device, 1, &count, &err);
    if (status == HG_OK) {
        status = exercise(device, precision, &err);
        if (status == HG_NO_MEMORY) expect_ok(exercise(device, precision, &err), &err);
        device->ops->destroy(device);
    }
    const standin_counts counts = standin_count();
    if (!counts.injected_failures) expect_ok(status, &err);
    if (status == HG_INVALID) fail_msg("%s goes unnoticed: %s", failure, err.text);
    if (counts.live_objects || counts.refusals) fail_msg("%s leaks, or leads to a call that is refused", failure);
    return counts.injected_failures > 0;
}

static void each_call_can_fail_in_turn(void **state) {
    (void)state;
    const hg_precision precisions[] = {HG_PRECISION_F32, HG_PRECISION_FP8, HG_PRECISION_W4};
    for (size_t i = 0; i < HG_COUNT(precisions); i++) {
        int calls = 0;
        while (survives_failure(calls + 1, precisions[i])) calls++;
        assert_true(calls > 30);
    }
}

static void a_fault_stays_on_its_card(void **state) {
    (void)state;
    standin_set("CARDS", "2");
    hg_device *devices[2];
    job jobs[2];
    hg_error err;
    open_cards(devices, 2);
    for (int i = 0; i < 2; i++) expect_ok(job_init(&jobs[i], devices[i], HG_PRECISION_BF16, &err), &err);
    standin_set("FAIL", "kernel:1");
    for (int round = 0; round < 2; round++) {
        expect_error(job_run(&jobs[1], 1, &err), HG_DEVICE, &err, "launch failure");
        expect_ok(job_run(&jobs[0], 1, &err), &err);
    }
    for (int i = 0; i < 2; i++) {
        job_fini(&jobs[i]);
        devices[i]->ops->destroy(devices[i]);
    }
}

typedef struct {
    hg_device **devices;
    int turn;
    hg_status status;
    hg_error err;
} worker;

static void *work_on_both_cards(void *argument) {
    worker *self = argument;
    for (int last = self->turn + 16; self->turn < last && self->status == HG_OK; self->turn++)
        self->status = exercise(self->devices[self->turn % 2], self->turn / 2 % HG_PRECISION_COUNT, &self->err);
    return NULL;
}

static void threads_share_cards_without_spoiling_each_others_graphs(void **state) {
    (void)state;
    standin_set("CARDS", "2");
    hg_device *devices[2];
    open_cards(devices, 2);
    worker workers[4];
    pthread_t threads[HG_COUNT(workers)];
    for (size_t i = 0; i < HG_COUNT(workers); i++) {
        workers[i] = (worker){.devices = devices, .turn = (int)i};
        assert_int_equal(pthread_create(&threads[i], NULL, work_on_both_cards, &workers[i]), 0);
    }
    for (size_t i = 0; i < HG_COUNT(workers); i++) pthread_join(threads[i], NULL);
    for (size_t i = 0; i < HG_COUNT(workers); i++) expect_ok(workers[i].status, &workers[i].err);
    assert_int_equal(standin_count().refusals, 0);
    for (int i = 0; i < 2; i++) devices[i]->ops->destroy(devices[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        standin_test(what_is_missing_is_named),
        standin_test(a_card_that_does_not_open_hides_no_other),
        standin_test(a_full_card_stays_usable),
        standin_test(what_the_library_refuses_runs_another_way),
        standin_test(a_run_is_one_launch_and_allocates_nothing),
        standin_test(each_call_can_fail_in_turn),
        standin_test(a_fault_stays_on_its_card),
        standin_test(threads_share_cards_without_spoiling_each_others_graphs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
