#include "models/ops/layers/heads.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "models/bind/chain.h"
#include "models/bind/host.h"
#include "models/ops/matmul.h"
#include "models/ops/op.h"
#include "models/ops/rotary.h"
#include "models/ops/splice.h"

static const hg_order tokens_and_heads_swapped = {{0, 2, 1, 3}};

hg_status hg_emit_split_heads(hg_lowering *at, const hg_view *x, int64_t heads, hg_view *out) {
    const hg_shape shape = x->shape;
    *out = *x;
    if (shape.rank == 4) return HG_OK;
    if (shape.rank != 3 || heads < 1 || shape.dims[2] % heads != 0)
        return hg_fail(at->err, HG_INVALID, "shape %s does not hold %" PRId64 " heads", hg_shape_format(&shape).text,
                       heads);
    HG_TRY(hg_emit_reshape(at, out, &(hg_shape){4, {shape.dims[0], shape.dims[1], heads, shape.dims[2] / heads}}, out));
    *out = hg_view_permute(out, tokens_and_heads_swapped);
    return HG_OK;
}

hg_status hg_emit_joined_heads(hg_lowering *at, const hg_view *x, int rank, hg_view *out) {
    const hg_shape shape = x->shape;
    *out = rank == 3 ? hg_view_permute(x, tokens_and_heads_swapped) : *x;
    if (rank != 3) return HG_OK;
    return hg_emit_reshape(at, out, &(hg_shape){3, {shape.dims[0], shape.dims[2], shape.dims[1] * shape.dims[3]}}, out);
}

hg_status hg_emit_heads_product(hg_lowering *at, const hg_view *a, const hg_view *b, float alpha, hg_view *out) {
    const hg_shape left = a->shape, right = b->shape;
    if (left.rank != 4 || right.rank != 4 || left.dims[0] != right.dims[0] || right.dims[1] == 0 ||
        left.dims[1] % right.dims[1] != 0)
        return hg_fail(at->err, HG_INVALID, "shapes %s and %s are not heads that can be multiplied",
                       hg_shape_format(&left).text, hg_shape_format(&right).text);
    const hg_shape grouped = {4,
                              {left.dims[0], right.dims[1], left.dims[1] / right.dims[1] * left.dims[2], left.dims[3]}};
    hg_view rows;
    HG_TRY(hg_emit_reshape(at, a, &grouped, &rows));
    HG_TRY(hg_emit_matmul(at, &rows, b, alpha, out));
    return hg_emit_reshape(at, out, &(hg_shape){4, {left.dims[0], left.dims[1], left.dims[2], right.dims[3]}}, out);
}

static hg_status lower_split(hg_lowering *at) {
    at->kept_rows = 1;
    return hg_emit_split_heads(at, &at->in[0], hg_node_int(at->node, "heads", 0), &at->out[0]);
}

/* As its second input has them. */
static hg_status lower_join(hg_lowering *at) {
    at->kept_rows = HG_ALL_INPUTS;
    return hg_emit_joined_heads(at, &at->in[0], at->in[1].shape.rank, &at->out[0]);
}

/* Its result stays wide. */
static hg_status lower_product(hg_lowering *at) {
    at->kept_rows = HG_ALL_INPUTS;
    return hg_emit_heads_product(at, &at->in[0], &at->in[1], 1, &at->out[0]);
}

/* Each query sees the keys from `left` before its own place to `right` after it. */
typedef struct {
    int64_t queries, keys, left, right;
    int64_t rows; /* 1 if all queries see the same */
} band;

/* One that is longer than any distance stands for none. */
static int64_t read_reach(const hg_lowering *at, int side) {
    const int64_t endless = INT64_C(1) << 60, reach = hg_view_integer(&at->in[HG_MASK_REACH], side);
    return reach < 0 ? endless : hg_min(reach, endless);
}

/* An entry depends only on its diagonal, so one line of them stands for the whole matrix. */
static hg_status emit_diagonals(hg_lowering *at, const band *b, int64_t past, hg_view *out) {
    HG_TRY(hg_new_known(at, HG_F32, &(hg_shape){1, {b->queries + b->keys}}, out));
    float *line = out->buffer->data;
    for (int64_t i = 0; i < b->queries + b->keys; i++) {
        const int64_t ahead = i - b->queries - past;
        line[i] = ahead < -b->left || ahead > b->right ? -INFINITY : 0;
    }
    *out = (hg_view){out->buffer, {2, {b->queries, b->keys}}, b->queries, {-1, 1}};
    return hg_check_shape(at, &out->shape);
}

/* A row's queries are its last tokens, and padding follows them. */
static hg_status fill_padded_band(const hg_step *step, const hg_host_range *range, hg_error *err) {
    band b;
    memcpy(&b, step->host.parameters, sizeof b);
    for (int64_t unit = range->first; unit < range->end; unit++) {
        const int64_t length = ((const int64_t *)step->in[0].data)[unit / b.rows];
        if (length < 0 || length > b.keys)
            return hg_fail(err, HG_INVALID, "nonpad_kv_seqlen holds %" PRId64 "; expected 0 to %" PRId64, length,
                           b.keys);
        const int64_t place = length - b.queries + unit % b.rows;
        float *row = (float *)step->out.data + unit * b.keys;
        for (int64_t key = 0; key < b.keys; key++)
            row[key] = key >= length || key < place - b.left || key > place + b.right ? -INFINITY : 0;
    }
    return HG_OK;
}

static hg_status emit_padded_band(hg_lowering *at, const band *b, hg_view *out) {
    HG_TRY(hg_check_rank(at, HG_MASK_LENGTHS, 1, 1));
    const hg_shape shape = {4, {at->in[HG_MASK_LENGTHS].shape.dims[0], 1, b->rows, b->keys}};
    HG_TRY(hg_check_shape(at, &shape));
    hg_host_call call = {fill_padded_band, b, sizeof *b, shape.dims[0] * b->rows, .unit_cost = 4 * b->keys};
    HG_TRY(hg_emit_cast(at, &at->in[HG_MASK_LENGTHS], HG_I64, &call.in[0]));
    return hg_emit_host(at, &call, HG_F32, &shape, out);
}

/* Adds the model's own mask to `*mask`, which may be absent. The keys past its end are hidden. */
static hg_status add_given(hg_lowering *at, int64_t keys, hg_view *mask) {
    HG_TRY(hg_check_rank(at, HG_MASK_GIVEN, 0, 4));
    hg_view given = at->in[HG_MASK_GIVEN], hidden, zero;
    HG_TRY(hg_new_filled(at, HG_F32, -INFINITY, &(hg_shape){0}, &hidden));
    HG_TRY(hg_new_filled(at, HG_F32, 0, &(hg_shape){0}, &zero));
    if (hg_view_type(&given) == HG_BOOL) {
        hg_chain chain = hg_chain_start(&given);
        hg_chain_select(&chain, &zero, &hidden);
        HG_TRY(hg_chain_emit(at, &chain, HG_F32, &given));
    }
    HG_TRY(hg_emit_cast(at, &given, hg_view_type(&given) == HG_F64 ? HG_F64 : HG_F32, &given));
    const int last = given.shape.rank - 1;
    const int64_t before[HG_MAX_RANK] = {0};
    int64_t after[HG_MAX_RANK] = {0};
    if (last >= 0 && given.shape.dims[last] != 1) after[last] = hg_max(keys - given.shape.dims[last], 0);
    HG_TRY(hg_emit_pad(at, &given, &hidden, before, after, &given));
    if (mask->buffer) return hg_emit_binary(at, HG_FN_ADD, &given, mask, mask);
    *mask = given;
    return HG_OK;
}

static hg_status lower_mask(hg_lowering *at) {
    const hg_view *in = at->in;
    const bool has_band = hg_view_integer(&in[HG_MASK_REACH], 0) >= 0 || hg_view_integer(&in[HG_MASK_REACH], 1) >= 0;
    band b = {hg_view_integer(&in[HG_MASK_QUERIES], 0), hg_view_integer(&in[HG_MASK_KEYS], 0), read_reach(at, 0),
              read_reach(at, 1), 1};
    if (has_band) b.rows = b.queries;
    if (in[HG_MASK_LENGTHS].buffer)
        HG_TRY(emit_padded_band(at, &b, &at->out[0]));
    else if (has_band)
        HG_TRY(emit_diagonals(at, &b, hg_view_integer(&in[HG_MASK_PAST], 0), &at->out[0]));
    at->kept_rows = hg_input_bit(HG_MASK_LENGTHS) | (in[HG_MASK_GIVEN].shape.rank == 4) << HG_MASK_GIVEN;
    return in[HG_MASK_GIVEN].buffer ? add_given(at, b.keys, &at->out[0]) : HG_OK;
}

/* With no positions: its tables have a row for each token. */
static hg_status lower_rotary(hg_lowering *at) {
    hg_view x, turns, *out = &at->out[0];
    HG_TRY(hg_emit_split_heads(at, &at->in[0], hg_node_int(at->node, "num_heads", 0), &x));
    x = hg_view_permute(&x, tokens_and_heads_swapped);
    const int64_t *dims = x.shape.dims, asked = hg_node_int(at->node, "rotary_embedding_dim", 0);
    const int64_t channels = asked ? asked : dims[3];
    if (channels < 0 || channels > dims[3] || channels % 2 != 0)
        return hg_fail(at->err, HG_INVALID, "heads of %" PRId64 " channels cannot turn %" PRId64, dims[3], channels);
    HG_TRY(hg_new_view(at, HG_F32, &(hg_shape){4, {dims[0], dims[1], 2, channels / 2}}, hg_order_row_major(), &turns));
    for (int is_sine = 0; is_sine < 2; is_sine++) {
        HG_TRY(hg_check_rank(at, 1 + is_sine, 3, 3));
        const hg_view table = hg_view_insert_axis(&at->in[1 + is_sine], 2);
        const hg_view half = hg_view_slice(&turns, 2, is_sine, 1, 1);
        HG_TRY(hg_emit_copy_into(at, &table, &half));
    }
    HG_TRY(hg_emit_turned(at, &x, &turns, out));
    *out = hg_view_permute(out, tokens_and_heads_swapped);
    at->kept_rows = HG_ALL_INPUTS;
    return hg_emit_joined_heads(at, out, at->in[0].shape.rank, out);
}

static const hg_op ops[] = {
    {"Attention",
     {3, 7},
     .attributes = "is_causal:i kv_num_heads:i q_num_heads:i left_window_size:i right_window_size:i "
                   "qk_matmul_output_mode:i scale:f softcap:f softmax_precision:i"},
    {"ai.onnx.preview.FlexAttention", {3, 3}, .attributes = "scale:f softmax_precision:i part:i"},
    {"RotaryEmbedding", {3, 4}, .attributes = "interleaved:i num_heads:i rotary_embedding_dim:i"},
    {"RotaryOfTokens", {3, 3}, lower_rotary, .flags = HG_OP_REAL | HG_OP_INTERNAL},
    {"SplitHeads", {1, 1}, lower_split, .flags = HG_OP_INTERNAL},
    {"JoinHeads", {2, 2}, lower_join, .flags = HG_OP_SHAPE_ONLY | HG_OP_INTERNAL},
    {"HeadsProduct", {2, 2}, lower_product, .flags = HG_OP_LAYER | HG_OP_INTERNAL},
    {"ScoreMask",
     {HG_MASK_GIVEN, HG_MASK_INPUTS},
     lower_mask,
     .flags = HG_OP_INTERNAL,
     .bind_inputs = (1 << HG_MASK_GIVEN) - 1},
};

const hg_op_family hg_heads_ops = {ops, HG_COUNT(ops), "layers"};
