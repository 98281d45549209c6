/* Cases of attention over a dense batch. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "tests/gemm/conformance/trial.h"

enum { FIRST_ENCODER = 4, ENCODERS = 2 };

typedef enum { NO_MASK, PADDING, CAUSAL, BIAS, SCATTERED, WHOLE_ROWS, MASK_KINDS } mask_kind;

static int64_t draw_depth(trial *t) {
    static const int64_t usual[] = {32, 64, 64, 128};
    return draw_one_in(t, 2) ? usual[draw_between(t, 0, t->is_full ? 3 : 1)] : draw_size(t, 24, 136);
}

/* Values are within one, and so is an average of them; queries are larger, so that some keys stand out. */
static void add_heads(trial *t, int which, hg_type type, int64_t heads, int64_t rows, int64_t columns) {
    hg_shape shape = {4, {t->step.attention.batch, heads, rows, columns}};
    int64_t strides[4];
    draw_strides(t, &shape, strides);
    trial_add(t, which, type, shape, strides);
    if (which != TRIAL_OUT) trial_fill(t, which, 0, which == HG_ATTENTION_Q ? 6 : 1);
}

static double mask_value(trial *t, mask_kind kind, int64_t row, int64_t key, double hidden) {
    const hg_attention_step *a = &t->step.attention;
    switch (kind) {
    case PADDING: return (row % 2 ? a->keys - 1 - key : key) > a->keys / (row + 2) ? hidden : 0;
    case CAUSAL: return key > row + a->keys - a->queries ? hidden : 0;
    case BIAS: return draw_real(t, 4);
    case SCATTERED: return draw_one_in(t, 2) ? hidden : draw_real(t, 1);
    default: return row % 3 == 1 ? hidden : 0;
    }
}

static void add_mask(trial *t, mask_kind kind) {
    const hg_attention_step *a = &t->step.attention;
    hg_shape shape = {4, {a->batch, a->heads, a->queries, a->keys}}, stored = shape;
    if (kind != BIAS && kind != SCATTERED) stored.dims[1] = 1;
    if (kind == CAUSAL || kind == BIAS) stored.dims[0] = 1;
    if (kind == PADDING) stored.dims[2] = 1;
    if (kind == WHOLE_ROWS && draw_one_in(t, 2)) stored.dims[3] = 1;
    int64_t strides[4], count = 1;
    for (int axis = 3; axis >= 0; count *= stored.dims[axis--]) strides[axis] = stored.dims[axis] > 1 ? count : 0;
    bool is_infinite = draw_one_in(t, 2);
    /* -FLT_MAX is beyond the narrow types. */
    trial_add(t, HG_ATTENTION_MASK, is_infinite ? draw_real_type(t) : HG_F32, shape, strides);
    for (int64_t at = 0; at < count; at++)
        trial_set(t, HG_ATTENTION_MASK, at,
                  mask_value(t, kind, at / stored.dims[3], at % stored.dims[3], is_infinite ? -INFINITY : -FLT_MAX));
    trial_describe(t, "mask %d of %s", kind, is_infinite ? "-inf" : "-FLT_MAX");
}

static double attention_slack(const trial *t) { return 4e-6 + 6 * precision_rounding(t->precision); }

static void draw_sizes(trial *t, hg_attention_step *a) {
    /* Too rare among small random sizes: a long decode, deep heads, deeper ones, several tiles each way, and
     * two encoders that have no mask. */
    static const hg_attention_step rare[] = {
        {.batch = 1, .heads = 2, .key_heads = 1, .queries = 1, .keys = 400, .depth = 64, .value_depth = 64},
        {.batch = 1, .heads = 1, .key_heads = 1, .queries = 20, .keys = 70, .depth = 128, .value_depth = 128},
        {.batch = 1, .heads = 1, .key_heads = 1, .queries = 2, .keys = 260, .depth = 272, .value_depth = 264},
        {.batch = 1, .heads = 1, .key_heads = 1, .queries = 70, .keys = 130, .depth = 32, .value_depth = 32},
        {.batch = 2, .heads = 4, .key_heads = 2, .queries = 9, .keys = 203, .depth = 17, .value_depth = 17},
        {.batch = 1, .heads = 1, .key_heads = 1, .queries = 270, .keys = 260, .depth = 8, .value_depth = 8},
    };
    if (t->number < (int)HG_COUNT(rare)) {
        *a = rare[t->number];
        return;
    }
    a->batch = draw_between(t, 1, 2);
    a->key_heads = draw_between(t, 1, t->is_full ? 3 : 2);
    a->heads = a->key_heads * (draw_one_in(t, 3) ? draw_between(t, 2, 3) : 1);
    a->keys = draw_size(t, 72, draw_one_in(t, 4) ? 1100 : 200);
    a->depth = draw_depth(t);
    a->value_depth = draw_one_in(t, 4) ? draw_depth(t) : a->depth;
    int64_t affordable = (t->is_full ? 1 << 22 : 1 << 16) / (a->batch * a->heads * a->keys * a->depth) + 1;
    a->queries = hg_min(affordable, draw_one_in(t, 3) ? a->keys : draw_size(t, 40, 200));
}

void case_attention(trial *t) {
    t->step = (hg_step){.kind = HG_STEP_ATTENTION, .precision = t->precision};
    hg_attention_step *a = &t->step.attention;
    draw_sizes(t, a);
    a->scale = (draw_one_in(t, 8) ? -1.0f : 1.0f) / sqrtf((float)a->depth);
    bool is_encoder = t->number >= FIRST_ENCODER && t->number < FIRST_ENCODER + ENCODERS;
    a->zeroes_nan_rows = draw_one_in(t, 2) && !is_encoder;
    hg_type type = draw_real_type(t);
    bool is_mixed = draw_one_in(t, 4);
    add_heads(t, HG_ATTENTION_Q, type, a->heads, a->queries, a->depth);
    add_heads(t, HG_ATTENTION_K, is_mixed ? draw_real_type(t) : type, a->key_heads, a->keys, a->depth);
    add_heads(t, HG_ATTENTION_V, is_mixed ? draw_real_type(t) : type, a->key_heads, a->keys, a->value_depth);
    add_heads(t, TRIAL_OUT, is_mixed ? draw_real_type(t) : type, a->heads, a->queries, a->value_depth);
    trial_describe(t,
                   "batch %" PRId64 " heads %" PRId64 "/%" PRId64 " queries %" PRId64 " keys %" PRId64 " depth %" PRId64
                   "/%" PRId64 " zeroes %d %s%s",
                   a->batch, a->heads, a->key_heads, a->queries, a->keys, a->depth, a->value_depth, a->zeroes_nan_rows,
                   hg_type_name(type), is_mixed ? " mixed" : "");
    mask_kind kind = (mask_kind)draw_between(t, NO_MASK, MASK_KINDS - 1);
    if (kind != NO_MASK && !is_encoder) add_mask(t, kind);
    if (draw_one_in(t, 6)) {
        trial_sprinkle(t, HG_ATTENTION_Q, 4 * a->depth, NAN);
        trial_describe(t, "NaN queries");
    }
    if (!trial_run(t)) return;
    trial_judge(t, attention_slack(t), 0);

    hg_step part = t->step;
    int64_t first = draw_between(t, 0, a->queries - 1);
    part.attention.batch = 1;
    part.attention.queries = draw_one_in(t, 2) ? 1 : draw_between(t, 1, a->queries - first);
    /* A device may leave a few queries to a wider precision. */
    if (!t->device->ops->supports(t->device, &part)) first = 0, part.attention.queries = a->queries;
    for (int which = 0; which < TRIAL_OPERANDS; which++) {
        const int64_t *strides = trial_operand(&part, which)->strides;
        bool has_queries = which != HG_ATTENTION_K && which != HG_ATTENTION_V;
        trial_advance(&part, which, (a->batch - 1) * strides[0] + (has_queries ? first * strides[2] : 0));
    }
    trial_judge_part(t, &part);
}
