/* Each operator has two lowerings: for a dense [B, S] batch, and for a trace that has a `packing`. */
#include "models/ops/sequence.h"

#include <float.h>
#include <inttypes.h>
#include <string.h>

#include "models/bind/chain.h"
#include "models/ops/gather.h"
#include "models/ops/matmul.h"
#include "models/ops/op.h"
#include "models/ops/reduce.h"
#include "models/ops/rotary.h"

enum { Q, K, V, MASK };
enum { ROTARY_X, ROTARY_POSITIONS, ROTARY_FREQUENCIES };

typedef bool likeness(const hg_graph *graph, const hg_node *a, const hg_node *b);

/* What an earlier layer made for a node like this one, or NULL. */
static const hg_view *recall(const hg_trace *trace, const hg_node *node, likeness *is_like) {
    for (const hg_shared_view *shared = trace->shared; shared; shared = shared->next)
        if (shared->node->op == node->op && is_like(trace->graph, shared->node, node)) return &shared->view;
    return NULL;
}

static hg_status remember(hg_lowering *at, const hg_node *node, const hg_view *view) {
    hg_shared_view *shared = hg_arena_bytes(&at->trace->arena, sizeof *shared, at->err);
    if (!shared) return HG_NO_MEMORY;
    *shared = (hg_shared_view){node, *view, at->trace->shared};
    at->trace->shared = shared;
    return HG_OK;
}

static bool have_same_int(const hg_node *a, const hg_node *b, const char *name) {
    return hg_node_int(a, name, 0) == hg_node_int(b, name, 0);
}

/* [B, S, heads * depth] as f32 [B, S, heads, depth]. */
static hg_status split_heads(hg_lowering *at, const hg_view *x, int64_t heads, hg_view *out) {
    const int64_t *dims = x->shape.dims;
    if (x->shape.rank != 3 || heads < 1 || dims[2] < heads || dims[2] % heads != 0)
        return hg_fail(at->err, HG_INVALID, "shape %s is not that of tokens with %" PRId64 " heads",
                       hg_shape_format(&x->shape).text, heads);
    const hg_shape shape = {4, {dims[0], dims[1], heads, dims[2] / heads}};
    HG_TRY(hg_emit_cast(at, x, HG_F32, out));
    return hg_emit_reshape(at, out, &shape, out);
}

/* Gives the node's result the shape and type of its first input. */
static hg_status join_heads(hg_lowering *at, const hg_view *heads) {
    at->kept_rows = HG_ALL_INPUTS;
    HG_TRY(hg_emit_reshape(at, heads, &at->in[0].shape, &at->out[0]));
    return hg_emit_cast(at, &at->out[0], hg_view_type(&at->in[0]), &at->out[0]);
}

static hg_status check_tokens(hg_lowering *at, const hg_view *x, const hg_view *per_token) {
    if (hg_shape_equal(&per_token->shape, &(hg_shape){2, {x->shape.dims[0], x->shape.dims[1]}})) return HG_OK;
    return hg_fail(at->err, HG_INVALID, "shape %s is not that of the tokens of %s",
                   hg_shape_format(&per_token->shape).text, hg_shape_format(&x->shape).text);
}

static hg_status lower_positions(hg_lowering *at) {
    HG_TRY(hg_check_rank(at, 0, 2, 2));
    at->kept_rows = 1;
    if (at->trace->packing) {
        at->out[0] = at->trace->packed[HG_PACKED_POSITIONS];
        return HG_OK;
    }
    hg_view is_token, count;
    HG_TRY(hg_emit_cast(at, &at->in[0], HG_BOOL, &is_token));
    HG_TRY(hg_emit_cast(at, &is_token, HG_I64, &count));
    HG_TRY(hg_emit_reduce(at, &count, 1 << 1, HG_REDUCE_RUNNING_SUM, &count));
    hg_chain chain = hg_chain_start(&count);
    hg_chain_scalar(&chain, HG_FN_SUB, 1);
    hg_chain_binary(&chain, HG_FN_MUL, &is_token);
    return hg_chain_emit(at, &chain, HG_I64, &at->out[0]);
}

static bool are_same_constant(const hg_graph *graph, hg_value_id a, hg_value_id b) {
    if (a == b) return true;
    if (!hg_static_is_known(&graph->values[a]) || !hg_static_is_known(&graph->values[b])) return false;
    const hg_tensor *first = &graph->values[a].constant->tensor, *second = &graph->values[b].constant->tensor;
    return first->type == second->type && hg_shape_equal(&first->shape, &second->shape) &&
           memcmp(first->data, second->data, hg_tensor_bytes(first)) == 0;
}

static bool turn_alike(const hg_graph *graph, const hg_node *a, const hg_node *b) {
    return a->inputs[ROTARY_POSITIONS] == b->inputs[ROTARY_POSITIONS] &&
           are_same_constant(graph, a->inputs[ROTARY_FREQUENCIES], b->inputs[ROTARY_FREQUENCIES]) &&
           hg_node_float(a, "scale", 1) == hg_node_float(b, "scale", 1) && have_same_int(a, b, "interleaved");
}

/* [B, S, 2, pairs]: the cosines, and then the sines. */
static hg_status emit_turns(hg_lowering *at, hg_view *out) {
    const hg_view *earlier = recall(at->trace, at->node, turn_alike);
    if (earlier) {
        *out = *earlier;
        return HG_OK;
    }
    hg_view positions = hg_view_insert_axis(&at->in[ROTARY_POSITIONS], 2);
    positions = hg_view_insert_axis(&positions, 2);
    const hg_view *frequencies = &at->in[ROTARY_FREQUENCIES];
    const hg_shape shape = {4, {positions.shape.dims[0], positions.shape.dims[1], 2, frequencies->shape.dims[0]}};
    HG_TRY(hg_new_view(at, HG_F32, &shape, hg_order_row_major(), out));
    for (int is_sine = 0; is_sine < 2; is_sine++) {
        hg_chain chain = hg_chain_start(&positions);
        hg_chain_binary(&chain, HG_FN_MUL, frequencies);
        hg_chain_unary(&chain, is_sine ? HG_FN_SIN : HG_FN_COS);
        hg_chain_scalar(&chain, HG_FN_MUL, hg_node_float(at->node, "scale", 1));
        hg_view half = hg_view_slice(out, 2, is_sine, 1, 1);
        HG_TRY(hg_chain_emit_into(at, &chain, &half));
    }
    return remember(at, at->node, out);
}

/* The Rotary that makes an attention's q or k, and nothing else. */
static const hg_node *own_rotary(const hg_graph *graph, const hg_node *attention, int input) {
    const hg_value *value = &graph->values[attention->inputs[input]];
    const hg_node *node = value->producer >= 0 && value->use_count == 1 ? &graph->nodes[value->producer] : NULL;
    bool fits = node && strcmp(node->op->name, HG_OP_ROTARY) == 0 &&
                hg_node_int(node, "heads", 0) == hg_node_int(attention, input == Q ? "heads" : "key_heads", 0);
    return fits ? node : NULL;
}

/* Whether the attention's packed step does the work of the Rotary nodes before it. */
static bool turns_itself(const hg_graph *graph, const hg_node *node) {
    if (strcmp(node->op->name, HG_OP_SELF_ATTENTION) != 0 || !hg_node_int(node, "causal", 0)) return false;
    const hg_node *q = own_rotary(graph, node, Q), *k = own_rotary(graph, node, K);
    return q && k && turn_alike(graph, q, k);
}

static bool is_left_to_attention(const hg_graph *graph, const hg_node *rotary) {
    for (const hg_node *node = rotary + 1; node < graph->nodes + graph->node_count; node++)
        if (hg_node_input(node, Q) == rotary->outputs[0] || hg_node_input(node, K) == rotary->outputs[0])
            return turns_itself(graph, node);
    return false;
}

hg_status hg_emit_turned(hg_lowering *at, const hg_view *x, const hg_view *turns, hg_view *out) {
    const int64_t pairs = turns->shape.dims[3], step = hg_node_int(at->node, "interleaved", 0) ? 2 : 1;
    const int64_t firsts[2] = {0, step == 2 ? 1 : pairs}, rest = x->shape.dims[3] - 2 * pairs;
    const hg_view cosines = hg_view_slice(turns, 2, 0, 1, 1), sines = hg_view_slice(turns, 2, 1, 1, 1);
    HG_TRY(hg_new_view(at, HG_F32, &x->shape, hg_order_row_major(), out));
    for (int i = 0; i < 2; i++) {
        hg_view own = hg_view_slice(x, 3, firsts[i], pairs, step),
                target = hg_view_slice(out, 3, firsts[i], pairs, step);
        hg_view other = hg_view_slice(x, 3, firsts[!i], pairs, step);
        HG_TRY(hg_emit_binary(at, HG_FN_MUL, &other, &sines, &other));
        hg_chain chain = hg_chain_start(&own);
        hg_chain_binary(&chain, HG_FN_MUL, &cosines);
        hg_chain_binary(&chain, i == 0 ? HG_FN_SUB : HG_FN_ADD, &other);
        HG_TRY(hg_chain_emit_into(at, &chain, &target));
    }
    hg_view unturned = hg_view_slice(x, 3, 2 * pairs, rest, 1), target = hg_view_slice(out, 3, 2 * pairs, rest, 1);
    return hg_emit_copy_into(at, &unturned, &target);
}

static hg_status lower_rotary(hg_lowering *at) {
    hg_view x, turns, turned;
    HG_TRY(split_heads(at, &at->in[ROTARY_X], hg_node_int(at->node, "heads", 0), &x));
    HG_TRY(check_tokens(at, &x, &at->in[ROTARY_POSITIONS]));
    const hg_shape *pairs = &at->in[ROTARY_FREQUENCIES].shape;
    if (pairs->rank != 1 || pairs->dims[0] < 1 || 2 * pairs->dims[0] > x.shape.dims[3])
        return hg_fail(at->err, HG_INVALID, "frequencies of shape %s do not fit heads of %" PRId64 " channels",
                       hg_shape_format(pairs).text, x.shape.dims[3]);
    HG_TRY(emit_turns(at, &turns));
    if (at->trace->packing && is_left_to_attention(at->trace->graph, at->node)) return join_heads(at, &x);
    HG_TRY(hg_emit_turned(at, &x, &turns, &turned));
    return join_heads(at, &turned);
}

static bool mask_alike(const hg_graph *graph, const hg_node *a, const hg_node *b) {
    (void)graph;
    return a->inputs[MASK] == b->inputs[MASK] && have_same_int(a, b, "causal") && have_same_int(a, b, "window");
}

/* [B, 1, S or 1, S], to be added to the scores. It is finite, so padding that sees nothing gives no NaN. */
static hg_status emit_score_mask(hg_lowering *at, hg_view *out) {
    const hg_view *earlier = recall(at->trace, at->node, mask_alike);
    if (earlier) {
        *out = *earlier;
        return HG_OK;
    }
    hg_view is_token = hg_view_insert_axis(&at->in[MASK], 1), keys, zero, lowest;
    is_token = hg_view_insert_axis(&is_token, 1);
    hg_shape shape = is_token.shape;
    hg_chain chain = hg_chain_start(&is_token);
    if (hg_node_int(at->node, "causal", 0)) {
        const int64_t count = shape.dims[2] = shape.dims[3], window = hg_node_int(at->node, "window", 0);
        HG_TRY(hg_new_range(at, HG_F32, 0, count, 1, &keys));
        /* A key is seen if it lies from 0 to 2 * half before the query. */
        const double half = (double)((window > 0 ? hg_min(window, count) : count) - 1) / 2;
        const hg_view queries = hg_view_insert_axis(&keys, 1);
        chain = hg_chain_start(&queries);
        hg_chain_binary(&chain, HG_FN_SUB, &keys);
        hg_chain_scalar(&chain, HG_FN_SUB, half);
        hg_chain_unary(&chain, HG_FN_ABS);
        hg_chain_scalar(&chain, HG_FN_LESS_EQUAL, half);
        hg_chain_binary(&chain, HG_FN_AND, &is_token);
    }
    HG_TRY(hg_new_filled(at, HG_F32, 0, &(hg_shape){0}, &zero));
    HG_TRY(hg_new_filled(at, HG_F32, -FLT_MAX, &(hg_shape){0}, &lowest));
    hg_chain_select(&chain, &zero, &lowest);
    HG_TRY(hg_new_view(at, HG_F32, &shape, hg_order_row_major(), out));
    HG_TRY(hg_chain_emit_into(at, &chain, out));
    return remember(at, at->node, out);
}

/* `parts` are q, k and v, and like `out` they are [B, rows, heads, depth]. */
static hg_status emit_dense_attention(hg_lowering *at, const hg_view *parts, const hg_view *out) {
    const hg_order heads_first = {{0, 2, 1, 3}};
    const int64_t *dims = out->shape.dims, *keys = parts[K].shape.dims, depth = dims[3];
    const float scale = hg_node_float(at->node, "scale", 1);
    const hg_attention_step step = {dims[0], dims[2], keys[2], dims[1], keys[1], depth, depth, scale, false};
    hg_traced traced = {.step = {.kind = HG_STEP_ATTENTION, .attention = step},
                        .out = hg_view_permute(out, heads_first)};
    for (int i = Q; i <= V; i++) {
        traced.in[i] = hg_view_permute(&parts[i], heads_first);
        HG_TRY(hg_emit_rows(at, &traced.in[i], &traced.in[i]));
    }
    if (!at->in[MASK].buffer) return hg_emit(at, &traced);
    hg_view *mask = &traced.in[HG_ATTENTION_MASK];
    HG_TRY(emit_score_mask(at, mask));
    HG_TRY(hg_broadcast(at, mask, &(hg_shape){4, {step.batch, step.heads, step.queries, step.keys}}, mask));
    return hg_emit(at, &traced);
}

/* A packed step over the first `count` of q, k and v. */
static hg_status start_packed_step(hg_lowering *at, const hg_view *parts, int count, const hg_view *out,
                                   hg_traced *traced) {
    const int64_t *dims = out->shape.dims;
    const hg_self_attention_step step = {dims[1], dims[2], parts[K].shape.dims[2], dims[3],
                                         .scale = hg_node_float(at->node, "scale", 1)};
    *traced = (hg_traced){.step = {.kind = HG_STEP_SELF_ATTENTION, .self = step}, .out = hg_view_drop_axes(out, 1)};
    for (int i = Q; i < count; i++) {
        traced->in[i] = hg_view_drop_axes(&parts[i], 1);
        HG_TRY(hg_emit_rows(at, &traced->in[i], &traced->in[i]));
    }
    return HG_OK;
}

static hg_status add_pages(hg_lowering *at, const hg_view *list, hg_traced *traced) {
    const hg_layer_cache *cache = &at->trace->packing->caches[at->node->layer];
    const hg_self_attention_step *step = &traced->step.self;
    traced->in[HG_SELF_PAGES] = *list;
    const int64_t stride = cache->data ? cache->page_stride : hg_page_elements(step->key_heads, step->depth);
    const hg_shape pages = {2, {cache->data ? 1 : list->shape.dims[0], stride}};
    const hg_buffer state = {HG_BUFFER_STATE, cache->type, .data = cache->data, .device = cache->device};
    return hg_trace_buffer(at->trace, state, &pages, hg_order_row_major(), &traced->in[HG_SELF_CACHE], at->err);
}

static hg_status add_cache(hg_lowering *at, hg_traced *traced) {
    const hg_trace *trace = at->trace;
    hg_self_attention_step *step = &traced->step.self;
    if (trace->packing->caches[at->node->layer].data) step->max_positions = trace->packing->max_positions;
    step->window = hg_max(hg_node_int(at->node, "window", 0), 0);
    if (turns_itself(trace->graph, at->node)) {
        const hg_node *rotary = own_rotary(trace->graph, at->node, Q);
        traced->in[HG_SELF_TURNS] = *recall(trace, rotary, turn_alike);
        step->pairs = traced->in[HG_SELF_TURNS].shape.dims[3];
        step->is_interleaved = hg_node_int(rotary, "interleaved", 0);
    }
    return add_pages(at, &trace->packed[HG_PACKED_PAGES], traced);
}

static hg_status emit_packed_attention(hg_lowering *at, const hg_view *parts, const hg_view *out) {
    const hg_packing *packing = at->trace->packing;
    if (!hg_shape_equal(&at->in[MASK].shape, &at->trace->packed[HG_PACKED_POSITIONS].shape))
        return hg_fail(at->err, HG_UNSUPPORTED, "it does not see all tokens");
    hg_traced traced;
    HG_TRY(start_packed_step(at, parts, 3, out, &traced));
    traced.step.self.max_positions = hg_min(packing->max_positions, traced.step.self.rows);
    traced.in[HG_SELF_PLACES] = at->trace->packed[HG_PACKED_PLACES];
    if (hg_node_int(at->node, "causal", 0) && !packing->stores_source) HG_TRY(add_cache(at, &traced));
    return hg_emit(at, &traced);
}

/* Gives q, k and v by their heads, and a view for the result. */
static hg_status split_parts(hg_lowering *at, int64_t key_heads, hg_view *parts, hg_view *out) {
    const int64_t heads = hg_node_int(at->node, "heads", 0);
    for (int i = Q; i <= V; i++) HG_TRY(split_heads(at, &at->in[i], i == Q ? heads : key_heads, &parts[i]));
    const int64_t *q = parts[Q].shape.dims, *k = parts[K].shape.dims;
    if (q[0] != k[0] || q[3] != k[3] || heads % key_heads != 0 || (k[1] == 0 && q[1] > 0) ||
        !hg_shape_equal(&parts[K].shape, &parts[V].shape))
        return hg_fail(at->err, HG_INVALID, "heads of shapes %s, %s and %s do not go together",
                       hg_shape_format(&parts[Q].shape).text, hg_shape_format(&parts[K].shape).text,
                       hg_shape_format(&parts[V].shape).text);
    return hg_new_view(at, HG_F32, &parts[Q].shape, hg_order_row_major(), out);
}

static hg_status lower_self_attention(hg_lowering *at) {
    const bool has_mask = at->in[MASK].buffer;
    if (!has_mask && hg_node_int(at->node, "causal", 0)) return hg_fail(at->err, HG_INVALID, "the mask is missing");
    hg_view parts[3], out;
    HG_TRY(split_parts(at, hg_node_int(at->node, "key_heads", 0), parts, &out));
    for (int i = Q; i <= K && has_mask; i++) HG_TRY(check_tokens(at, &parts[i], &at->in[MASK]));
    HG_TRY((at->trace->packing && has_mask ? emit_packed_attention : emit_dense_attention)(at, parts, &out));
    return join_heads(at, &out);
}

static hg_status emit_taps(hg_lowering *at, const hg_view *heads) {
    const hg_packing *packing = at->trace->packing;
    for (size_t i = 0; i < packing->tap_count; i++) {
        if (packing->taps[i].layer != at->node->layer) continue;
        hg_view head = hg_view_slice(heads, 2, packing->taps[i].head, 1, 1), *tap = &at->trace->outputs[i];
        head = hg_view_drop_axes(&head, 1 | 1 << 2);
        HG_TRY(hg_emit_copy(at, &head, hg_order_row_major(), tap));
        tap->buffer->is_output = true;
    }
    return HG_OK;
}

/* The whole graph is traced either way, and the steps that nothing then needs are dropped. To store a source, each
 * frame attends to itself alone, which costs next to nothing. */
static hg_status emit_packed_cross_attention(hg_lowering *at, const hg_view *parts, const hg_view *out) {
    const hg_packing *packing = at->trace->packing;
    hg_traced traced;
    hg_view unused, list;
    if (packing->stores_source) {
        HG_TRY(hg_new_view(at, HG_F32, &parts[K].shape, hg_order_row_major(), &unused));
        HG_TRY(start_packed_step(at, (hg_view[]){parts[K], parts[K], parts[V]}, 3, &unused, &traced));
        traced.step.self.window = 1;
        traced.step.self.only_stores = true;
    } else {
        HG_TRY(start_packed_step(at, parts, 1, out, &traced));
    }
    traced.step.self.max_positions = parts[K].shape.dims[1];
    traced.in[HG_SELF_PLACES] = at->trace->packed[HG_PACKED_SOURCES];
    HG_TRY(hg_new_range(at, HG_I32, 0, packing->source_pages, 1, &list));
    HG_TRY(add_pages(at, &list, &traced));
    HG_TRY(hg_emit(at, &traced));
    return emit_taps(at, &parts[packing->stores_source ? K : Q]);
}

static hg_status lower_cross_attention(hg_lowering *at) {
    hg_view parts[3], out;
    HG_TRY(split_parts(at, hg_node_int(at->node, "heads", 0), parts, &out));
    HG_TRY((at->trace->packing ? emit_packed_cross_attention : emit_dense_attention)(at, parts, &out));
    return join_heads(at, &out);
}

static hg_status lower_frames(hg_lowering *at) {
    HG_TRY(hg_check_rank(at, 0, 2, 2));
    const hg_view *x = &at->in[0];
    const int64_t width = hg_node_int(at->node, "width", 0), hop = hg_node_int(at->node, "hop", 0);
    if (width < 1 || hop < 1 || x->shape.dims[1] < width)
        return hg_fail(at->err, HG_INVALID, "shape %s has no frames of %" PRId64, hg_shape_format(&x->shape).text,
                       width);
    const hg_shape shape = {3, {x->shape.dims[0], (x->shape.dims[1] - width) / hop + 1, width}};
    at->out[0] = (hg_view){x->buffer, shape, x->offset, {x->strides[0], hop * x->strides[1], x->strides[1]}};
    at->kept_rows = 1;
    return HG_OK;
}

static hg_status lower_pick(hg_lowering *at) {
    HG_TRY(hg_check_rank(at, 0, 3, 3));
    const bool is_first = hg_node_int(at->node, "first", 0);
    const hg_view *x = &at->in[0];
    hg_view *out = &at->out[0];
    at->kept_rows = 1;
    if (is_first && x->shape.dims[1] == 0) return hg_fail(at->err, HG_INVALID, "there are no tokens");
    *out = is_first ? hg_view_slice(x, 1, 0, 1, 1) : *x;
    if (!at->trace->packing) return HG_OK;
    const hg_view *picks = &at->trace->packed[HG_PACKED_PICKS];
    const int64_t count = picks->shape.dims[0];
    if (!hg_shape_equal(&(hg_shape){2, {x->shape.dims[0], x->shape.dims[1]}},
                        &at->trace->packed[HG_PACKED_POSITIONS].shape))
        return HG_OK; /* they have been picked already */
    if (count == 0) {
        /* No step that reads this is kept, and one token is a size that every operator takes. */
        *out = hg_view_slice(x, 1, 0, 1, 1);
        return HG_OK;
    }
    *out = *x;
    if (is_first || count < x->shape.dims[1]) HG_TRY(hg_emit_gather(at, x, 1, picks, out));
    return is_first ? hg_emit_reshape(at, out, &(hg_shape){3, {count, 1, x->shape.dims[2]}}, out) : HG_OK;
}

static const hg_op ops[] = {
    {HG_OP_TOKEN_POSITIONS, {1, 1}, lower_positions, .flags = HG_OP_INTERNAL},
    {HG_OP_ROTARY, {3, 3}, lower_rotary, "heads:i interleaved:i scale:f", .flags = HG_OP_INTERNAL},
    {HG_OP_SELF_ATTENTION,
     {3, 4},
     lower_self_attention,
     "heads:i key_heads:i scale:f causal:i window:i",
     .flags = HG_OP_LAYER | HG_OP_INTERNAL},
    {HG_OP_CROSS_ATTENTION, {3, 3}, lower_cross_attention, "heads:i scale:f", .flags = HG_OP_LAYER | HG_OP_INTERNAL},
    {HG_OP_FRAMES, {1, 1}, lower_frames, "width:i hop:i", .flags = HG_OP_INTERNAL},
    {HG_OP_PICK_TOKENS, {1, 1}, lower_pick, "first:i", .flags = HG_OP_INTERNAL},
};

const hg_op_family hg_sequence_ops = {ops, HG_COUNT(ops), "layers"};
