#include "tests/gemm/cpu/gemm/trial.h"

#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gemm/device.h"
#include "gemm/reference.h"
#include "tests/check.h"

static const float untouched = -12345;

static int64_t usable_bytes(int64_t count) { return hg_round_up(count * (int64_t)sizeof(float), getpagesize()); }

floats floats_create(int64_t count) {
    int64_t bytes = usable_bytes(count);
    char *mapped = mmap(NULL, bytes + 2 * getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(mapped != MAP_FAILED);
    if (bytes) assert_int_equal(mprotect(mapped + getpagesize(), bytes, PROT_READ | PROT_WRITE), 0);
    return (floats){(float *)(mapped + getpagesize() + bytes) - count, count};
}

void floats_destroy(floats buffer) {
    int64_t bytes = usable_bytes(buffer.count);
    munmap((char *)(buffer.data + buffer.count) - bytes - getpagesize(), bytes + 2 * getpagesize());
}

void floats_fill(floats buffer, float low, float high, unsigned short seed[3]) {
    for (int64_t i = 0; i < buffer.count; i++) buffer.data[i] = low + (high - low) * erand48(seed);
}

void floats_fill_whole(floats buffer, int low, int high, unsigned short seed[3]) {
    for (int64_t i = 0; i < buffer.count; i++) buffer.data[i] = low + nrand48(seed) % (high - low + 1);
}

static void describe_weights(trial *t) {
    const trial_shape *s = &t->shape;
    const hg_window *w = &s->window;
    int64_t taps = w->kernel[0] * w->kernel[1], columns = s->groups * s->outputs;
    t->weight_values = floats_create(columns * s->channels * taps);
    t->bias = floats_create(columns);
    t->weights = (hg_weights){
        .data = t->weight_values.data,
        .bias = s->has_bias ? t->bias.data : NULL,
        .groups = s->groups,
        .outputs = s->outputs,
        .channels = s->channels,
        .output_stride = s->columns_are_dense ? 1 : s->channels * taps,
        .channel_stride = s->columns_are_dense ? columns : taps,
        .tap_stride = s->columns_are_dense ? columns * s->channels : 1,
        .is_windowed = !s->rows,
        .kernel = {w->kernel[0], w->kernel[1]},
        .stride = {w->stride[0], w->stride[1]},
        .dilation = {w->dilation[0], w->dilation[1]},
    };
}

void trial_init(trial *t, trial_shape shape) {
    hg_window *w = &shape.window;
    if (shape.rows) *w = (hg_window){.images = shape.rows, .input = {1, 1}, .kernel = {1, 1}};
    shape.groups = hg_max(shape.groups, 1);
    for (int axis = 0; axis < 2; axis++) {
        w->stride[axis] = hg_max(w->stride[axis], 1);
        w->dilation[axis] = hg_max(w->dilation[axis], 1);
        int64_t room = w->input[axis] + 2 * w->pad_before[axis] - (w->kernel[axis] - 1) * w->dilation[axis] - 1;
        w->output[axis] = hg_max(room, 0) / w->stride[axis] + 1;
    }
    int64_t m = w->images * w->output[0] * w->output[1], n = shape.groups * shape.outputs;
    int64_t input_gap = shape.rows ? shape.row_gap : 0, out_stride = n + shape.row_gap;
    *t = (trial){.shape = shape,
                 .pixel_stride = shape.groups * shape.channels + input_gap,
                 .pixels = w->images * w->input[0] * w->input[1]};
    describe_weights(t);
    t->input = floats_create(t->pixels * t->pixel_stride - input_gap);
    t->out = floats_create(m * out_stride - shape.row_gap);
    t->expected = floats_create(t->out.count);
    t->residual = floats_create(t->out.count);
    t->step = (hg_step){.kind = HG_STEP_GEMM, .name = "trial", .out = {t->out.data, HG_F32, {0, 0, out_stride, 1}}};
    t->step.in[HG_GEMM_A] = (hg_operand){t->input.data, HG_F32, {0, 0, t->pixel_stride, 1}};
    if (shape.has_residual)
        t->step.in[HG_GEMM_RESIDUAL] = (hg_operand){t->residual.data, HG_F32, {0, 0, out_stride, 1}};
    t->step.gemm = (hg_gemm_step){.batch = {1, 1},
                                  .m = m,
                                  .n = n,
                                  .k = shape.channels * w->kernel[0] * w->kernel[1],
                                  .groups = shape.groups,
                                  .alpha = 1,
                                  .activation = shape.activation,
                                  .is_windowed = !shape.rows,
                                  .window = *w};
}

void trial_fini(trial *t) {
    const floats buffers[] = {t->input, t->weight_values, t->bias, t->residual, t->out, t->expected};
    for (size_t i = 0; i < HG_COUNT(buffers); i++) floats_destroy(buffers[i]);
}

float *trial_weight(const trial *t, int64_t column, int64_t channel, int64_t tap) {
    const hg_weights *w = &t->weights;
    return t->weight_values.data + column * w->output_stride + channel * w->channel_stride + tap * w->tap_stride;
}

hg_status try_gemm_step(const hg_cpu_executor *executor, const hg_cpu *cpu, hg_step step, hg_error *err) {
    hg_arena arena = {0};
    void *state = NULL;
    assert_true(executor->supports(cpu, &step));
    int64_t scratch_bytes = hg_round_up(executor->scratch_bytes(cpu, &step), HG_DEVICE_ALIGNMENT);
    floats scratch = floats_create(scratch_bytes / (int64_t)sizeof(float));
    step.scratch = memset(scratch.data, 0xff, scratch_bytes);
    expect_ok(executor->prepare(cpu, &step, &arena, &state, err), err);
    const hg_status status = executor->run(cpu, &step, state, err);
    hg_arena_fini(&arena);
    floats_destroy(scratch);
    return status;
}

void run_gemm_step(const hg_cpu *cpu, hg_step step) {
    hg_error err;
    expect_ok(try_gemm_step(&hg_cpu_gemm, cpu, step, &err), &err);
}

void trial_run(trial *t, const hg_cpu *cpu, const hg_kernel *kernel) {
    hg_error err;
    hg_packed *packed;
    expect_ok(hg_layer_pack(cpu, kernel, &t->weights, NULL, &packed, &err), &err);
    hg_step step = t->step;
    step.gemm.packed = packed;
    step.precision = packed->precision;
    for (int64_t i = 0; i < t->out.count; i++) t->out.data[i] = untouched;
    if (t->shape.overwrites_residual) {
        for (int64_t at = 0; at < t->out.count; at += step.out.strides[2])
            memcpy(t->out.data + at, t->residual.data + at, step.gemm.n * sizeof(float));
        step.in[HG_GEMM_RESIDUAL] = step.out;
    }
    run_gemm_step(cpu, step);
    hg_layer_release(packed, NULL);
}

double trial_error(trial *t) {
    hg_error err;
    hg_step step = t->step;
    step.out.data = t->expected.data;
    expect_ok(hg_reference_run(&step, &t->weights, &err), &err);
    double distance = 0, size = 0;
    for (int64_t i = 0; i < t->out.count; i++) {
        if (i % step.out.strides[2] >= step.gemm.n) {
            assert_true(t->out.data[i] == untouched);
            continue;
        }
        distance += pow((double)t->out.data[i] - t->expected.data[i], 2);
        size += pow(t->expected.data[i], 2);
    }
    return distance == 0 ? 0 : sqrt(distance / size);
}
