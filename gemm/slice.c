#include "gemm/slice.h"

bool hg_step_is_f32_layer(const hg_step *step) {
    if (step->kind != HG_STEP_GEMM || !step->gemm.packed || step->gemm.is_gated) return false;
    const hg_operand *residual = &step->in[HG_GEMM_RESIDUAL];
    return step->in[HG_GEMM_A].type == HG_F32 && step->out.type == HG_F32 &&
           (!residual->data || residual->type == HG_F32);
}

static int64_t input_channels(const hg_gemm_step *gemm) {
    return gemm->k / (gemm->window.kernel[0] * gemm->window.kernel[1]) * gemm->groups;
}

hg_matrix_size hg_gemm_input_size(const hg_step *step) {
    const hg_gemm_step *gemm = &step->gemm;
    const hg_window *w = &gemm->window;
    if (!gemm->is_windowed) return (hg_matrix_size){gemm->m, gemm->k, step->in[HG_GEMM_A].strides[2]};
    return (hg_matrix_size){w->images * w->input[0] * w->input[1], input_channels(gemm), input_channels(gemm)};
}

static void advance(hg_operand *operand, int64_t elements) {
    if (operand->data) operand->data = (float *)operand->data + elements;
}

static hg_step cut(const hg_step *step, int64_t first_input_row, int64_t first_row, int64_t rows) {
    hg_step slice = *step;
    slice.gemm.m = rows;
    advance(&slice.in[HG_GEMM_A], first_input_row * hg_gemm_input_size(step).stride);
    advance(&slice.in[HG_GEMM_RESIDUAL], first_row * step->in[HG_GEMM_RESIDUAL].strides[2]);
    advance(&slice.out, first_row * step->out.strides[2]);
    return slice;
}

hg_step hg_slice_of_units(const hg_step *step, int64_t first, int64_t count) {
    const int64_t units = hg_slice_units(step), unit_rows = step->gemm.m / units;
    hg_step slice = cut(step, first * (hg_gemm_input_size(step).rows / units), first * unit_rows, count * unit_rows);
    if (step->gemm.is_windowed) slice.gemm.window.images = count;
    return slice;
}

static int cut_axis(const hg_window *w) { return w->input[0] == 1 && w->output[0] == 1; }

static int64_t reach(const hg_window *w, int axis) { return (w->kernel[axis] - 1) * w->dilation[axis] + 1; }

int64_t hg_slice_lines(const hg_step *step) {
    if (!step->gemm.is_windowed) return 1;
    const hg_window *w = &step->gemm.window;
    const int axis = cut_axis(w);
    const int64_t last_start = (w->output[axis] - 1) * w->stride[axis] - w->pad_before[axis];
    return w->pad_before[axis] < reach(w, axis) && last_start < w->input[axis] ? w->output[axis] : 1;
}

hg_step hg_slice_of_lines(const hg_step *step, int64_t first, int64_t count) {
    if (count == hg_slice_lines(step)) return *step;
    const hg_window *w = &step->gemm.window;
    const int axis = cut_axis(w);
    const int64_t start = first * w->stride[axis] - w->pad_before[axis], top = hg_max(start, 0);
    const int64_t end = hg_min(start + (count - 1) * w->stride[axis] + reach(w, axis), w->input[axis]);
    const int64_t line_inputs = axis ? 1 : w->input[1], line_outputs = axis ? 1 : w->output[1];
    hg_step slice = cut(step, top * line_inputs, first * line_outputs, count * line_outputs);
    slice.gemm.window.input[axis] = end - top;
    slice.gemm.window.output[axis] = count;
    slice.gemm.window.pad_before[axis] = top - start;
    return slice;
}

hg_step hg_gemm_step_for(const hg_weights *weights, const hg_packed *packed, int64_t rows, const hg_window *window) {
    const int64_t n = weights->groups * weights->outputs,
                  k = weights->channels * weights->kernel[0] * weights->kernel[1];
    hg_step step = {HG_STEP_GEMM,
                    packed->precision,
                    "layer",
                    .in[HG_GEMM_A] = {NULL, HG_F32, {0, 0, weights->groups * weights->channels, 1}},
                    .out = {NULL, HG_F32, {0, 0, n, 1}},
                    .gemm = {{1, 1}, rows, n, k, weights->groups, packed, 1, .is_windowed = weights->is_windowed}};
    if (!weights->is_windowed) return step;
    hg_window *w = &step.gemm.window;
    *w = *window;
    for (int axis = 0; axis < 2; axis++) {
        w->kernel[axis] = weights->kernel[axis];
        w->stride[axis] = weights->stride[axis];
        w->dilation[axis] = weights->dilation[axis];
    }
    step.gemm.m = w->images * w->output[0] * w->output[1];
    return step;
}
