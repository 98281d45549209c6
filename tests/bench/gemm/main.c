/* Times the CPU's GEMM step against the peak of its multiplying instructions.
 *
 *   bench_gemm [THREADS] [PRECISION...] [SHAPE...]
 *
 * A shape is MxNxK, or SIDExOUTPUTSxCHANNELSxKERNELxSTRIDE for a padded convolution of one square image. A time is the
 * best of several runs, and includes converting the f32 activations. With no shape it times two large GEMMs, and fails
 * if either is short of the target. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "gemm/cpu/device.h"

enum { ROUNDS = 8, ROUND_NS = 150000000 };
enum { INPUT, OUTPUT, WEIGHTS, SCRATCH, BUFFERS };

static const char *const large_shapes[] = {"2048x2048x2048", "1024x4096x4096"};
static const double target_share = 0.85;

typedef struct {
    hg_device *device;
    hg_queue *queue;
    hg_weights weights;
    hg_packed *packed;
    hg_step step;
    hg_program *program;
    void *buffers[BUFFERS];
    size_t bytes[BUFFERS];
} trial;

static hg_status parse_shape(const char *text, trial *t, hg_error *err) {
    int64_t size[5] = {1, 1, 1, 1, 1}, count = 0;
    char *end;
    for (const char *at = text;; at = end + 1) {
        size[count] = strtoll(at, &end, 10);
        if (size[count] < 1 || size[count] > UINT16_MAX || ++count == HG_COUNT(size) || *end != 'x') break;
    }
    if (*end || (count != 3 && count != 5))
        return hg_fail(err, HG_INVALID, "\"%s\": expected a thread count, a precision or a shape like 128x768x768",
                       text);
    int64_t side = size[0], n = size[1], channels = size[2], kernel = size[3], stride = size[4], taps = kernel * kernel;
    int64_t output = (side - 1) / stride + 1, pad = kernel / 2;
    bool is_windowed = count == 5;
    t->weights = (hg_weights){NULL,
                              NULL,
                              1,
                              n,
                              channels,
                              channels * taps,
                              taps,
                              1,
                              is_windowed,
                              {kernel, kernel},
                              {stride, stride},
                              {1, 1},
                              .type = HG_F32};
    t->step = (hg_step){.kind = HG_STEP_GEMM, .name = text};
    t->step.gemm = (hg_gemm_step){
        .batch = {1, 1},
        .m = is_windowed ? output * output : side,
        .n = n,
        .k = channels * taps,
        .groups = 1,
        .alpha = 1,
        .is_windowed = is_windowed,
        .window = {1, {side, side}, {output, output}, {kernel, kernel}, {stride, stride}, {1, 1}, {pad, pad}},
    };
    t->bytes[INPUT] = (is_windowed ? side * side : side) * channels * sizeof(float);
    t->bytes[OUTPUT] = t->step.gemm.m * n * sizeof(float);
    t->bytes[WEIGHTS] = n * channels * taps * sizeof(float);
    return HG_OK;
}

static hg_status set_up(trial *t, hg_precision precision, hg_error *err) {
    const hg_device_ops *ops = t->device->ops;
    unsigned short seed[3] = {1, 2, 3};
    for (int i = INPUT; i <= WEIGHTS; i++) {
        HG_TRY(ops->allocate(t->device, t->bytes[i], &t->buffers[i], err));
        for (size_t j = 0; j < t->bytes[i] / sizeof(float); j++) ((float *)t->buffers[i])[j] = erand48(seed) - 0.5;
    }
    t->weights.data = t->buffers[WEIGHTS];
    HG_TRY(ops->pack(t->device, &t->weights, precision, &t->packed, err));
    t->step.gemm.packed = t->packed;
    t->step.precision = t->packed->precision;
    t->step.in[HG_GEMM_A] = (hg_operand){t->buffers[INPUT], HG_F32, {0, 0, t->weights.channels, 1}};
    t->step.out = (hg_operand){t->buffers[OUTPUT], HG_F32, {0, 0, t->step.gemm.n, 1}};
    t->bytes[SCRATCH] = ops->scratch_bytes(t->device, &t->step);
    if (t->bytes[SCRATCH]) HG_TRY(ops->allocate(t->device, t->bytes[SCRATCH], &t->buffers[SCRATCH], err));
    t->step.scratch = t->buffers[SCRATCH];
    HG_TRY(ops->queue_create(t->device, &t->queue, err));
    return ops->compile(t->queue, &t->step, 1, &t->program, err);
}

static void tear_down(trial *t) {
    const hg_device_ops *ops = t->device->ops;
    ops->program_destroy(t->program);
    ops->queue_destroy(t->queue);
    ops->release_packed(t->device, t->packed);
    for (int i = 0; i < BUFFERS; i++) ops->release(t->device, t->buffers[i], t->bytes[i]);
}

static hg_status time_trial(trial *t, double *share, hg_error *err) {
    double peak = 0, best_ns = INFINITY;
    /* In turn, because a shared machine's speed drifts. */
    for (int round = 0; round < ROUNDS; round++) {
        double round_peak;
        HG_TRY(t->device->ops->measure_peak(t->device, t->step.precision, &round_peak, err));
        peak = fmax(peak, round_peak);
        for (uint64_t step_ns, end_ns = hg_now_ns() + ROUND_NS; hg_now_ns() < end_ns;) {
            HG_TRY(t->device->ops->profile(t->program, &step_ns, err));
            best_ns = fmin(best_ns, (double)step_ns);
        }
    }
    double rate = 2e9 * (double)t->step.gemm.m * (double)t->step.gemm.n * (double)t->step.gemm.k / best_ns;
    *share = rate / peak;
    printf("%-22s %-5s %10.1f us %8.1f of %6.1f Gop/s %5.1f%%\n", t->step.name, hg_precision_name(t->step.precision),
           best_ns / 1e3, rate / 1e9, peak / 1e9, 100 * *share);
    return HG_OK;
}

static hg_status time_shape(hg_device *device, const char *shape, unsigned precisions, double *worst, hg_error *err) {
    for (hg_precision precision = 0; precision < HG_PRECISION_COUNT; precision++) {
        if (!(precisions >> precision & 1)) continue;
        trial t = {.device = device};
        double share = 0;
        hg_status status = parse_shape(shape, &t, err);
        if (status == HG_OK) status = set_up(&t, precision, err);
        if (status == HG_OK) status = time_trial(&t, &share, err);
        tear_down(&t);
        HG_TRY(status);
        *worst = fmin(*worst, share);
    }
    return HG_OK;
}

int main(int argc, char **argv) {
    hg_cpu_options options = {0};
    unsigned precisions = 0;
    int at = 1;
    char *end;
    if (at < argc && strtol(argv[at], &end, 10) > 0 && !*end) options.threads = (int)strtol(argv[at++], NULL, 10);
    for (hg_precision each; at < argc && hg_precision_parse(argv[at], &each); at++) precisions |= 1u << each;

    hg_error err;
    hg_device *device;
    double worst = INFINITY;
    hg_status status = hg_cpu_open(&options, &device, &err);
    if (status == HG_OK) {
        puts(device->description);
        if (!precisions) precisions = device->precisions;
        for (size_t i = 0; at == argc && i < HG_COUNT(large_shapes) && status == HG_OK; i++)
            status = time_shape(device, large_shapes[i], precisions, &worst, &err);
        for (int i = at; i < argc && status == HG_OK; i++)
            status = time_shape(device, argv[i], precisions, &worst, &err);
        device->ops->destroy(device);
    }
    if (status == HG_OK && at == argc && worst < target_share)
        status = hg_fail(&err, HG_DEVICE, "a precision is short of %.0f%% of its peak", 100 * target_share);
    if (status != HG_OK) fprintf(stderr, "bench_gemm: %s\n", err.text);
    return status != HG_OK;
}
