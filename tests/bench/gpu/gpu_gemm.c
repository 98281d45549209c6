/* GEMM steps on the first card of a CUDA module: the rate of a large one beside a direct cuBLASLt call, joules by
 * precision, and layers of real models. Every timed layer is also checked against the reference.
 * usage: gpu_gemm MODULE [PRECISION...] */
#include <stdio.h>
#include <stdlib.h>

#include "tests/bench/gpu/direct.h"
#include "tests/bench/gpu/layer.h"
#include "tests/bench/gpu/power.h"
#include "tests/bench/gpu/product.h"
#include "tests/support/module.h"

enum { SIDE = 8192, ROUNDS = 7 };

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

static void run_layer(void *layer) { bench_layer_ns(layer); }

static void print_energy(bench_layer *layer) {
    const bench_power power = bench_measure_power(layer->queue->device->meter, run_layer, layer);
    printf(", %.4f J at %.0f W", power.watts * power.seconds_each / BENCH_REPEATS, power.watts);
}

/* Ours and the direct call take turns for a while, since the clock swings at the power limit. */
static bool report_large(hg_queue *queue, hg_precision precision) {
    const bool is_blocked = precision == HG_PRECISION_W8 || precision == HG_PRECISION_W4;
    const bool is_quantised = precision == HG_PRECISION_FP8 || precision == HG_PRECISION_INT8;
    bench_layer layer;
    bench_layer_init(&layer, queue, &(bench_shape){"large", SIDE, .channels = SIDE, .outputs = SIDE}, precision);
    const hg_precision half = hg_device_has(queue->device, HG_PRECISION_BF16) ? HG_PRECISION_BF16 : HG_PRECISION_F16;
    bench_direct *direct = bench_direct_create(queue, is_blocked ? half : precision, SIDE);
    bench_product *product = is_quantised ? bench_product_create(&layer) : NULL;
    double ours_ns = 0, theirs_ns = 0, product_ns = 0, operations = 0, peak;
    for (double warming_ns = 0; warming_ns < BENCH_SETTLING_US * 1e3;)
        warming_ns += BENCH_REPEATS * bench_layer_ns(&layer);
    while (BENCH_REPEATS * ours_ns < BENCH_METERED_US * 1e3) {
        ours_ns += bench_layer_ns(&layer);
        theirs_ns += bench_direct_ns(direct);
        if (product) product_ns += bench_product_ns(product);
        operations += bench_layer_operations(&layer);
    }
    bench_direct_destroy(direct);
    hg_error err;
    test_require(queue->device->ops->measure_peak(queue->device, precision, &peak, &err), &err);
    printf("%-4s %d cubed: %6.1f TOP/s, direct %6.1f (%3.0f%%), peak %6.1f", hg_precision_name(precision), SIDE,
           operations / ours_ns / 1e3, operations / theirs_ns / 1e3, 100 * theirs_ns / ours_ns, peak / 1e12);
    if (product) {
        printf(", our product alone %6.1f (%3.0f%%)", operations / product_ns / 1e3, 100 * theirs_ns / product_ns);
        bench_product_destroy(product);
    }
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

/* A bit for each, or 0 if one is unknown. */
static unsigned parse_precisions(char **names, int count) {
    unsigned precisions = count ? 0 : ~0u;
    for (int i = 0; i < count; i++) {
        hg_precision precision;
        if (!hg_precision_parse(names[i], &precision)) return 0;
        precisions |= 1u << precision;
    }
    return precisions;
}

int main(int count, char **words) {
    unsigned precisions = count < 2 ? 0 : parse_precisions(words + 2, count - 2);
    if (!precisions) {
        fputs("usage: gpu_gemm MODULE [PRECISION...]\n", stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    hg_device *device;
    test_open_module(words[1], &device, 1);
    hg_queue *queue;
    hg_error err;
    test_require(device->ops->queue_create(device, &queue, &err), &err);
    printf("%s; energy from %s: %s\n", device->description, device->meter->source, device->meter->note);
    precisions &= device->precisions;
    bool passed = true;
    for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++)
        if (precisions >> p & 1) passed &= report_large(queue, p);
    /* Even in 4 bits these weights are more than the card's cache. */
    const bench_shape one_row = {"1 row, 8192 to 16384", 1, .channels = SIDE, .outputs = 2 * SIDE};
    for (hg_precision p = HG_PRECISION_F32; p < HG_PRECISION_COUNT; p++)
        if (precisions >> p & 1 && p != HG_PRECISION_TF32 && p != HG_PRECISION_F16)
            passed &= report_layer(queue, &one_row, p, true);
    for (hg_precision p = 0; p <= HG_PRECISION_INT8; p++)
        for (size_t i = 0; i < HG_COUNT(model_layers) && precisions >> p & 1; i++)
            if (p != HG_PRECISION_FP8 || !model_layers[i].side)
                passed &= report_layer(queue, &model_layers[i], p, false);
    device->ops->queue_destroy(queue);
    device->ops->destroy(device);
    return !passed;
}
