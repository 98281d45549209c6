/* A step is what a device executes: plain data, with every size and address settled.
 *
 * Strides count elements. Every size is at least one: empty work is never a step. An output overlaps no input.
 * Addresses are aligned to their element only, and a device may not touch a byte outside its operands.
 *
 * Outside maps, gathers, reductions, host steps and bare products, real operands are HG_F32. On a device that has
 * `narrow_activations`, any of them but norm and depthwise parameters may also be HG_F16 or HG_BF16, in any mix. */
#pragma once

#include "base/status.h"
#include "base/tensor.h"
#include "gemm/moments.h"
#include "gemm/precision.h"

enum { HG_STEP_INPUTS = 7, HG_MAP_LINKS = 8, HG_PAGE_TOKENS = 16, HG_LARGEST_F16 = 65504 };

/* x is the running value and y the link's other operand. NaN passes through all but comparisons and logic. */
typedef enum {
    HG_FN_IDENTITY,
    /* Of x alone. Those up to HG_FN_LAST_ACTIVATION can also end a GEMM. */
    HG_FN_RELU,
    HG_FN_RELU6,
    HG_FN_GELU, /* the erf form */
    HG_FN_GELU_TANH,
    HG_FN_SILU,
    HG_FN_HARD_SWISH,
    HG_FN_SIGMOID,
    HG_FN_TANH,
    HG_FN_LAST_ACTIVATION = HG_FN_TANH,
    HG_FN_NEG,
    HG_FN_ABS,
    HG_FN_SIGN,
    HG_FN_SQRT,
    HG_FN_EXP,
    HG_FN_LOG,
    HG_FN_ERF,
    HG_FN_SOFTPLUS,
    HG_FN_SIN,
    HG_FN_COS,
    HG_FN_FLOOR,
    HG_FN_CEIL,
    HG_FN_ROUND, /* halves go to even */
    HG_FN_NOT,
    HG_FN_IS_NAN,
    /* Of x and y. Integers wrap, and their division or remainder by zero gives zero. */
    HG_FN_ADD,
    HG_FN_FIRST_BINARY = HG_FN_ADD,
    HG_FN_SUB,
    HG_FN_MUL,
    HG_FN_DIV, /* integers round toward zero */
    HG_FN_POW, /* an integer to a negative power is the real result rounded toward zero; 0 gives 0 */
    HG_FN_MIN,
    HG_FN_MAX,
    HG_FN_FMOD,  /* has the sign of x */
    HG_FN_MOD,   /* has the sign of y */
    HG_FN_PRELU, /* x < 0 ? x * y : x */
    HG_FN_ELU,   /* x < 0 ? y * (exp(x) - 1) : x */
    HG_FN_EQUAL, /* this and the next five give 0 or 1 */
    HG_FN_LESS,
    HG_FN_LESS_EQUAL,
    HG_FN_AND,
    HG_FN_OR,
    HG_FN_XOR,
    HG_FN_SELECT, /* x != 0 ? in[input] : in[input + 1] */
    HG_FN_COUNT
} hg_function;

/* An address on the step's device. An absent operand has NULL `data`. Each kind says which strides it reads. */
typedef struct {
    void *data;
    hg_type type;
    int64_t strides[HG_MAX_RANK];
} hg_operand;

/* A window sliding over dense NHWC images; index 0 is height and 1 is width. Output pixel o reads, for tap t, input
 * pixel o * stride - pad_before + t * dilation. Taps that fall outside the image are padding. */
typedef struct {
    int64_t images, input[2], output[2];
    int64_t kernel[2], stride[2], dilation[2], pad_before[2];
} hg_window;

/* Weights in a device's own layout. It is the first member of the device's type. */
typedef struct {
    hg_precision precision; /* what the layer really runs in */
    size_t bytes;
    bool is_calibrated;  /* the weights' `moments` were used */
    bool keeps_integers; /* it holds the integers and scales that it was given, as they are */
    bool is_f64;         /* it was packed from HG_F64, and kept so; `precision` then says nothing */
    bool has_experts;
} hg_packed;

/* Rounds x to clamp(rint(x / scale), low, high) * scale. The ends lie around zero, and at most 255 apart. A `scale` of
 * zero rounds nothing, unless the grid `is_dynamic`: then 255 steps span the least and the greatest of zero and all the
 * tensor's values, as in ONNX's DynamicQuantizeLinear. */
typedef struct {
    float scale;
    int16_t low, high;
    bool is_dynamic;
} hg_grid;

/* Such a layer rounds its input to a grid, and may round its outputs too. */
static inline bool hg_packed_takes_grids(const hg_packed *packed) {
    return packed && packed->keeps_integers && packed->precision == HG_PRECISION_INT8;
}

/* out[m, n] = activation((alpha * a[m, k] b[k, n] + bias[n]) + residual[m, n]), for each of batch[0] x batch[1].
 * Strides are {batch 0, batch 1, row, column}. The column stride is 1, except that b's row stride may be instead.
 * With `packed`, b and the bias come from it, alpha is 1 and there is no batch; without it there is no bias.
 * With `is_windowed` (always packed) it is a convolution: a is dense NHWC, m counts output pixels, n counts the output
 * channels of all groups, and k is one group's taps times channels.
 * With `is_gated` (always packed, with no window or residual) the layer has 2n outputs, y, and out[m, j] is
 * activation(y[m, j]) * y[m, n + j]. A device need not support that.
 * A bare product may have HG_F64 throughout, and sums in it: see hg_gemm_is_plain_f64. A device need not support that
 * either, but one that does can also pack HG_F64 weights, with no bias, groups or window. */
enum { HG_GEMM_A, HG_GEMM_B, HG_GEMM_RESIDUAL };
typedef struct {
    int64_t batch[2], m, n, k, groups;
    const hg_packed *packed;
    float alpha;
    hg_function activation;
    bool is_windowed;
    bool is_gated;
    hg_window window;
    /* Only for a layer that takes grids, which must have the first. They round a, the sums before the residual is
     * added, and the output after the activation. The last two are never dynamic. */
    hg_grid input_grid, sum_grid, output_grid;
} hg_gemm_step;

/* A convolution with one channel to a group. All is dense: weights are [tap][channel]; the bias is optional. */
enum { HG_DEPTHWISE_X, HG_DEPTHWISE_WEIGHTS, HG_DEPTHWISE_BIAS };
typedef struct {
    hg_window window;
    int64_t channels;
    hg_function activation;
} hg_depthwise_step;

/* out = softmax(scale * q k' + mask) v. Strides are {batch, head, row, column}. The column stride is 1, except in
 * the optional mask, where any stride may be 0. Query head h uses key head h / (heads / key_heads).
 * A mask may hold -inf and -FLT_MAX. As in a softmax step, a row of only -FLT_MAX averages all values and a row of
 * only -inf is NaN, unless `zeroes_nan_rows` makes every row whose softmax is NaN zero. */
enum { HG_ATTENTION_Q, HG_ATTENTION_K, HG_ATTENTION_V, HG_ATTENTION_MASK };
typedef struct {
    int64_t batch, heads, key_heads, queries, keys, depth, value_depth;
    float scale;
    bool zeroes_nan_rows;
} hg_attention_step;

/* Where a row stands in its sequence. A sequence's rows are neighbours, and their positions rise by one. */
typedef struct {
    int32_t position; /* or -1 for a row that only fills up the step: it stores nothing, and its output is zero */
    int32_t length;   /* without a cache: of the sequence, all of which is in the step. See also cross-attention */
    int32_t table;    /* with a cache: the sequence's token p is in page pages[table + p / HG_PAGE_TOKENS] */
} hg_token_place;

/* Attention within each of many sequences that lie end to end. q, k, v and out have strides {row, head} and dense
 * depth, and heads are grouped as above. `places` is run-time data: dense HG_I32, an hg_token_place for each row.
 *
 * Without a cache a row sees its whole sequence, and there are no turns, pages or window.
 *
 * With one, the step turns q and k, stores each row's k and v in the cache, and lets a row see the cached tokens up to
 * its own, or the last `window` of them if that is above zero. The cache is the one input that is written. On any
 * device it is HG_F32, or HG_F16, which saturates, and for which a device may use another format and products of 16
 * bits that are as accurate. It is aligned to 64 bytes, its first stride is from page to page and a multiple of 32, and
 * a page has hg_page_elements in the device's own order. Slots that no row sees may hold anything. `pages` is dense
 * HG_I32. Sequences may share a page that none of them writes.
 *
 * With a cache but no k and v it is cross-attention. It only reads, has no turns or window, and a row sees the first
 * `length` tokens of its pages, which is from one to `max_positions`.
 *
 * `turns`, present if `pairs` is above zero, is dense HG_F32 [row][2][pairs]: cosines c, then sines s. Pair i of a head
 * is its channels i and i + pairs, or with `is_interleaved` 2i and 2i + 1, and (x, y) becomes (xc - ys, yc + xs). */
enum { HG_SELF_Q, HG_SELF_K, HG_SELF_V, HG_SELF_PLACES, HG_SELF_TURNS, HG_SELF_PAGES, HG_SELF_CACHE };
typedef struct {
    int64_t rows, heads, key_heads, depth;
    int64_t max_positions; /* every position is below it. It sizes scratch; the work follows `places` */
    int64_t window, pairs;
    float scale;
    bool is_interleaved;
    bool only_stores; /* nothing will read `out`, so a device may leave it unwritten */
} hg_self_attention_step;

/* A key and a value for each token and key head, with room for a scale of each. */
static inline int64_t hg_page_elements(int64_t key_heads, int64_t depth) {
    return 2 * key_heads * HG_PAGE_TOKENS * (hg_round_up(depth, 2) + 2);
}

/* A dense tensor seen as [outer][length][inner], to be worked along `length`. */
typedef struct {
    int64_t outer, length, inner;
} hg_lanes;

/* out = (x - mean) / sqrt(variance + epsilon) * scale + shift. Both parameters are optional, dense and [length].
 * With `is_rms` the mean is taken as zero. */
enum { HG_NORM_X, HG_NORM_SCALE, HG_NORM_SHIFT };
typedef struct {
    hg_lanes lanes;
    float epsilon;
    bool is_rms;
} hg_norm_step;

typedef struct {
    hg_lanes lanes;
    bool is_log;
} hg_softmax_step;

/* One function of a map. y is in[input], or `scalar` rounded to the domain when `input` is -1 (real domains only). */
typedef struct {
    hg_function function;
    int input;
    bool is_swapped; /* function(y, x) */
    double scalar;
} hg_link;

/* Element-wise: x starts as in[0], passes through each link, and is stored. With no links it is a strided copy or a
 * cast. Operands have any type and a stride for each axis; an input's may be zero or negative. The rank is at least 1,
 * and axes are merged and ordered so that out's strides fall.
 * Inputs are converted to `domain` (HG_F32, HG_F64 or HG_I64), and each link rounds to it. On storing, a real becomes
 * an integer by rounding toward zero and saturating at 64 bits (NaN gives 0), an integer wraps into a narrower one,
 * and anything but zero is true. The integer domain has no function that needs fractions. */
typedef struct {
    hg_shape shape;
    hg_type domain;
    int link_count;
    hg_link links[HG_MAP_LINKS];
} hg_map_step;

/* NaN wins a maximum or a minimum. Of equal elements an index is the first's, or with `picks_last` the last's. */
typedef enum {
    HG_REDUCE_SUM,
    HG_REDUCE_MEAN,
    HG_REDUCE_PRODUCT,
    HG_REDUCE_MAX,
    HG_REDUCE_MIN,
    HG_REDUCE_ARG_MAX,
    HG_REDUCE_ARG_MIN,
    HG_REDUCE_RUNNING_SUM,
} hg_reduction;

/* in[0] is real or HG_I64. out is dense [outer][inner], or in[0]'s shape for a running sum. It is HG_I64 for an index
 * or an integer input, and otherwise real. Only the host need support HG_F64. */
typedef struct {
    hg_lanes lanes;
    hg_reduction reduction;
    bool picks_last;
} hg_reduce_step;

/* The largest or the mean of each window. The mean divides by the taps inside the image, or with `counts_padding` by
 * those from -pad_before to pad_after past its end. A window with no tap inside gives -inf or 0. */
typedef struct {
    hg_window window;
    int64_t channels, pad_after[2];
    bool is_mean, counts_padding;
} hg_pool_step;

/* out[outer][index_count][inner] = table[outer][indices[i]][inner], all dense, out of the table's type. Indices are
 * HG_I32 or HG_I64, and negative ones count from the end. One outside the table reads nothing and makes the next
 * `wait` (or this `submit`) fail with HG_INVALID, naming the step, the index and the range.
 * With `packed`, a layer that is not windowed, there is no table operand: `lanes` is {1, outputs, channels}, and row i
 * is output i's weights as they were rounded, in HG_F32. A device need not support that. */
enum { HG_GATHER_TABLE, HG_GATHER_INDICES };
typedef struct {
    hg_lanes lanes; /* of the table */
    int64_t index_count;
    const hg_packed *packed;
} hg_gather_step;

/* Links as in a map, but that y is the first x if `input` is 0. */
typedef struct {
    int link_count;
    hg_link links[4];
} hg_gate_function;

typedef enum { HG_RECURRENT_PLAIN, HG_RECURRENT_GRU, HG_RECURRENT_LSTM } hg_recurrent_cell;
static inline int hg_gate_count(hg_recurrent_cell cell) {
    return cell == HG_RECURRENT_LSTM ? 4 : cell == HG_RECURRENT_GRU ? 3 : 1;
}

/* One direction of ONNX's RNN, GRU or LSTM, with its gates and functions in that order. Only the host runs it.
 * x is the inputs' part of each gate, with strides {moment, row} and gates * size dense columns. The rest is dense.
 * The weights, [gates * size][size], and the bias come from `packed` if there is one. The bias, the HG_I64 lengths, the
 * first states and the peepholes are optional. out is [length + 2][rows][size]: each moment's hidden state, or zero
 * past a row's length; the last hidden state; and an LSTM's last cell. A row of no length has zero for both.
 * A length outside 0 to `length` is HG_INVALID. */
enum {
    HG_RECURRENCE_X,
    HG_RECURRENCE_WEIGHTS,
    HG_RECURRENCE_BIAS,
    HG_RECURRENCE_LENGTHS,
    HG_RECURRENCE_HIDDEN,
    HG_RECURRENCE_CELL,
    HG_RECURRENCE_PEEPHOLES
};
typedef struct {
    hg_recurrent_cell cell;
    int64_t length, rows, size;
    const hg_packed *packed;
    float clip; /* bounds each gate's sum; may be infinite */
    bool is_reversed;
    bool couples_gates;  /* an LSTM forgets as much as it takes in */
    bool resets_product; /* a GRU's reset gate acts after the weights, and not before them */
    hg_gate_function functions[3];
} hg_recurrence_step;

/* A mixture of experts' products: out[m, n] = a[m, k] b[k, n], where each row has the b of its own expert. Only the
 * host runs it. The rows are in the order of their experts, and `ends`, HG_I64, says where each expert's end. It never
 * falls, and its last is m. All is dense. `packed` is of weights that have `experts`. */
enum { HG_EXPERTS_A, HG_EXPERTS_ENDS };
typedef struct {
    int64_t experts, m, n, k;
    const hg_packed *packed;
} hg_experts_step;

/* A plain function, which only the host runs. Its work is `units` parts that write apart from each other, each about
 * as slow as copying `unit_cost` floats, and a run can pause or end between two. Operands are dense, and an empty input
 * is absent. The function may read what earlier steps wrote to `out`. */
typedef struct hg_step hg_step;
typedef struct {
    int64_t first, end;
    void *scratch;          /* `thread_bytes` that no other range is using, holding anything */
    struct hg_pulse *pulse; /* NULL unless the step `has_long_units` */
} hg_host_range;
typedef hg_status hg_host_function(const hg_step *step, const hg_host_range *range, hg_error *err);
typedef struct {
    hg_host_function *function;
    int64_t units, unit_cost;
    size_t thread_bytes;
    bool varies;            /* from run to run */
    bool has_long_units;    /* one thread runs them in turn, and the function spends their cost on the range's pulse */
    int64_t parameters[32]; /* the function's own struct, to be copied out */
} hg_host_step;

typedef enum {
    HG_STEP_GEMM,
    HG_STEP_DEPTHWISE,
    HG_STEP_ATTENTION,
    HG_STEP_SELF_ATTENTION,
    HG_STEP_NORM,
    HG_STEP_SOFTMAX,
    HG_STEP_MAP,
    HG_STEP_REDUCE,
    HG_STEP_POOL,
    HG_STEP_GATHER,
    HG_STEP_HOST,
    HG_STEP_RECURRENCE,
    HG_STEP_EXPERTS,
    HG_STEP_KIND_COUNT
} hg_step_kind;

struct hg_step {
    hg_step_kind kind;
    hg_precision precision; /* of a GEMM's or an attention's products; the other kinds have f32 */
    const char *name;
    hg_operand in[HG_STEP_INPUTS], out;
    void *scratch; /* the device's `scratch_bytes`, 256-byte aligned, holding anything */
    union {
        hg_gemm_step gemm;
        hg_depthwise_step depthwise;
        hg_attention_step attention;
        hg_self_attention_step self;
        hg_norm_step norm;
        hg_softmax_step softmax;
        hg_map_step map;
        hg_reduce_step reduce;
        hg_pool_step pool;
        hg_gather_step gather;
        hg_host_step host;
        hg_recurrence_step recurrence;
        hg_experts_step experts;
    };
};

static inline bool hg_gemm_is_plain_f64(const hg_step *step) {
    const hg_gemm_step *gemm = &step->gemm;
    const bool has_f64_b =
        gemm->packed ? gemm->packed->is_f64
                     : step->in[HG_GEMM_B].type == HG_F64 && gemm->alpha == 1 && gemm->batch[0] * gemm->batch[1] == 1;
    return step->kind == HG_STEP_GEMM && step->in[HG_GEMM_A].type == HG_F64 && has_f64_b && step->out.type == HG_F64 &&
           !step->in[HG_GEMM_RESIDUAL].data && gemm->activation == HG_FN_IDENTITY && !gemm->is_windowed &&
           !gemm->is_gated;
}

/* What makes weights of a file's integers: each is (integer - zero) * scale. Both arrays are [output][block], where a
 * block is so many input channels, with all their taps. Without `zeros`, zero is the middle of the type's range: 0 if
 * it is signed. */
typedef struct {
    const float *scales, *zeros;
    int64_t block;
    bool takes_grids; /* then there is one block and no `zeros`. Otherwise the layer is not windowed */
} hg_weight_scales;

/* A layer's constant operand, in host memory, on its way to being packed. The weight from input channel c at tap t
 * (row-major in the kernel) to output o of group g is
 * data[(g * outputs + o) * output_stride + c * channel_stride + t * tap_stride]. */
typedef struct {
    const void *data;
    const float *bias; /* [groups * outputs], or NULL */
    int64_t groups, outputs, channels;
    int64_t output_stride, channel_stride, tap_stride;
    bool is_windowed;
    int64_t kernel[2], stride[2], dilation[2]; /* all 1 unless windowed */
    hg_type type;          /* of `data`: HG_F32; HG_F16 or HG_BF16 on a device that `packs_halves`; or HG_F64 */
    int64_t value_outputs; /* so many of the last outputs are an attention's values, which a device may keep wider */
    hg_weight_scales
        given; /* if it has scales, `type` is an integer of up to 8 bits, and the device `packs_integers` */
    const hg_moments *moments; /* of its inputs, with these channels and taps, or NULL. A device need not use them */
    /* If above zero, there are so many matrices like the one described, each `expert_stride` after the last. They have
     * no bias, groups, window or given scales, and only the CPU packs them. */
    int64_t experts, expert_stride;
} hg_weights;
