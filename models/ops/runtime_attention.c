/* The parts of ONNX Runtime's attentions that are settled at binding: see models/ops/runtime.h. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "models/bind/chain.h"
#include "models/ops/gather.h"
#include "models/ops/op.h"
#include "models/ops/runtime.h"

static hg_status add_own_bias(hg_lowering *at, hg_view *x) {
    HG_TRY(hg_check_rank(at, 1, 1, 1));
    const int64_t width = x->shape.dims[2], total = at->in[1].shape.dims[0], part = hg_node_int(at->node, "part", 0);
    const int64_t first = part == 2 ? total - width : part * width;
    if (first < 0 || first + width > total)
        return hg_fail(at->err, HG_INVALID, "a bias of %" PRId64 " numbers is too short", total);
    const hg_view bias = hg_view_slice(&at->in[1], 0, first, width, 1);
    return hg_emit_binary(at, HG_FN_ADD, x, &bias, x);
}

static hg_status lower_tokens_by_heads(hg_lowering *at) {
    HG_TRY(hg_check_rank(at, 0, 3, 4));
    const hg_shape *shape = &at->in[0].shape;
    const int64_t *dims = shape->dims, heads = hg_node_int(at->node, "heads", 1);
    if (shape->rank == 4 ? dims[1] != heads : dims[2] % heads != 0)
        return hg_fail(at->err, HG_INVALID, "shape %s has no %" PRId64 " heads", hg_shape_format(shape).text, heads);
    hg_view *out = &at->out[0];
    at->kept_rows = 1;
    *out = shape->rank == 4 ? hg_view_permute(&at->in[0], (hg_order){{0, 2, 1, 3}}) : at->in[0];
    if (shape->rank == 4) return HG_OK;
    if (at->in[1].buffer) HG_TRY(add_own_bias(at, out));
    return hg_emit_reshape(at, out, &(hg_shape){4, {dims[0], dims[1], heads, dims[2] / heads}}, out);
}

typedef struct {
    int64_t batch, queries, past, keys;
} score_sizes;

static hg_status misfit(hg_lowering *at, const score_sizes *s) {
    return hg_fail(at->err, HG_INVALID,
                   "a mask of shape %s does not fit %" PRId64 " rows of %" PRId64 " queries and %" PRId64 " keys",
                   hg_shape_format(&at->in[HG_MASK_PADDING].shape).text, s->batch, s->queries, s->keys);
}

/* Entries `first` to `first + batch` of a list, as [B, 1, 1, 1]. */
static hg_view per_row(const hg_view *list, int64_t first, int64_t batch) {
    hg_view view = hg_view_slice(list, 0, first, batch, 1);
    while (view.shape.rank < 4) view = hg_view_insert_axis(&view, 1);
    return view;
}

static hg_status see_between_bounds(hg_lowering *at, const score_sizes *s, hg_chain *is_seen) {
    const hg_view *bounds = &at->in[HG_MASK_PADDING];
    const int64_t count = bounds->shape.dims[0];
    if (count != s->batch && count != 2 * s->batch && count != 3 * s->batch + 2) return misfit(at, s);
    if (count != s->batch) at->kept_rows = 0;
    hg_view keys, has_started;
    HG_TRY(hg_new_range(at, HG_I64, 0, s->keys, 1, &keys));
    const hg_view ends = per_row(bounds, 0, s->batch);
    *is_seen = hg_chain_start(&keys);
    hg_chain_binary(is_seen, HG_FN_LESS, &ends);
    if (count != 2 * s->batch) return HG_OK;
    const hg_view starts = per_row(bounds, s->batch, s->batch);
    hg_chain chain = hg_chain_start(&starts);
    hg_chain_binary(&chain, HG_FN_LESS_EQUAL, &keys);
    HG_TRY(hg_chain_emit(at, &chain, HG_BOOL, &has_started));
    hg_chain_binary(is_seen, HG_FN_AND, &has_started);
    return HG_OK;
}

static hg_status see_where_set(hg_lowering *at, const score_sizes *s, hg_chain *is_seen) {
    hg_view mask = at->in[HG_MASK_PADDING], whole;
    if (mask.shape.rank == 4) {
        if (mask.shape.dims[2] < s->past + s->queries || mask.shape.dims[3] < s->keys) return misfit(at, s);
        mask = hg_view_slice(&mask, 2, s->past, s->queries, 1);
        mask = hg_view_slice(&mask, 3, 0, s->keys, 1);
    }
    while (mask.shape.rank < 4) mask = hg_view_insert_axis(&mask, 1);
    if (!hg_view_try_broadcast(&mask, &(hg_shape){4, {s->batch, 1, s->queries, s->keys}}, &whole)) return misfit(at, s);
    *is_seen = hg_chain_start(&mask);
    hg_chain_scalar(is_seen, HG_FN_LESS, 0);
    hg_chain_swap(is_seen);
    return HG_OK;
}

static hg_status hide_padding(hg_lowering *at, const score_sizes *s, hg_view *mask) {
    HG_TRY(hg_check_rank(at, HG_MASK_PADDING, 1, 4));
    hg_chain chain;
    hg_view hidden;
    HG_TRY((at->in[HG_MASK_PADDING].shape.rank == 1 ? see_between_bounds : see_where_set)(at, s, &chain));
    HG_TRY(hg_new_filled(at, HG_F32, hg_node_float(at->node, "hidden", 0), &(hg_shape){0}, &hidden));
    hg_chain_select(&chain, mask, &hidden);
    return hg_chain_emit(at, &chain, HG_F32, mask);
}

static hg_status hide_future(hg_lowering *at, const score_sizes *s, hg_view *mask) {
    hg_view queries, keys, lowest;
    HG_TRY(hg_new_range(at, HG_I64, s->past, s->queries, 1, &queries));
    HG_TRY(hg_new_range(at, HG_I64, 0, s->keys, 1, &keys));
    HG_TRY(hg_new_filled(at, HG_F32, -FLT_MAX, &(hg_shape){0}, &lowest));
    queries = hg_view_insert_axis(&queries, 1);
    hg_chain chain = hg_chain_start(&keys);
    hg_chain_binary(&chain, HG_FN_LESS_EQUAL, &queries);
    hg_chain_select(&chain, mask, &lowest);
    return hg_chain_emit(at, &chain, HG_F32, mask);
}

static hg_status lower_key_mask(hg_lowering *at) {
    HG_TRY(hg_check_rank(at, HG_MASK_KEYS, 4, 4));
    const int64_t *dims = at->in[HG_MASK_KEYS].shape.dims;
    const score_sizes s = {dims[0], hg_view_integer(&at->in[HG_MASK_QUERY_COUNT], 0),
                           hg_view_integer(&at->in[HG_MASK_PAST_COUNT], 0), dims[2]};
    hg_view *mask = &at->out[0];
    at->kept_rows = HG_ALL_INPUTS;
    HG_TRY(hg_new_filled(at, HG_F32, 0, &(hg_shape){4, {1, 1, 1, 1}}, mask));
    if (at->in[HG_MASK_PADDING].buffer) HG_TRY(hide_padding(at, &s, mask));
    if (hg_node_int(at->node, "causal", 0) && s.queries > 1) HG_TRY(hide_future(at, &s, mask));
    return hg_broadcast(at, mask, &(hg_shape){4, {s.batch, 1, mask->shape.dims[2], s.keys}}, mask);
}

/* T5's: near keys have a bucket each, and far ones share buckets that grow geometrically. */
static int64_t bucket_of(int64_t ahead, int64_t buckets, bool is_bidirectional, int64_t max_distance) {
    if (is_bidirectional) buckets /= 2;
    const int64_t first = is_bidirectional && ahead > 0 ? buckets : 0, exact = buckets / 2;
    const int64_t distance = is_bidirectional ? imaxabs(ahead) : hg_max(-ahead, 0);
    if (distance < exact) return first + distance;
    const float share = logf((float)distance / (float)exact) / logf((float)max_distance / (float)exact);
    return first + hg_min(exact + (int64_t)(fminf(share, 1) * (float)(buckets - exact)), buckets - 1);
}

/* The table's shape is [buckets, heads], but its elements lie as [heads][buckets]. */
static hg_status lower_position_bias(hg_lowering *at) {
    enum { TABLE, QUERY_COUNT, KEY_COUNT };
    HG_TRY(hg_check_rank(at, TABLE, 2, 2));
    const int64_t buckets = at->in[TABLE].shape.dims[0], heads = at->in[TABLE].shape.dims[1];
    const int64_t max_distance = hg_node_int(at->node, "max_distance", 0);
    const bool is_bidirectional = hg_node_int(at->node, "is_bidirectional", 0);
    if (buckets < 4 || max_distance <= buckets / (is_bidirectional ? 4 : 2))
        return hg_fail(at->err, HG_INVALID, "%" PRId64 " buckets do not suit a max_distance of %" PRId64, buckets,
                       max_distance);
    if (hg_view_elements(&at->in[QUERY_COUNT]) != 1 || hg_view_elements(&at->in[KEY_COUNT]) != 1)
        return hg_fail(at->err, HG_INVALID, "each length should be one number");
    const int64_t queries = hg_view_integer(&at->in[QUERY_COUNT], 0), keys = hg_view_integer(&at->in[KEY_COUNT], 0);
    const hg_shape shape = {4, {1, heads, queries, keys}};
    HG_TRY(hg_check_shape(at, &shape));
    if (hg_shape_elements(&shape) == 0) return hg_new_filled(at, hg_view_type(&at->in[TABLE]), 0, &shape, &at->out[0]);
    hg_view table, diagonals;
    HG_TRY(hg_new_known(at, HG_I64, &(hg_shape){1, {queries + keys - 1}}, &diagonals));
    for (int64_t i = 0; i < queries + keys - 1; i++)
        ((int64_t *)diagonals.buffer->data)[i] = bucket_of(i - queries + 1, buckets, is_bidirectional, max_distance);
    HG_TRY(hg_emit_reshape(at, &at->in[TABLE], &(hg_shape){2, {heads, buckets}}, &table));
    HG_TRY(hg_emit_gather(at, &table, 1, &diagonals, &diagonals));
    const int64_t step = diagonals.strides[1];
    const hg_view square = {
        diagonals.buffer, shape, diagonals.offset + (queries - 1) * step, {0, diagonals.strides[0], -step, step}};
    return hg_emit_copy(at, &square, hg_order_row_major(), &at->out[0]);
}

static const hg_op ops[] = {
    {"com.microsoft.Attention",
     {2, 7},
     .attributes = "num_heads:i scale:f unidirectional:i mask_filter_value:f qkv_hidden_sizes:I do_rotary:i "
                   "rotary_embedding_dim:i past_present_share_buffer:i",
     .limits = "`do_rotary` and `past_present_share_buffer`"},
    {"com.microsoft.MultiHeadAttention",
     {1, 10},
     .attributes = "num_heads:i scale:f unidirectional:i mask_filter_value:f",
     .limits = "`past_sequence_length` and `cache_indirection`, which belong to a shared buffer"},
    {"com.microsoft.GroupQueryAttention",
     {1, 17},
     .attributes = "num_heads:i kv_num_heads:i scale:f do_rotary:i rotary_interleaved:i local_window_size:i softcap:f "
                   "smooth_softmax:i causal:i qk_output:i qk_norm_epsilon:f q_norm_epsilon:f k_norm_epsilon:f "
                   "k_quant_type:s v_quant_type:s kv_cache_bit_width:i sliding_window_cache:i",
     .limits = "a quantised cache, `sliding_window_cache`, and a `qk_output` of 1"},
    {"com.microsoft.RelativePositionBias",
     {3, 3},
     lower_position_bias,
     "max_distance:i is_bidirectional:i",
     .bind_inputs = 1 << 1 | 1 << 2},
    {HG_OP_TOKENS_BY_HEADS, {1, 2}, lower_tokens_by_heads, "heads:i part:i", .flags = HG_OP_INTERNAL},
    {HG_OP_KEY_MASK,
     {2, HG_MASK_INPUTS},
     lower_key_mask,
     "hidden:f causal:i",
     .flags = HG_OP_INTERNAL | HG_OP_SHAPE_ONLY,
     .bind_inputs = 1 << HG_MASK_QUERY_COUNT | 1 << HG_MASK_PAST_COUNT},
};

const hg_op_family hg_runtime_attention_ops = {ops, HG_COUNT(ops), "ONNX Runtime's"};
