/* The FPGA module through XRT on the simulated card: what the conformance suite's small steps do not reach. */
#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <xrt/xrt_bo.h>

#include "base/arena.h"
#include "base/clock.h"
#include "base/mix.h"
#include "fpga/host/layer.h"
#include "fpga/host/module.h"
#include "fpga/sim/card.h"
#include "gemm/check/record.h"
#include "gemm/cpu/device.h"
#include "gemm/reference.h"
#include "tests/scratch.h"

typedef struct {
    hg_arena arena;
    hg_memory_budget budget;
    hg_device *cpu, *card;
    _Atomic uint64_t deadline_ns;
} bench;

typedef struct {
    hg_weights weights;
    hg_step step;
    hg_precision precision;
    float *a, *b;
    hg_device *device;
    char flipped_bits; /* of the second byte of the weights in the card's memory */
    uint64_t busy_ns, host_ns;
    hg_status status;
    hg_error err;
} product;

static hg_status open_cards(hg_fpga_options options, hg_device **out, hg_error *err) {
    hg_fpga_open_function *open_module = dlsym(dlopen(BUILT "libhelmgemm_fpga.so", RTLD_NOW), HG_FPGA_ENTRY);
    assert_non_null(open_module);
    size_t count;
    return open_module(&options, out, 1, &count, err);
}

static void open_simulated(bench *b, int patience_ms) {
    hg_error err;
    const hg_fpga_options options = {HG_FPGA_SIMULATED, &b->budget, .patience_ms = patience_ms, &b->deadline_ns};
    expect_ok(open_cards(options, &b->card, &err), &err);
}

static int set_up(void **state) {
    static bench b;
    b = (bench){.budget.limit_bytes = 1 << 30};
    *state = &b;
    return hg_cpu_open(&(hg_cpu_options){.threads = 1, .keeps_int8 = true}, &b.cpu, &(hg_error){""}) != HG_OK;
}

static int tear_down(void **state) {
    bench *b = *state;
    if (b->card) b->card->ops->destroy(b->card);
    b->cpu->ops->destroy(b->cpu);
    hg_arena_fini(&b->arena);
    unsetenv("HELMGEMM_FPGA_SIM_HANG_AFTER");
    return hg_memory_used_bytes(&b->budget) != 0;
}

static float *random_floats(bench *b, int64_t count) {
    float *values = hg_arena_array(&b->arena, count, sizeof *values, &(hg_error){""});
    assert_non_null(values);
    for (int64_t i = 0; i < count; i++) values[i] = (float)(hg_mix_bits(count << 32 | i) >> 40) * 0x1p-23f - 1;
    return values;
}

static product layer(bench *b, hg_precision precision, int64_t m, int64_t n, int64_t k) {
    product p = {.precision = precision, .a = random_floats(b, m * k), .b = random_floats(b, n * k)};
    p.weights = (hg_weights){p.b, random_floats(b, n), 1, n, k, k, 1, 0, false, {1, 1}, {1, 1}, {1, 1}, .type = HG_F32};
    p.step = (hg_step){HG_STEP_GEMM, .name = "tried", .gemm = {{1, 1}, m, n, k, 1, .alpha = 1}};
    p.step.in[HG_GEMM_A] = (hg_operand){p.a, HG_F32, {0, 0, k, 1}};
    p.step.in[HG_GEMM_RESIDUAL] = (hg_operand){random_floats(b, m * n), HG_F32, {0, 0, n, 1}};
    p.step.out = (hg_operand){NULL, HG_F32, {0, 0, n, 1}};
    return p;
}

/* 3 x 3, in two groups, on one square image. */
static product convolution(bench *b, hg_precision precision, int64_t side, int64_t outputs, int64_t channels) {
    product p = layer(b, precision, side * side, 2 * outputs, 9 * channels);
    p.weights.groups = p.step.gemm.groups = 2;
    p.weights.is_windowed = p.step.gemm.is_windowed = true;
    p.weights.outputs = outputs, p.weights.channels = p.weights.tap_stride = channels;
    p.weights.kernel[0] = p.weights.kernel[1] = 3;
    p.step.gemm.window = (hg_window){1, {side, side}, {side, side}, {3, 3}, {1, 1}, {1, 1}, {1, 1}};
    return p;
}

static size_t out_bytes(const product *p) { return p->step.gemm.m * p->step.gemm.n * sizeof(float); }

static product on(bench *b, hg_device *device, product p) {
    p.device = device;
    p.step.out.data = random_floats(b, p.step.gemm.m * p.step.gemm.n);
    return p;
}

static void flip_on_card(const hg_packed *packed, char bits) {
    const hg_card_buffer *buffer = ((const hg_fpga_layer *)packed)->weights;
    __typeof__(xrtBOSync) *send = dlsym(dlopen(BUILT "libhelmgemm_fpga.so", RTLD_NOW), "xrtBOSync");
    buffer->host[1] ^= bits;
    assert_int_equal(send(buffer->handle, XCL_BO_SYNC_BO_TO_DEVICE, buffer->bytes, 0), 0);
    buffer->host[1] ^= bits;
}

/* Both devices take operands in host memory. */
static void *run(void *context) {
    product *p = context;
    const hg_device_ops *ops = p->device->ops;
    hg_packed *packed;
    hg_queue *queue = NULL;
    hg_program *program = NULL;
    p->status = ops->pack(p->device, &p->weights, p->precision, &packed, &p->err);
    if (p->status != HG_OK) return NULL;
    if (p->flipped_bits) flip_on_card(packed, p->flipped_bits);
    p->step.gemm.packed = packed, p->step.precision = packed->precision;
    p->step.scratch = aligned_alloc(256, hg_round_up(ops->scratch_bytes(p->device, &p->step) + 1, 256));
    p->status = ops->queue_create(p->device, &queue, &p->err);
    if (p->status == HG_OK) p->status = ops->compile(queue, &p->step, 1, &program, &p->err);
    if (p->status == HG_OK) p->status = ops->submit(program, 0, 1, &p->err);
    if (p->status == HG_OK) p->status = ops->wait(queue, &p->busy_ns, &p->err), p->host_ns = queue->host_ns;
    ops->program_destroy(program);
    ops->queue_destroy(queue);
    ops->release_packed(p->device, packed);
    free(p->step.scratch);
    return NULL;
}

static product ran(bench *b, hg_device *device, product p) {
    p = on(b, device, p);
    run(&p);
    return p;
}

static void expect_cpus_bits(bench *b, const product *on_card) {
    expect_ok(on_card->status, &on_card->err);
    const product on_cpu = ran(b, b->cpu, *on_card);
    expect_ok(on_cpu.status, &on_cpu.err);
    assert_int_equal(on_card->step.precision, on_cpu.step.precision);
    const float *got = on_card->step.out.data, *wanted = on_cpu.step.out.data;
    for (size_t i = 0; i < out_bytes(on_card) / sizeof *got; i++)
        if (got[i] != wanted[i] && !(isnan(got[i]) && isnan(wanted[i])))
            fail_msg("%s: element %zu is %a, not %a", hg_precision_name(on_card->precision), i, got[i], wanted[i]);
}

static void try_on_card(bench *b, product p) {
    p = ran(b, b->card, p);
    expect_cpus_bits(b, &p);
}

static void checks_catch_a_flipped_weight_and_pass_any_input(void **state) {
    static const hg_precision precisions[] = {HG_PRECISION_INT8, HG_PRECISION_W8, HG_PRECISION_W4, HG_PRECISION_BF16};
    static const float oddities[] = {NAN, INFINITY, 3e38f, 1e30f, 1e-40f};
    bench *b = *state;
    open_simulated(b, 0);
    for (size_t i = 0; i <= HG_COUNT(precisions); i++) {
        hg_checks checks = {0};
        b->card->checks = &checks;
        product p =
            i < HG_COUNT(precisions) ? layer(b, precisions[i], 7, 20, 128) : convolution(b, HG_PRECISION_W8, 3, 5, 8);
        for (size_t row = 0; row < HG_COUNT(oddities) && !p.weights.is_windowed; row++)
            for (int64_t k = 0; k < p.step.gemm.k; k++) p.a[row * p.step.gemm.k + k] *= oddities[row];
        const product sound = ran(b, b->card, p);
        p.precision == HG_PRECISION_BF16 ? expect_ok(sound.status, &sound.err) : expect_cpus_bits(b, &sound);
        p.flipped_bits = p.precision == HG_PRECISION_INT8 || p.weights.is_windowed ? 0x01 : (char)0x88;
        for (int fault = 1; fault <= HG_OFFENCE_FAULTS; fault++) {
            const product damaged = ran(b, b->card, p);
            expect_error(damaged.status, HG_DEVICE, &damaged.err, "does not match its checksum");
            assert_int_equal(hg_checks_excuse(b->card, &damaged.err), fault < HG_OFFENCE_FAULTS);
        }
        const product late = ran(b, b->card, sound);
        expect_error(late.status, HG_DEVICE, &late.err, "too many wrong results");
    }
}

/* Whole numbers that span each row's and column's steps lose nothing to rounding. */
static void int8_equals_the_reference_on_whole_numbers(void **state) {
    static const int64_t shapes[][3] = {{1, 1, 2},      {3, 65, 63},  {17, 63, 65},
                                        {70, 130, 200}, {1030, 3, 5}, {2, 515, 9}};
    bench *b = *state;
    open_simulated(b, 0);
    for (size_t i = 0; i < HG_COUNT(shapes); i++) {
        const int64_t m = shapes[i][0], n = shapes[i][1], k = shapes[i][2];
        product p = layer(b, HG_PRECISION_INT8, m, n, k);
        p.weights.bias = p.step.in[HG_GEMM_RESIDUAL].data = NULL;
        for (int64_t at = 0; at < m * k; at++)
            p.a[at] = (at % k < 2 ? 255.0f * (float)(at % k) : rintf(127 * p.a[at] + 128)) - (float)(at / k * 51 % 256);
        for (int64_t at = 0; at < n * k; at++) p.b[at] = at % k ? rintf(127 * p.b[at]) : at / k % 2 ? 127 : -127;
        const product got = ran(b, b->card, p), wanted = on(b, NULL, got);
        expect_ok(got.status, &got.err);
        expect_ok(hg_reference_run(&wanted.step, &wanted.weights, &p.err), &p.err);
        assert_memory_equal(got.step.out.data, wanted.step.out.data, out_bytes(&got));
    }
}

static void calibrated_layers_give_the_cpus_bits(void **state) {
    enum { CHANNELS = 120, SHALLOW = 64 };
    bench *b = *state;
    open_simulated(b, 0);
    float *sizes = random_floats(b, CHANNELS);
    for (int c = 0; c < CHANNELS; c++) sizes[c] = exp2f(4 * sizes[c]);
    const hg_moments moments = {CHANNELS, 1, 1, sizes, &(float){0.007f}, (int8_t *)random_floats(b, CHANNELS)};
    for (hg_precision each = HG_PRECISION_INT8; each <= HG_PRECISION_W4; each++) {
        product p = layer(b, each, 7, 40, CHANNELS);
        p.weights.moments = &moments;
        try_on_card(b, p);
    }
    /* A pointwise convolution of so few channels is equalised too. */
    const hg_moments shallow = {SHALLOW, 1, 1, sizes, moments.steps, moments.loadings};
    for (hg_precision each = HG_PRECISION_INT8; each <= HG_PRECISION_W8; each++) {
        product p = layer(b, each, 6, 20, SHALLOW);
        p.weights.is_windowed = p.step.gemm.is_windowed = true;
        p.step.gemm.window = (hg_window){1, {2, 3}, {2, 3}, {1, 1}, {1, 1}, {1, 1}, {0, 0}};
        p.weights.moments = &shallow;
        try_on_card(b, p);
    }
}

static void steps_of_many_runs_give_the_cpus_bits(void **state) {
    bench *b = *state;
    open_simulated(b, 0);
    for (hg_precision each = HG_PRECISION_INT8; each <= HG_PRECISION_W4; each++) {
        try_on_card(b, layer(b, each, 3, 1100, 120));
        try_on_card(b, layer(b, each, 2050, 5, 60));
        if (each != HG_PRECISION_W4) try_on_card(b, convolution(b, each, 2, 520, 8));
    }
    try_on_card(b, convolution(b, HG_PRECISION_INT8, 33, 3, 9));
    try_on_card(b, convolution(b, HG_PRECISION_W8, 3, 3, 67));
    try_on_card(b, layer(b, HG_PRECISION_INT8, 33, 1, 66000));
}

static void odd_layers_give_the_cpus_bits(void **state) {
    bench *b = *state;
    open_simulated(b, 0);
    for (hg_precision each = HG_PRECISION_INT8; each <= HG_PRECISION_W4; each++) {
        for (int64_t k = 70; k <= 128; k += 58) {
            product centred = layer(b, each, 5, 70, k), poisoned = layer(b, each, 5, 70, k);
            for (int64_t column = 0; column < 70; column++) centred.b[column * k + 3] = 2 + centred.b[column * k] / 4;
            centred.weights.value_outputs = 33;
            centred.step.gemm.activation = HG_FN_GELU;
            try_on_card(b, centred);
            poisoned.a[k + 1] = NAN, poisoned.a[3 * k] = -INFINITY, poisoned.b[9 * k] = INFINITY;
            try_on_card(b, poisoned);
        }
    }
}

static void threads_share_the_card(void **state) {
    bench *b = *state;
    open_simulated(b, 0);
    product products[3];
    pthread_t threads[HG_COUNT(products)];
    for (int i = 0; i < 3; i++) products[i] = on(b, b->card, layer(b, HG_PRECISION_INT8 + i, 9 + i, 600, 64));
    for (int i = 0; i < 3; i++) assert_int_equal(pthread_create(&threads[i], NULL, run, &products[i]), 0);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < 3; i++) expect_cpus_bits(b, &products[i]);
}

static void time_and_energy_are_counted_cycles(void **state) {
    bench *b = *state;
    open_simulated(b, 0);
    const product p = ran(b, b->card, layer(b, HG_PRECISION_INT8, 128, 128, 256));
    const double fewest_ns = 128 * 128 * 256 / (16.0 * 16) * 1000 / HG_SIM_CLOCK_MHZ;
    assert_in_range(p.busy_ns, fewest_ns, 1.5 * fewest_ns);
    assert_true(p.host_ns > 0);
    uint64_t total_uj;
    hg_error err;
    expect_ok(b->card->meter->read(b->card->meter, &total_uj, &err), &err);
    assert_int_equal(total_uj, p.busy_ns * HG_SIM_WATTS / 1000);
    assert_string_equal(b->card->meter->source, "simulated");
}

static void a_hung_kernel_takes_the_card_out_of_service(void **state) {
    bench *b = *state;
    setenv("HELMGEMM_FPGA_SIM_HANG_AFTER", "2", 1);
    open_simulated(b, 100);
    try_on_card(b, layer(b, HG_PRECISION_INT8, 1, 1, 1));
    for (int i = 0; i < 2; i++) {
        product p = ran(b, b->card, layer(b, HG_PRECISION_INT8, 1, 513, 1));
        expect_error(p.status, HG_DEVICE, &p.err, "the kernel hangs");
    }
}

static void the_simulator_gives_up_at_its_deadline(void **state) {
    bench *b = *state;
    open_simulated(b, 0);
    b->deadline_ns = UINT64_MAX;
    try_on_card(b, layer(b, HG_PRECISION_INT8, 1, 1, 1));
    b->deadline_ns = hg_now_ns();
    product p = ran(b, b->card, layer(b, HG_PRECISION_INT8, 128, 128, 256));
    expect_error(p.status, HG_DEVICE, &p.err, "the server is stopping");
}

static void lack_of_memory_leaves_nothing_held(void **state) {
    bench *b = *state;
    hg_error err;
    b->budget.limit_bytes = 5 << 20;
    expect_error(open_cards((hg_fpga_options){HG_FPGA_SIMULATED, .budget = &b->budget}, &b->card, &err), HG_NO_MEMORY,
                 &err, "");
    assert_int_equal(hg_memory_used_bytes(&b->budget), 0);
    b->budget.limit_bytes = 1 << 30;
    open_simulated(b, 0);
    const size_t held = b->budget.limit_bytes = hg_memory_used_bytes(&b->budget);
    product p = on(b, b->card, layer(b, HG_PRECISION_W4, 1, 600, 64));
    p.weights.value_outputs = 64;
    for (run(&p); p.status == HG_NO_MEMORY; run(&p)) {
        assert_int_equal(hg_memory_used_bytes(&b->budget), held);
        b->budget.limit_bytes += 4096;
    }
    assert_true(b->budget.limit_bytes > held);
    expect_cpus_bits(b, &p);
}

/* The simulated card's driver takes "0" as an address, and has no card at "1". */
static void cards_are_found_in_sysfs_with_their_power(void **state) {
    bench *b = *state;
    char *root;
    assert_int_equal(scratch_create((void **)&root), 0);
    const hg_fpga_options options = {BUILT HG_SIM_XCLBIN, &b->budget, root, .driver = BUILT HG_SIM_DRIVER};
    hg_error err;
    scratch_write(root, "bus/pci/drivers/xocl/bind", "");
    expect_error(open_cards(options, &b->card, &err), HG_NOT_FOUND, &err, "has no card");
    scratch_write(root, "bus/pci/drivers/xocl/1/vendor", "0x10ee\n");
    expect_error(open_cards(options, &b->card, &err), HG_DEVICE, &err, "the card at 1: XRT cannot open it");
    scratch_write(root, "bus/pci/drivers/xocl/0/hwmon/hwmon2/power1_input", "31000000\n");
    expect_ok(open_cards(options, &b->card, &err), &err);
    assert_string_equal(b->card->name, "fpga:0");
    assert_string_equal(b->card->meter->source, "hwmon");
    try_on_card(b, layer(b, HG_PRECISION_INT8, 2, 3, 4));
    assert_int_equal(scratch_remove((void **)&root), 0);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(int8_equals_the_reference_on_whole_numbers),
        TEST(steps_of_many_runs_give_the_cpus_bits),
        TEST(calibrated_layers_give_the_cpus_bits),
        TEST(odd_layers_give_the_cpus_bits),
        TEST(checks_catch_a_flipped_weight_and_pass_any_input),
        TEST(threads_share_the_card),
        TEST(time_and_energy_are_counted_cycles),
        TEST(a_hung_kernel_takes_the_card_out_of_service),
        TEST(the_simulator_gives_up_at_its_deadline),
        TEST(lack_of_memory_leaves_nothing_held),
        TEST(cards_are_found_in_sysfs_with_their_power),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
