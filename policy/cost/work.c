#include "policy/cost/work.h"

#include <stdlib.h>

/* The first four are where the CPU changes its method; see docs/precisions.md. From the fifth on, attention spends
 * more time on its products than on fetching and packing. */
enum {
    FEWEST_DEEP_CHANNELS = 8,
    SHALLOW_DEPTH = 64,
    FEWEST_SQUARE_CHANNELS = 16,
    MOST_SQUARE_FILTERS = 256 * 256,
    FEWEST_LONG_KEYS = 192,
    PATCH_SIDE = 4,
    TILE_ROWS = 64,
    FEWEST_BUSY_ROWS = 4,
};

const char *hg_work_kind_name(hg_work_kind kind) {
    static const char *const names[HG_WORK_KIND_COUNT] = {
        [HG_WORK_DENSE] = "dense",
        [HG_WORK_DENSE_HALVES] = "dense_halves",
        [HG_WORK_POINTWISE] = "pointwise",
        [HG_WORK_SHALLOW_CONV] = "shallow_conv",
        [HG_WORK_STEM_CONV] = "stem_conv",
        [HG_WORK_SQUARE_CONV] = "square_conv",
        [HG_WORK_SIGNAL_CONV] = "signal_conv",
        [HG_WORK_CONV] = "conv",
        [HG_WORK_PRODUCT] = "product",
        [HG_WORK_ATTENTION] = "attention",
        [HG_WORK_LONG_ATTENTION] = "long_attention",
        [HG_WORK_CACHED_ATTENTION] = "cached_attention",
        [HG_WORK_DEPTHWISE] = "depthwise",
        [HG_WORK_NORM] = "norm",
        [HG_WORK_SOFTMAX] = "softmax",
        [HG_WORK_MAP] = "map",
        [HG_WORK_TRANSPOSE] = "transpose",
        [HG_WORK_REDUCE] = "reduce",
        [HG_WORK_POOL] = "pool",
        [HG_WORK_GATHER] = "gather",
        [HG_WORK_UPLOAD] = "upload",
        [HG_WORK_DOWNLOAD] = "download",
    };
    return names[kind];
}

const char *hg_amount_name(hg_amount amount) {
    static const char *const names[HG_AMOUNT_COUNT] = {"step",      "input",   "output", "function",
                                                       "operation", "padding", "weight", "fetched"};
    return names[amount];
}

static hg_work start(hg_work_kind kind, double inputs, double outputs) {
    return (hg_work){kind, {[HG_AMOUNT_STEPS] = 1, [HG_AMOUNT_INPUTS] = inputs, [HG_AMOUNT_OUTPUTS] = outputs}};
}

static void set_weights(hg_work *work, double count) {
    work->amounts[HG_AMOUNT_WEIGHTS] = work->amounts[HG_AMOUNT_FETCHED] = count;
}

/* In units of the erf form of GELU, roughly. */
static double function_size(hg_function function) {
    static const double sizes[HG_FN_COUNT] = {
        [HG_FN_GELU] = 1,  [HG_FN_GELU_TANH] = 1, [HG_FN_SILU] = 0.8, [HG_FN_SIGMOID] = 0.8,   [HG_FN_TANH] = 0.8,
        [HG_FN_EXP] = 0.6, [HG_FN_LOG] = 1,       [HG_FN_ERF] = 1,    [HG_FN_SOFTPLUS] = 1.5,  [HG_FN_SIN] = 2,
        [HG_FN_COS] = 2,   [HG_FN_POW] = 2,       [HG_FN_ELU] = 0.8,  [HG_FN_HARD_SWISH] = 0.3};
    return sizes[function];
}

static double input_pixels(const hg_window *w) { return (double)w->images * (double)(w->input[0] * w->input[1]); }
static double output_pixels(const hg_window *w) { return (double)w->images * (double)(w->output[0] * w->output[1]); }
static int64_t taps(const hg_window *w) { return w->kernel[0] * w->kernel[1]; }

static hg_work_kind conv_kind(const hg_gemm_step *gemm) {
    const hg_window *w = &gemm->window;
    const int64_t channels = gemm->k / taps(w);
    if (gemm->k < SHALLOW_DEPTH) return HG_WORK_SHALLOW_CONV;
    if (channels < FEWEST_DEEP_CHANNELS)
        return channels >= 3 && w->kernel[0] > 1 && w->kernel[1] > 1 && gemm->k > SHALLOW_DEPTH ? HG_WORK_STEM_CONV
                                                                                                : HG_WORK_SHALLOW_CONV;
    if (taps(w) == 1) return HG_WORK_POINTWISE;
    if (w->kernel[0] == 1 || w->kernel[1] == 1) return HG_WORK_SIGNAL_CONV;
    bool is_square = gemm->groups == 1 && hg_min(channels, gemm->n) >= FEWEST_SQUARE_CHANNELS &&
                     channels * gemm->n <= MOST_SQUARE_FILTERS;
    for (int axis = 0; axis < 2; axis++)
        is_square &= w->kernel[axis] == 3 && w->stride[axis] == 1 && w->dilation[axis] == 1;
    return is_square ? HG_WORK_SQUARE_CONV : HG_WORK_CONV;
}

static hg_work of_gemm(const hg_step *step, bool has_half_weights) {
    const hg_gemm_step *gemm = &step->gemm;
    const hg_window *w = &gemm->window;
    const double batch = (double)gemm->batch[0] * (double)gemm->batch[1], rows = batch * (double)gemm->m;
    const double weights = (double)gemm->n * (double)gemm->k * (gemm->is_gated ? 2 : 1), outputs = rows * gemm->n;
    double padded_rows = batch * (double)hg_round_up(gemm->m, TILE_ROWS);
    hg_work work = start(has_half_weights ? HG_WORK_DENSE_HALVES : HG_WORK_DENSE, rows * gemm->k, outputs);
    set_weights(&work, batch * weights);
    if (step->in[HG_GEMM_B].data) {
        work.kind = HG_WORK_PRODUCT;
        work.amounts[HG_AMOUNT_FETCHED] = 0;
    } else if (gemm->is_windowed) {
        work.kind = conv_kind(gemm);
        const int64_t channels = gemm->k / taps(w) * gemm->groups;
        work.amounts[HG_AMOUNT_INPUTS] = (taps(w) == 1 ? rows : input_pixels(w)) * (double)channels;
    }
    if (work.kind == HG_WORK_SQUARE_CONV)
        padded_rows =
            (double)w->images * (double)(hg_round_up(w->output[0], PATCH_SIDE) * hg_round_up(w->output[1], PATCH_SIDE));
    work.amounts[HG_AMOUNT_OPERATIONS] = 2 * rows * weights;
    work.amounts[HG_AMOUNT_PADDING] = 2 * (padded_rows - rows) * weights;
    work.amounts[HG_AMOUNT_FUNCTIONS] = outputs * function_size(gemm->activation);
    return work;
}

/* Each moment reads all the weights, which takes about as long as multiplying a few rows by them. */
static hg_work of_recurrence(const hg_recurrence_step *r) {
    const double width = (double)hg_gate_count(r->cell) * (double)r->size, rows = (double)r->length * (double)r->rows;
    hg_work work = start(HG_WORK_DENSE, rows * (double)r->size, rows * width);
    set_weights(&work, width * (double)r->size);
    work.amounts[HG_AMOUNT_OPERATIONS] =
        2 * (double)r->length * (double)hg_max(r->rows, FEWEST_BUSY_ROWS) * width * (double)r->size;
    work.amounts[HG_AMOUNT_FUNCTIONS] = rows * width * function_size(HG_FN_TANH);
    return work;
}

/* As if the rows were spread evenly. */
static hg_work of_experts(const hg_experts_step *e, bool has_half_weights) {
    const int64_t used = hg_min(e->experts, e->m);
    const hg_step batch = {.gemm = {{used, 1}, hg_divide_up(e->m, used), e->n, e->k, .groups = 1}};
    return of_gemm(&batch, has_half_weights);
}

static void add_scores(hg_work *work, double queries, double keys, double depths) {
    work->amounts[HG_AMOUNT_FUNCTIONS] += queries * keys;
    work->amounts[HG_AMOUNT_OPERATIONS] += 2 * queries * keys * depths;
}

static hg_work of_attention(const hg_step *step) {
    const hg_attention_step *a = &step->attention;
    const bool is_long = a->keys >= FEWEST_LONG_KEYS;
    const double queries = (double)(a->batch * a->heads) * (double)a->queries;
    const double depths = (double)(a->depth + a->value_depth);
    hg_work work = start(is_long ? HG_WORK_LONG_ATTENTION : HG_WORK_ATTENTION,
                         (double)(a->batch * a->key_heads) * (double)a->keys * depths, queries * a->value_depth);
    add_scores(&work, queries, (double)a->keys, depths);
    return work;
}

static hg_work of_packed_attention(const hg_step *step, hg_step_setting setting) {
    const hg_self_attention_step *a = &step->self;
    const bool has_cache = step->in[HG_SELF_CACHE].data, is_cross = !step->in[HG_SELF_K].data;
    const double queries = (double)a->rows * (double)a->heads, token_size = 2.0 * (double)(a->key_heads * a->depth);
    hg_work work = start(has_cache ? HG_WORK_CACHED_ATTENTION : HG_WORK_ATTENTION, is_cross ? 0 : a->rows * token_size,
                         a->only_stores ? 0 : queries * a->depth);
    if (a->only_stores) return work;
    const int64_t rows = hg_min(hg_max(setting.sequence_rows, 1), a->rows), window = a->window ? a->window : INT64_MAX;
    const int64_t past = is_cross ? a->max_positions : hg_min(setting.past_tokens, window);
    const int64_t mean_keys = is_cross ? past : has_cache ? hg_min(past + (rows + 1) / 2, window) : rows;
    add_scores(&work, queries, (double)mean_keys, 2.0 * (double)a->depth);
    set_weights(&work, (double)a->rows / (double)rows * (double)past * token_size);
    return work;
}

static hg_work of_map(const hg_step *step) {
    const hg_map_step *map = &step->map;
    const int last = map->shape.rank - 1;
    const double elements = (double)hg_shape_elements(&map->shape);
    hg_work work = start(HG_WORK_MAP, 0, elements);
    for (const hg_operand *in = step->in; in < step->in + HG_STEP_INPUTS && in->data; in++) {
        double distinct = 1;
        for (int axis = 0; axis <= last; axis++) distinct *= in->strides[axis] ? (double)map->shape.dims[axis] : 1;
        work.amounts[HG_AMOUNT_INPUTS] += distinct;
        if (llabs(in->strides[last]) > 1) work.kind = HG_WORK_TRANSPOSE;
    }
    /* Other domains have no vector kernels. */
    for (int i = 0; i < map->link_count; i++)
        work.amounts[HG_AMOUNT_FUNCTIONS] +=
            elements * (function_size(map->links[i].function) + (map->domain == HG_F32 ? 0 : 2));
    work.amounts[HG_AMOUNT_OPERATIONS] = elements * map->link_count;
    return work;
}

static hg_work of_window(hg_work_kind kind, const hg_window *w, int64_t channels) {
    hg_work work = start(kind, input_pixels(w) * channels, output_pixels(w) * channels);
    work.amounts[HG_AMOUNT_OPERATIONS] = 2 * work.amounts[HG_AMOUNT_OUTPUTS] * (double)taps(w);
    return work;
}

/* Its outputs are its lanes, each of which has a sum to finish. */
static hg_work of_lanes(hg_work_kind kind, const hg_lanes *lanes) {
    const double count = (double)lanes->outer * (double)lanes->inner;
    return start(kind, count * (double)lanes->length, count);
}

hg_work hg_work_of_step(const hg_step *step, hg_step_setting setting) {
    switch (step->kind) {
    case HG_STEP_GEMM: return of_gemm(step, setting.has_half_weights);
    case HG_STEP_ATTENTION: return of_attention(step);
    case HG_STEP_SELF_ATTENTION: return of_packed_attention(step, setting);
    case HG_STEP_RECURRENCE: return of_recurrence(&step->recurrence);
    case HG_STEP_EXPERTS: return of_experts(&step->experts, setting.has_half_weights);
    case HG_STEP_MAP: return of_map(step);
    case HG_STEP_DEPTHWISE: return of_window(HG_WORK_DEPTHWISE, &step->depthwise.window, step->depthwise.channels);
    case HG_STEP_POOL: return of_window(HG_WORK_POOL, &step->pool.window, step->pool.channels);
    case HG_STEP_NORM: return of_lanes(HG_WORK_NORM, &step->norm.lanes);
    case HG_STEP_SOFTMAX: return of_lanes(HG_WORK_SOFTMAX, &step->softmax.lanes);
    case HG_STEP_REDUCE: return of_lanes(HG_WORK_REDUCE, &step->reduce.lanes);
    case HG_STEP_HOST: return start(HG_WORK_MAP, 0, (double)step->host.units * (double)step->host.unit_cost);
    default: {
        const double rows = (double)step->gather.lanes.outer * (double)step->gather.index_count;
        return start(HG_WORK_GATHER, rows, rows * (double)step->gather.lanes.inner);
    }
    }
}

hg_work hg_work_of_transfer(hg_work_kind kind, double bytes) { return start(kind, bytes, 0); }
