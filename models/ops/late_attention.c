#include "models/ops/late_attention.h"

#include "models/bind/chain.h"
#include "models/bind/widen.h"
#include "models/ops/matmul.h"

enum { MOST_STEPS = 12, MOST_MASKS = 3 };

typedef struct {
    int64_t queries, keys;
    hg_type type; /* of the weights */
    bool has_softmax;
    double scale;
    int mask_count;
    const hg_traced *masks[MOST_MASKS]; /* the maps that apply them, from the last */
    const hg_traced *product;
} lineage;

static bool fits_f32(const hg_view *view) {
    return hg_view_type(view) == HG_F32 || hg_view_type(view) == HG_F16 || hg_view_type(view) == HG_BF16;
}

static bool is_plain(const hg_view *view) {
    return view->offset == 0 && hg_view_elements(view) == view->buffer->elements &&
           hg_view_is_dense(view, hg_order_row_major());
}

/* The step that wrote all the view's elements, in that order. */
static const hg_traced *plain_writer(const hg_view *view) {
    const hg_buffer *buffer = view->buffer;
    if (!fits_f32(view) || buffer->role != HG_BUFFER_COMPUTED || buffer->writer_count != 1 || !buffer->writer)
        return NULL;
    return is_plain(view) && is_plain(&buffer->writer->out) ? buffer->writer : NULL;
}

static bool has_matrices(const hg_shape *shape, const lineage *l) {
    return shape->rank >= 3 && shape->dims[shape->rank - 2] == l->queries && shape->dims[shape->rank - 1] == l->keys;
}

/* The same numbers, with each axis that only repeats them cut to one entry. */
static hg_view without_repeats(const hg_view *view) {
    hg_view result = *view;
    for (int axis = 0; axis < result.shape.rank; axis++)
        if (result.strides[axis] == 0) result.shape.dims[axis] = 1;
    return result;
}

/* Whether it is one number, so low that adding a score to it changes nothing. */
static bool swallows_scores(const hg_view *view) {
    return hg_view_is_known(view) && view->buffer->elements == 1 && hg_view_real(view, 0) <= -1e30;
}

/* Which input of a map that adds a mask, or chooses by one, is the scores. -1 for any other map. */
static int masked_input(const hg_traced *map) {
    const hg_link *link = &map->step.map.links[0];
    if (link->function != HG_FN_SELECT) return link->function == HG_FN_ADD ? 0 : -1;
    return swallows_scores(&map->in[1]) ? 2 : swallows_scores(&map->in[2]) ? 1 : -1;
}

/* A file's own rounding is kept, but for the one that gives a 16-bit product its weights. */
static bool must_round(const hg_traced *copy, const lineage *l) {
    const hg_type type = hg_view_type(&copy->out);
    return hg_traced_is_cast(copy) && type != HG_F32 && (l->has_softmax || type != l->type);
}

/* Gives the scores as they came into the map, or NULL. Going back, masks come after the softmax and before factors. */
static const hg_view *pass_map(const hg_traced *map, lineage *l) {
    const hg_link *link = &map->step.map.links[0];
    if (map->step.map.link_count == 0) return must_round(map, l) ? NULL : map->in;
    if (map->step.map.link_count > 1 || !l->has_softmax || link->is_swapped) return NULL;
    if (link->input < 0) {
        l->scale *= link->function == HG_FN_MUL ? link->scalar : 1 / link->scalar;
        return link->function == HG_FN_MUL || link->function == HG_FN_DIV ? map->in : NULL;
    }
    const int input = masked_input(map);
    if (input < 0 || l->mask_count == MOST_MASKS || l->scale != 1 || !has_matrices(&map->out.shape, l) ||
        (l->mask_count > 0 && !hg_shape_equal(&map->out.shape, &l->masks[0]->out.shape)))
        return NULL;
    l->masks[l->mask_count++] = map;
    return &map->in[input];
}

static bool pass_softmax(const hg_softmax_step *softmax, lineage *l) {
    const bool is_first = !l->has_softmax;
    l->has_softmax = true;
    return is_first && !softmax->is_log && softmax->lanes.length == l->keys && softmax->lanes.inner == 1;
}

static bool find_lineage(const hg_view *weights, lineage *l) {
    const hg_traced *step = plain_writer(weights);
    for (int i = 0; step && step->step.kind != HG_STEP_GEMM; i++) {
        const bool is_softmax = step->step.kind == HG_STEP_SOFTMAX && pass_softmax(&step->step.softmax, l);
        const hg_view *scores = is_softmax ? step->in : step->step.kind == HG_STEP_MAP ? pass_map(step, l) : NULL;
        step = scores && i < MOST_STEPS ? plain_writer(scores) : NULL;
    }
    l->product = step;
    return step && l->has_softmax && !step->is_packed && step->step.gemm.m == l->queries &&
           step->step.gemm.n == l->keys;
}

/* Weights that are an output must be stored anyway. */
static bool are_shown(const hg_graph *graph, hg_value_id id) {
    for (int i = 0; i < MOST_STEPS && id != HG_NO_VALUE && graph->values[id].producer >= 0; i++) {
        for (size_t output = 0; output < graph->output_count; output++)
            if (graph->output_values[output] == id) return true;
        const hg_node *node = &graph->nodes[graph->values[id].producer];
        if (node->layer >= 0) break;
        id = hg_node_input(node, 0);
    }
    return false;
}

/* As f32 [batch, heads, rows, columns]. */
static hg_status arrange(hg_lowering *at, const hg_view *x, const hg_attention_step *step, hg_view *out) {
    const int64_t *last = x->shape.dims + x->shape.rank - 2;
    HG_TRY(hg_emit_cast(at, x, HG_F32, out));
    return hg_emit_reshape(at, out, &(hg_shape){4, {step->batch, step->heads, last[0], last[1]}}, out);
}

/* What the masks make of scores that are all zero. */
static hg_status join_masks(hg_lowering *at, const lineage *l, hg_view *out) {
    HG_TRY(hg_new_filled(at, HG_F32, 0, &(hg_shape){0}, out));
    for (int i = l->mask_count; i-- > 0;) {
        const hg_traced *map = l->masks[i];
        hg_view in[] = {without_repeats(&map->in[0]), without_repeats(&map->in[1]), without_repeats(&map->in[2])};
        in[masked_input(map)] = *out;
        if (map->in[2].buffer) {
            hg_chain chain = hg_chain_start(&in[0]);
            hg_chain_select(&chain, &in[1], &in[2]);
            HG_TRY(hg_chain_emit(at, &chain, HG_F32, out));
        } else if (i + 1 < l->mask_count) {
            HG_TRY(hg_emit_binary(at, HG_FN_ADD, &in[0], &in[1], out));
        } else {
            HG_TRY(hg_emit_cast(at, &in[1], HG_F32, out));
        }
    }
    return hg_broadcast(at, out, &l->masks[0]->out.shape, out);
}

hg_status hg_emit_late_attention(hg_lowering *at) {
    const hg_view *weights = &at->in[0];
    hg_view values = at->in[1];
    const int rank = weights->shape.rank;
    if (rank < 3 || values.shape.rank != rank || !fits_f32(&values) || hg_view_elements(&values) == 0 ||
        values.shape.dims[rank - 2] != weights->shape.dims[rank - 1])
        return HG_OK;
    lineage l = {weights->shape.dims[rank - 2], weights->shape.dims[rank - 1], hg_view_type(weights), .scale = 1};
    hg_shape expected = weights->shape, result = weights->shape;
    expected.dims[rank - 2] = l.keys;
    expected.dims[rank - 1] = result.dims[rank - 1] = values.shape.dims[rank - 1];
    if (!hg_view_try_broadcast(&values, &expected, &values) || !find_lineage(weights, &l) ||
        are_shown(at->trace->graph, at->node->inputs[0]))
        return HG_OK;

    /* A mask usually repeats over the heads, so its axes are the ones to keep. */
    const hg_shape *axes = l.mask_count > 0 ? &l.masks[0]->out.shape : &weights->shape;
    const hg_gemm_step *gemm = &l.product->step.gemm;
    const int64_t heads = axes->dims[axes->rank - 3];
    const hg_attention_step step = {.batch = hg_shape_product(axes, 0, axes->rank - 3),
                                    .heads = heads,
                                    .key_heads = heads,
                                    .queries = l.queries,
                                    .keys = l.keys,
                                    .depth = gemm->k,
                                    .value_depth = result.dims[rank - 1],
                                    .scale = (float)(l.scale * gemm->alpha)};
    hg_traced fused = {.step = {.kind = HG_STEP_ATTENTION, .attention = step},
                       .in = {l.product->in[HG_GEMM_A], hg_view_swap_last(&l.product->in[HG_GEMM_B]), values}};
    for (int i = 0; i < HG_ATTENTION_MASK; i++) {
        HG_TRY(arrange(at, &fused.in[i], &step, &fused.in[i]));
        HG_TRY(hg_emit_rows(at, &fused.in[i], &fused.in[i]));
    }
    hg_view *mask = &fused.in[HG_ATTENTION_MASK];
    if (l.mask_count > 0) HG_TRY(join_masks(at, &l, mask));
    if (l.mask_count > 0) HG_TRY(arrange(at, mask, &step, mask));
    const hg_shape shape = {4, {step.batch, heads, step.queries, step.value_depth}};
    const hg_order order = hg_shape_equal(&shape, &result) ? (hg_order){{0, 2, 1, 3}} : hg_order_row_major();
    HG_TRY(hg_new_view(at, HG_F32, &shape, order, &fused.out));
    HG_TRY(hg_emit(at, &fused));
    return hg_emit_reshape(at, &fused.out, &result, &at->out[0]);
}
