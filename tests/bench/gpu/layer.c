#include "tests/bench/gpu/layer.h"

#include <stdlib.h>

#include "base/half.h"
#include "gemm/reference.h"
#include "tests/support/module.h"

/* A prime, so that the pattern's repeats never line up with rows. */
enum { PATTERN_ITEMS = 1000003 };

static void *take(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory) test_require(HG_NO_MEMORY, &(hg_error){"out of memory"});
    return memory;
}

static float draw(uint32_t *state) {
    *state = *state * 1664525u + 1013904223u;
    return (float)(int32_t)*state * 0x1p-31f;
}

void *bench_fill(hg_queue *queue, hg_type type, size_t bytes) {
    const size_t pattern_bytes = PATTERN_ITEMS * hg_type_bytes(type);
    void *pattern = take(pattern_bytes), *memory;
    uint32_t state = 1;
    for (size_t i = 0; i < PATTERN_ITEMS; i++) {
        const float x = draw(&state);
        if (type == HG_F32) ((float *)pattern)[i] = x;
        if (type == HG_F16) ((uint16_t *)pattern)[i] = hg_f16_narrow(x);
        if (type == HG_BF16) ((uint16_t *)pattern)[i] = hg_bf16_narrow(x);
        if (type == HG_I8) ((int8_t *)pattern)[i] = (int8_t)(x * 127);
        if (type == HG_U8) ((uint8_t *)pattern)[i] = (x < 0 ? 0x80 : 0) | (hg_f16_narrow(fabsf(x) * 1.75f) >> 7);
    }
    const hg_device_ops *ops = queue->device->ops;
    hg_error err;
    test_require(ops->allocate(queue->device, bytes, &memory, &err), &err);
    for (size_t at = 0; at < bytes; at += pattern_bytes)
        test_require(ops->upload(queue, (char *)memory + at, pattern, hg_min(pattern_bytes, bytes - at), &err), &err);
    test_require(ops->wait(queue, &(uint64_t){0}, &err), &err);
    free(pattern);
    return memory;
}

static hg_weights draw_weights(const bench_shape *shape) {
    const int64_t kernel = shape->side ? shape->kernel : 1, stride = shape->side ? shape->stride : 1;
    const int64_t depth = kernel * kernel * shape->channels, count = shape->outputs * (depth + 1);
    float *data = take(count * sizeof *data);
    const float size = 1 / sqrtf((float)depth);
    uint32_t state = 2;
    for (int64_t i = 0; i < count; i++) data[i] = draw(&state) * size;
    return (hg_weights){.data = data,
                        .bias = data + shape->outputs * depth,
                        .groups = 1,
                        .outputs = shape->outputs,
                        .channels = shape->channels,
                        .output_stride = depth,
                        .channel_stride = 1,
                        .tap_stride = shape->channels,
                        .is_windowed = shape->side > 0,
                        .kernel = {kernel, kernel},
                        .stride = {stride, stride},
                        .dilation = {1, 1}};
}

static hg_gemm_step describe(const bench_shape *shape, const hg_weights *weights) {
    hg_gemm_step gemm = {.batch = {1, 1}, .m = shape->images, .n = shape->outputs, .k = weights->output_stride};
    gemm.groups = 1;
    gemm.alpha = 1;
    gemm.activation = shape->activation;
    gemm.is_windowed = weights->is_windowed;
    if (!gemm.is_windowed) return gemm;
    const int64_t side = shape->side, kernel = shape->kernel, stride = shape->stride, pad = kernel % 2 * (kernel / 2);
    const int64_t out = (side + 2 * pad - kernel) / stride + 1;
    gemm.window =
        (hg_window){shape->images, {side, side}, {out, out}, {kernel, kernel}, {stride, stride}, {1, 1}, {pad, pad}};
    gemm.m *= out * out;
    return gemm;
}

/* The pixels of an image, or one for a plain GEMM's row. */
static int64_t pixels_of(const hg_gemm_step *gemm, const int64_t size[2]) {
    return gemm->is_windowed ? size[0] * size[1] : 1;
}

static hg_type activation_type(hg_precision precision) {
    if (precision == HG_PRECISION_F32 || precision == HG_PRECISION_TF32) return HG_F32;
    return precision == HG_PRECISION_F16 ? HG_F16 : HG_BF16;
}

void bench_layer_init(bench_layer *layer, hg_queue *queue, const bench_shape *shape, hg_precision precision) {
    hg_device *device = queue->device;
    hg_error err;
    *layer = (bench_layer){.queue = queue, .weights = draw_weights(shape)};
    test_require(device->ops->pack(device, &layer->weights, precision, &layer->packed, &err), &err);
    hg_step step = {.kind = HG_STEP_GEMM, .precision = layer->packed->precision, .name = shape->name};
    step.gemm = describe(shape, &layer->weights);
    step.gemm.packed = layer->packed;

    const hg_type type = activation_type(precision);
    const int64_t pixels = shape->images * pixels_of(&step.gemm, step.gemm.window.input);
    layer->in_bytes = pixels * shape->channels * hg_type_bytes(type);
    layer->out_bytes = step.gemm.m * step.gemm.n * hg_type_bytes(type);
    step.in[HG_GEMM_A] = (hg_operand){bench_fill(queue, type, layer->in_bytes), type, {0, 0, shape->channels, 1}};
    step.out = step.in[HG_GEMM_RESIDUAL] = (hg_operand){NULL, type, {0, 0, shape->outputs, 1}};
    test_require(device->ops->allocate(device, layer->out_bytes, &step.out.data, &err), &err);
    if (shape->has_residual) step.in[HG_GEMM_RESIDUAL].data = bench_fill(queue, type, layer->out_bytes);
    layer->scratch_bytes = device->ops->scratch_bytes(device, &step) + 1;
    test_require(device->ops->allocate(device, layer->scratch_bytes, &step.scratch, &err), &err);
    for (int i = 0; i < BENCH_REPEATS; i++) layer->steps[i] = step;
    test_require(device->ops->compile(queue, layer->steps, BENCH_REPEATS, &layer->program, &err), &err);
}

void bench_layer_fini(bench_layer *layer) {
    hg_device *device = layer->queue->device;
    const hg_step *step = layer->steps;
    device->ops->program_destroy(layer->program);
    device->ops->release(device, step->scratch, layer->scratch_bytes);
    device->ops->release(device, step->in[HG_GEMM_A].data, layer->in_bytes);
    device->ops->release(device, step->out.data, layer->out_bytes);
    if (step->in[HG_GEMM_RESIDUAL].data)
        device->ops->release(device, step->in[HG_GEMM_RESIDUAL].data, layer->out_bytes);
    device->ops->release_packed(device, layer->packed);
    free((void *)layer->weights.data);
}

double bench_layer_operations(const bench_layer *layer) {
    const hg_gemm_step *gemm = &layer->steps->gemm;
    return 2.0 * (double)gemm->m * (double)gemm->n * (double)gemm->k;
}

double bench_layer_ns(bench_layer *layer) {
    const hg_device_ops *ops = layer->queue->device->ops;
    hg_error err;
    uint64_t busy_ns = 0;
    test_require(ops->submit(layer->program, 0, BENCH_REPEATS, &err), &err);
    test_require(ops->wait(layer->queue, &busy_ns, &err), &err);
    return (double)busy_ns / BENCH_REPEATS;
}

/* The host's copy of the last `rows` rows of an operand. */
static void *fetch_tail(const bench_layer *layer, const hg_operand *operand, size_t all_bytes, int64_t rows) {
    if (!operand->data) return NULL;
    const hg_device_ops *ops = layer->queue->device->ops;
    const size_t bytes = rows * operand->strides[2] * hg_type_bytes(operand->type);
    void *copy = take(bytes);
    hg_error err;
    test_require(ops->download(layer->queue, copy, (char *)operand->data + all_bytes - bytes, bytes, &err), &err);
    test_require(ops->wait(layer->queue, &(uint64_t){0}, &err), &err);
    return copy;
}

static double widen(const void *data, hg_type type, int64_t at) {
    if (type == HG_F32) return ((const float *)data)[at];
    return (type == HG_F16 ? hg_f16_widen : hg_bf16_widen)(((const uint16_t *)data)[at]);
}

double bench_layer_error(const bench_layer *layer) {
    hg_step step = layer->steps[0];
    hg_gemm_step *gemm = &step.gemm;
    const int64_t out_rows = pixels_of(gemm, gemm->window.output);
    hg_operand *a = &step.in[HG_GEMM_A], *residual = &step.in[HG_GEMM_RESIDUAL];
    a->data = fetch_tail(layer, a, layer->in_bytes, pixels_of(gemm, gemm->window.input));
    residual->data = fetch_tail(layer, residual, layer->out_bytes, out_rows);
    void *found = fetch_tail(layer, &step.out, layer->out_bytes, out_rows);
    gemm->m = gemm->is_windowed ? gemm->window.output[1] : 1;
    float *wanted = take(gemm->m * gemm->n * sizeof *wanted);
    step.out.data = wanted;
    step.out.type = HG_F32;
    hg_error err;
    test_require(hg_reference_run(&step, &layer->weights, &err), &err);
    double distance = 0, size = 0;
    for (int64_t i = 0; i < gemm->m * gemm->n; i++) {
        distance = hypot(distance, widen(found, a->type, i) - wanted[i]);
        size = hypot(size, wanted[i]);
    }
    free(wanted);
    free(found);
    free(residual->data);
    free(a->data);
    return distance / size;
}
