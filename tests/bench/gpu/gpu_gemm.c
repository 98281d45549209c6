/* GEMM steps on the first card of a CUDA module: the rate of a large one beside a direct cuBLASLt call, joules by
 * precision, and layers of real models. Every timed layer is also checked against the reference.
 * usage: gpu_gemm MODULE */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/bench/gpu/direct.h"
#include "tests/bench/gpu/layer.h"
#include "tests/support/module.h"

enum { SIDE = 8192, ROUNDS = 7, SETTLING_US = 400000, METERED_US = 900000 };

/* Relative L2 on even operands, the rounding of a 16-bit output included. */
static const double error_limits[HG_PRECISION_COUNT] = {1e-5, 1e-3, 1e-3, 8e-3, 6e-2, 2e-2, 1e-2, 0.12};

static const bench_shape model_layers[] = {
    {"7x7/2 convolution, 64x224x224, 3 to 64", 64, 224, 3, 64, 7, 2, HG_FN_RELU, false},
    {"3x3 convolution, 64x56x56, 64 to 64", 64, 56, 64, 64, 3, 1, HG_FN_RELU, false},
    {"3x3 convolution, 64x14x14, 256 to 256", 64, 14, 256, 256, 3, 1, HG_FN_RELU, false},
    {"3x3 convolution, 1x7x7, 512 to 512", 1, 7, 512, 512, 3, 1, HG_FN_RELU, false},
    {"1x1 and residual, 64x28x28, 128 to 512", 64, 28, 128, 512, 1, 1, HG_FN_RELU, true},
    {"8192 rows and GELU, 384 to 1536", 8192, 0, 384, 1536, 0, 0, HG_FN_GELU, false},
};

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double values[ROUNDS]) {
    qsort(values, ROUNDS, sizeof *values, compare);
    return values[ROUNDS / 2];
}

/* Ends the line that reports on the layer. */
static bool is_right(const bench_layer *layer) {
    const double error = bench_layer_error(layer);
    const bool is_within = error <= error_limits[layer->packed->precision];
    printf(", error %.1e%s\n", error, is_within ? "" : " FAILED");
    return is_within;
}

typedef struct {
    hg_meter *meter;
    double watts;
    atomic_bool is_done;
} sampling;

/* After a pause, gives the meter's reading at the moment when its counter next steps. */
static uint64_t read_at_step(hg_meter *meter, unsigned pause_us) {
    usleep(pause_us);
    hg_error err;
    uint64_t before_uj, now_uj;
    test_require(meter->read(meter, &before_uj, &err), &err);
    do test_require(meter->read(meter, &now_uj, &err), &err);
    while (now_uj == before_uj);
    return now_uj;
}

static void *sample(void *context) {
    sampling *s = context;
    const uint64_t first_uj = read_at_step(s->meter, SETTLING_US), start_ns = hg_now_ns();
    const uint64_t last_uj = read_at_step(s->meter, METERED_US);
    s->watts = (double)(last_uj - first_uj) * 1e3 / (double)(hg_now_ns() - start_ns);
    atomic_store(&s->is_done, true);
    return NULL;
}

/* The whole board's energy, idle draw included, while the layer runs back to back. */
static void print_energy(bench_layer *layer) {
    sampling s = {.meter = layer->queue->device->meter};
    pthread_t sampler;
    if (pthread_create(&sampler, NULL, sample, &s) != 0) abort();
    const uint64_t start_ns = hg_now_ns();
    double runs = 0;
    for (; !atomic_load(&s.is_done); runs += BENCH_REPEATS) bench_layer_ns(layer);
    printf(", %.4f J at %.0f W", s.watts * (double)(hg_now_ns() - start_ns) / 1e9 / runs, s.watts);
    pthread_join(sampler, NULL);
}

/* Ours and the direct call take turns for a while, since the clock swings at the power limit. */
static bool report_large(hg_queue *queue, hg_precision precision) {
    const bool is_blocked = precision == HG_PRECISION_W8 || precision == HG_PRECISION_W4;
    bench_layer layer;
    bench_layer_init(&layer, queue, &(bench_shape){"large", SIDE, .channels = SIDE, .outputs = SIDE}, precision);
    const hg_precision half = hg_device_has(queue->device, HG_PRECISION_BF16) ? HG_PRECISION_BF16 : HG_PRECISION_F16;
    bench_direct *direct = bench_direct_create(queue, is_blocked ? half : precision, SIDE);
    double ours_ns = 0, theirs_ns = 0, operations = 0, peak;
    for (double warming_ns = 0; warming_ns < SETTLING_US * 1e3;) warming_ns += BENCH_REPEATS * bench_layer_ns(&layer);
    while (BENCH_REPEATS * ours_ns < METERED_US * 1e3) {
        ours_ns += bench_layer_ns(&layer);
        theirs_ns += bench_direct_ns(direct);
        operations += bench_layer_operations(&layer);
    }
    bench_direct_destroy(direct);
    hg_error err;
    test_require(queue->device->ops->measure_peak(queue->device, precision, &peak, &err), &err);
    printf("%-4s %d cubed: %6.1f TOP/s, direct %6.1f (%3.0f%%), peak %6.1f", hg_precision_name(precision), SIDE,
           operations / ours_ns / 1e3, operations / theirs_ns / 1e3, 100 * theirs_ns / ours_ns, peak / 1e12);
    print_energy(&layer);
    const bool passed = is_right(&layer);
    bench_layer_fini(&layer);
    return passed;
}

static bool report_layer(hg_queue *queue, const bench_shape *shape, hg_precision precision, bool is_weight_bound) {
    bench_layer layer;
    bench_layer_init(&layer, queue, shape, precision);
    double times[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) times[i] = bench_layer_ns(&layer);
    const double ns = median(times);
    printf("%-4s %-42s %7.1f us", hg_precision_name(precision), shape->name, ns / 1e3);
    if (is_weight_bound) {
        printf(", %4.0f GB/s of weights", (double)layer.packed->bytes / ns);
        print_energy(&layer);
    } else {
        printf(", %5.1f TOP/s", bench_layer_operations(&layer) / ns / 1e3);
    }
    const bool passed = is_right(&layer);
    bench_layer_fini(&layer);
    return passed;
}

int main(int count, char **words) {
    if (count != 2) {
        fputs("usage: gpu_gemm MODULE\n", stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    hg_device *device;
    test_open_module(words[1], &device, 1);
    hg_queue *queue;
    hg_error err;
    test_require(device->ops->queue_create(device, &queue, &err), &err);
    printf("%s; energy from %s: %s\n", device->description, device->meter->source, device->meter->note);
    bool passed = true;
    for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++)
        if (hg_device_has(device, p)) passed &= report_large(queue, p);
    /* Even in 4 bits these weights are more than the card's cache. */
    const bench_shape one_row = {"1 row, 8192 to 16384", 1, .channels = SIDE, .outputs = 2 * SIDE};
    for (hg_precision p = HG_PRECISION_F32; p < HG_PRECISION_COUNT; p++)
        if (hg_device_has(device, p) && p != HG_PRECISION_TF32 && p != HG_PRECISION_F16)
            passed &= report_layer(queue, &one_row, p, true);
    for (hg_precision p = 0; p <= HG_PRECISION_INT8; p++)
        for (size_t i = 0; i < HG_COUNT(model_layers) && hg_device_has(device, p); i++)
            if (p != HG_PRECISION_FP8 || !model_layers[i].side)
                passed &= report_layer(queue, &model_layers[i], p, false);
    device->ops->queue_destroy(queue);
    device->ops->destroy(device);
    return !passed;
}
