#include "policy/cost/probes.h"

#include <math.h>

enum { ROW_LENGTH = 256, SWEEP_LENGTH = 1024, FEWEST_LONG_KEYS = 192, MOST_KEYS = 2048 };
enum { FEWEST_QUERIES = 8 }; /* the CPU leaves a very few to f32, which would hide its narrow attention */

static char present;

typedef struct {
    hg_work_kind kind;
    int shape, size;
    hg_probe_reach reach;
} request;

static hg_operand reals(int64_t a, int64_t b, int64_t c, int64_t d) {
    return (hg_operand){&present, HG_F32, {a, b, c, d}};
}
static hg_operand integers(void) { return (hg_operand){&present, HG_I32, {1}}; }
static int64_t multiple_of(double value, int64_t unit) { return hg_max(llround(value / (double)unit), 1) * unit; }

/* From `least` to `most` in even ratios. Each shape's sizes are shifted a little, so that few are alike. */
static int64_t size_between(const request *r, double least, double most) {
    const double shift = r->size == 0 ? 0 : 0.45 * fmod(0.618 * r->shape, 1);
    return llround(least * pow(fmax(most / least, 1), (r->size - shift) / (HG_PROBE_SIZES - 1)));
}

static double weights_of(const request *r) { return r->reach.weights * pow(1.0 / 3, r->shape); }

static hg_function activation_of(const request *r) {
    return r->size > 0 && (r->shape + r->size) % 4 == 0 ? HG_FN_GELU : HG_FN_IDENTITY;
}

hg_probe hg_probe_dense(int64_t rows, int64_t outputs, int64_t channels) {
    const hg_step step = {HG_STEP_GEMM, .in[HG_GEMM_A] = reals(0, 0, channels, 1), .out = reals(0, 0, outputs, 1),
                          .gemm = {{1, 1}, rows, outputs, channels, .groups = 1, .alpha = 1}};
    return (hg_probe){step, .input_elements = rows * channels, .most_elements = rows * hg_max(outputs, channels)};
}

static int64_t rows_for(const request *r, double least, int64_t weights, int64_t row_elements) {
    return size_between(r, least,
                        fmin(r->reach.operations / 2 / (double)weights, r->reach.elements / (double)row_elements));
}

static void add_epilogue(const request *r, hg_step *step) {
    step->gemm.activation = activation_of(r);
    if (r->shape % 3 == 1) step->in[HG_GEMM_RESIDUAL] = step->out;
}

static int64_t channels_of(const request *r) {
    static const double aspects[] = {0.25, 4, 1};
    return multiple_of(sqrt(weights_of(r) * aspects[r->shape % 3]), 64);
}

static hg_probe dense(const request *r) {
    const int64_t channels = channels_of(r), outputs = multiple_of(weights_of(r) / (double)channels, 32);
    hg_probe probe = hg_probe_dense(rows_for(r, 1, channels * outputs, hg_max(channels, outputs)), outputs, channels);
    probe.setting.has_half_weights = r->kind == HG_WORK_DENSE_HALVES;
    add_epilogue(r, &probe.step);
    return probe;
}

static hg_probe product(const request *r) {
    const int64_t batch = 1 + r->shape % 3 * 3, channels = multiple_of(sqrt(weights_of(r) / 16 / (double)batch), 16);
    const int64_t outputs = channels * (1 + r->shape % 2), weights = batch * channels * outputs;
    const int64_t rows = rows_for(r, 1, weights, batch * outputs);
    hg_probe probe = hg_probe_dense(rows, outputs, channels);
    hg_step *step = &probe.step;
    step->gemm.batch[1] = batch;
    step->in[HG_GEMM_A].strides[1] = rows * channels;
    step->in[HG_GEMM_B] =
        r->shape % 2 ? reals(0, channels * outputs, 1, channels) : reals(0, channels * outputs, outputs, 1);
    step->out.strides[1] = rows * outputs;
    probe.input_elements *= batch;
    probe.most_elements = hg_max(batch * probe.most_elements, weights);
    return probe;
}

typedef struct {
    int64_t channels, outputs, kernel[2], stride;
} filter;

static filter filter_of(const request *r) {
    static const filter stems[HG_PROBE_SHAPES] = {{3, 96, {8, 8}, 8}, {3, 64, {7, 7}, 2}, {3, 256, {16, 16}, 16},
                                                  {3, 32, {5, 5}, 2}, {4, 64, {5, 5}, 1}, {3, 16, {7, 7}, 1}};
    const int64_t square = multiple_of(sqrt(weights_of(r) / 9), 16), line = multiple_of(sqrt(weights_of(r) / 3), 16);
    const int64_t deep = hg_max(channels_of(r), 128);
    switch (r->kind) {
    case HG_WORK_POINTWISE: return (filter){deep, multiple_of(weights_of(r) / (double)deep, 32), {1, 1}, 1};
    case HG_WORK_SHALLOW_CONV: return (filter){48 >> r->shape / 3, 256 >> r->shape % 3, {1, 1}, 1};
    case HG_WORK_STEM_CONV: return stems[r->shape];
    case HG_WORK_SQUARE_CONV: return (filter){hg_min(square, 240), hg_min(square, 240), {3, 3}, 1};
    case HG_WORK_SIGNAL_CONV: return (filter){hg_max(line, 32), hg_max(line, 64), {1, 3}, 1 + r->shape % 2};
    default: return (filter){square, square, {3, 3}, square > 512 && r->shape % 2 == 0 ? 1 : 2};
    }
}

static hg_window window_of(const filter *f, int64_t pixels) {
    const bool is_signal = f->kernel[0] < f->kernel[1];
    const int64_t side = llround(sqrt((double)pixels));
    hg_window w = {1, .output = {is_signal ? 1 : side, is_signal ? pixels : side}, .dilation = {1, 1}};
    for (int axis = 0; axis < 2; axis++) {
        w.kernel[axis] = f->kernel[axis];
        w.stride[axis] = f->kernel[axis] > 1 ? f->stride : 1;
        w.pad_before[axis] = (w.kernel[axis] - w.stride[axis] + 1) / 2;
        w.input[axis] = w.output[axis] * w.stride[axis];
    }
    return w;
}

static hg_probe over_window(hg_step step, const hg_window *w, const filter *f) {
    const int64_t inputs = w->input[0] * w->input[1] * f->channels, outputs = w->output[0] * w->output[1] * f->outputs;
    return (hg_probe){step, .input_elements = inputs,
                      .most_elements = hg_max(hg_max(inputs, outputs), f->kernel[0] * f->kernel[1] * f->channels)};
}

static hg_probe convolution(const request *r) {
    const filter f = filter_of(r);
    const int64_t depth = f.channels * f.kernel[0] * f.kernel[1];
    const hg_window w =
        window_of(&f, rows_for(r, 9, depth * f.outputs, hg_max(f.channels * f.stride * f.stride, f.outputs)));
    hg_step step = hg_probe_dense(w.output[0] * w.output[1], f.outputs, depth).step;
    step.in[HG_GEMM_A].strides[2] = f.channels;
    step.gemm.is_windowed = true;
    step.gemm.window = w;
    add_epilogue(r, &step);
    return over_window(step, &w, &f);
}

static hg_probe channel_window(const request *r) {
    const int64_t channels = 32 << r->shape % 4, side = r->shape % 3 == 2 ? 5 : 3;
    const filter f = {channels, channels, {side, side}, 1 + r->shape % 2};
    const hg_window w = window_of(&f, size_between(r, 4, r->reach.elements / (double)(channels * f.stride * f.stride)));
    hg_step step = {HG_STEP_POOL, .in[0] = reals(1, 0, 0, 0), .out = reals(1, 0, 0, 0),
                    .pool = {w, .channels = channels}};
    if (r->kind == HG_WORK_DEPTHWISE)
        step = (hg_step){HG_STEP_DEPTHWISE, .in = {step.out, step.out, step.out}, .out = step.out,
                         .depthwise = {w, .channels = channels}};
    return over_window(step, &w, &f);
}

typedef struct {
    int64_t heads, key_heads, depth;
} head_shape;

/* A slow device gets fewer heads. */
static head_shape heads_of(const request *r) {
    static const head_shape shapes[HG_PROBE_SHAPES] = {{8, 8, 64},  {8, 2, 64}, {8, 8, 32},
                                                       {4, 2, 128}, {4, 4, 64}, {12, 4, 64}};
    const head_shape shape = shapes[r->shape];
    return r->reach.elements < 1 << 16 ? (head_shape){1, 1, shape.depth} : shape;
}

static hg_probe attention(const request *r) {
    const head_shape h = heads_of(r);
    const int64_t width = h.heads * h.depth;
    const double scores = r->reach.operations / 4 / (double)width;
    const bool is_long = r->kind == HG_WORK_LONG_ATTENTION;
    const double most_keys = fmin(r->reach.elements / (double)width, MOST_KEYS);
    const int64_t keys = is_long ? size_between(r, FEWEST_LONG_KEYS, most_keys)
                                 : size_between(r, 2 * FEWEST_QUERIES, fmin(sqrt(scores), FEWEST_LONG_KEYS - 1));
    /* Long attention is mostly among many queries, so it is given the time for those. */
    const int64_t queries =
        hg_min(multiple_of((is_long ? 2 : 1) * scores / (double)keys, FEWEST_QUERIES), keys >> r->shape % 2);
    const hg_operand rows = reals(0, h.depth, width, 1);
    hg_step step = {HG_STEP_ATTENTION, .in = {rows, rows, rows}, .out = rows,
                    .attention = {1, h.heads, h.heads, queries, keys, h.depth, h.depth, .scale = 0.125f}};
    if (r->shape % 3 == 2) step.in[HG_ATTENTION_MASK] = reals(0, 0, 0, 1);
    return (hg_probe){step, .input_elements = queries * width, .most_elements = keys * width};
}

/* The two smaller sizes decode a token, after a long and a short past. The others are prompts. */
static hg_probe cached_attention(const request *r) {
    const head_shape h = heads_of(r);
    const int64_t width = h.heads * h.depth;
    const int64_t positions = multiple_of(fmin(r->reach.elements / (double)width, MOST_KEYS), HG_PAGE_TOKENS);
    const double most_rows = fmin(sqrt(r->reach.operations / 2 / (double)width), (double)positions);
    const int64_t rows = r->size < 2 ? 1 : size_between(r, 2, most_rows);
    const int64_t past = r->size < 2 ? (positions - 1) / (1 + r->shape % 3) / (r->size ? 7 : 1) : 0;
    const hg_operand heads = reals(width, h.depth, 0, 0);
    hg_step step = {HG_STEP_SELF_ATTENTION,
                    .in = {heads, heads, heads, integers(), [HG_SELF_PAGES] = integers(),
                           [HG_SELF_CACHE] = reals(hg_page_elements(h.key_heads, h.depth), 0, 0, 0)},
                    .out = heads, .self = {rows, h.heads, h.key_heads, h.depth, positions, .scale = 0.125f}};
    if (h.key_heads < h.heads) {
        step.self.pairs = h.depth / 2;
        step.in[HG_SELF_TURNS] = reals(1, 0, 0, 0);
    }
    return (hg_probe){step, {.sequence_rows = rows, .past_tokens = past}, rows * width, rows * width};
}

static hg_probe over_all(hg_step step, int64_t elements) {
    return (hg_probe){step, .input_elements = elements, .most_elements = elements};
}

hg_probe hg_probe_copy(int64_t elements) {
    const hg_operand all = reals(1, 0, 0, 0);
    return over_all((hg_step){HG_STEP_MAP, .in = {all}, .out = all, .map = {{1, {elements}}, .domain = HG_F32}},
                    elements);
}

static hg_probe map(const request *r) {
    static const hg_link links[HG_PROBE_SHAPES][2] = {
        {{.function = HG_FN_IDENTITY}},
        {{HG_FN_ADD, .input = 1}},
        {{.function = HG_FN_SILU}, {HG_FN_MUL, .input = 1}},
        {{HG_FN_MUL, .input = -1, .scalar = 2}, {HG_FN_ADD, .input = -1, .scalar = 1}},
        {{.function = HG_FN_GELU}},
        {{HG_FN_ADD, .input = 1}, {.function = HG_FN_RELU}},
    };
    const int64_t rows = size_between(r, 2, r->reach.elements / ROW_LENGTH);
    const hg_operand all = reals(ROW_LENGTH, 1, 0, 0);
    hg_step step = {HG_STEP_MAP, .in = {r->kind == HG_WORK_TRANSPOSE ? reals(1, rows, 0, 0) : all}, .out = all,
                    .map = {{2, {rows, ROW_LENGTH}}, .domain = HG_F32}};
    for (const hg_link *link = links[r->shape]; step.map.link_count < 2 && link->function != HG_FN_IDENTITY; link++) {
        step.map.links[step.map.link_count++] = *link;
        if (link->input == 1) step.in[1] = all;
    }
    return over_all(step, rows * ROW_LENGTH);
}

hg_probe hg_probe_sweep(int64_t elements) {
    const hg_operand all = reals(1, 0, 0, 0);
    const hg_lanes lanes = {elements / SWEEP_LENGTH, SWEEP_LENGTH, 1};
    return over_all((hg_step){HG_STEP_REDUCE, .in = {all}, .out = all, .reduce = {lanes, .reduction = HG_REDUCE_SUM}},
                    elements);
}

static hg_probe over_lanes(const request *r) {
    const int64_t length = 48 << r->shape, count = size_between(r, 1, r->reach.elements / (double)length);
    const hg_lanes lanes = {count, length, 1};
    const hg_operand all = reals(1, 0, 0, 0);
    hg_step step = {HG_STEP_REDUCE, .in = {all}, .out = all, .reduce = {lanes, .reduction = HG_REDUCE_MEAN}};
    if (r->kind == HG_WORK_NORM)
        step = (hg_step){HG_STEP_NORM, .in = {all, all, all}, .out = all, .norm = {lanes, .epsilon = 1e-5f}};
    if (r->kind == HG_WORK_SOFTMAX) step = (hg_step){HG_STEP_SOFTMAX, .in = {all}, .out = all, .softmax.lanes = lanes};
    if (r->kind == HG_WORK_GATHER)
        step = (hg_step){HG_STEP_GATHER, .in = {all, integers()}, .out = all,
                         .gather = {{1, count, length}, .index_count = count}};
    return over_all(step, count * length);
}

hg_probe hg_probe_make(hg_work_kind kind, int shape, int size, hg_probe_reach reach) {
    const request r = {kind, shape, size, reach};
    if (kind <= HG_WORK_DENSE_HALVES) return dense(&r);
    if (kind <= HG_WORK_LAST_PACKED) return convolution(&r);
    switch (kind) {
    case HG_WORK_PRODUCT: return product(&r);
    case HG_WORK_ATTENTION:
    case HG_WORK_LONG_ATTENTION: return attention(&r);
    case HG_WORK_CACHED_ATTENTION: return cached_attention(&r);
    case HG_WORK_DEPTHWISE:
    case HG_WORK_POOL: return channel_window(&r);
    case HG_WORK_MAP:
    case HG_WORK_TRANSPOSE: return map(&r);
    default: return over_lanes(&r);
    }
}

hg_weights hg_probe_weights(const hg_probe *probe) {
    const hg_gemm_step *gemm = &probe->step.gemm;
    hg_weights weights = {.groups = 1,
                          .outputs = gemm->n,
                          .output_stride = gemm->k,
                          .channel_stride = 1,
                          .is_windowed = gemm->is_windowed,
                          .dilation = {1, 1},
                          .type = HG_F32};
    for (int axis = 0; axis < 2; axis++) {
        weights.kernel[axis] = gemm->is_windowed ? gemm->window.kernel[axis] : 1;
        weights.stride[axis] = gemm->is_windowed ? gemm->window.stride[axis] : 1;
    }
    weights.tap_stride = weights.channels = gemm->k / (weights.kernel[0] * weights.kernel[1]);
    return weights;
}
