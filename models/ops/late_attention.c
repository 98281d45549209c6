#include "models/ops/late_attention.h"

#include "models/bind/chain.h"
#include "models/ops/matmul.h"

enum { MOST_STEPS = 12 };

typedef struct {
    int64_t queries, keys;
    bool has_softmax;
    double scale;
    const hg_view *mask;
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

/* Going back, a mask comes after the softmax and before any factor. */
static bool pass_map(const hg_traced *map, lineage *l) {
    const hg_link *link = &map->step.map.links[0];
    if (map->step.map.link_count == 0) return true;
    if (map->step.map.link_count > 1 || !l->has_softmax || link->is_swapped) return false;
    if (link->input < 0) {
        l->scale *= link->function == HG_FN_MUL ? link->scalar : 1 / link->scalar;
        return link->function == HG_FN_MUL || link->function == HG_FN_DIV;
    }
    if (link->function != HG_FN_ADD || l->mask || l->scale != 1 || !has_matrices(&map->out.shape, l)) return false;
    l->mask = &map->in[link->input];
    return true;
}

static bool pass_softmax(const hg_softmax_step *softmax, lineage *l) {
    const bool is_first = !l->has_softmax;
    l->has_softmax = true;
    return is_first && !softmax->is_log && softmax->lanes.length == l->keys && softmax->lanes.inner == 1;
}

static bool find_lineage(const hg_view *weights, lineage *l) {
    const hg_traced *step = plain_writer(weights);
    for (int i = 0; step && step->step.kind != HG_STEP_GEMM; i++, step = plain_writer(&step->in[0])) {
        const bool passes = step->step.kind == HG_STEP_SOFTMAX ? pass_softmax(&step->step.softmax, l)
                                                               : step->step.kind == HG_STEP_MAP && pass_map(step, l);
        if (!passes || i == MOST_STEPS) return false;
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

hg_status hg_emit_late_attention(hg_lowering *at) {
    const hg_view *weights = &at->in[0];
    hg_view values = at->in[1];
    const int rank = weights->shape.rank;
    if (rank < 3 || values.shape.rank != rank || !fits_f32(&values) || hg_view_elements(&values) == 0 ||
        values.shape.dims[rank - 2] != weights->shape.dims[rank - 1])
        return HG_OK;
    lineage l = {weights->shape.dims[rank - 2], weights->shape.dims[rank - 1], .scale = 1};
    hg_shape expected = weights->shape, result = weights->shape;
    expected.dims[rank - 2] = l.keys;
    expected.dims[rank - 1] = result.dims[rank - 1] = values.shape.dims[rank - 1];
    if (!hg_view_try_broadcast(&values, &expected, &values) || !find_lineage(weights, &l) ||
        are_shown(at->trace->graph, at->node->inputs[0]))
        return HG_OK;

    /* A mask usually repeats over the heads, so its axes are the ones to keep. */
    const hg_shape *axes = l.mask ? &l.mask->shape : &weights->shape;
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
    if (l.mask) HG_TRY(arrange(at, l.mask, &step, &fused.in[HG_ATTENTION_MASK]));
    const hg_shape shape = {4, {step.batch, heads, step.queries, step.value_depth}};
    const hg_order order = hg_shape_equal(&shape, &result) ? (hg_order){{0, 2, 1, 3}} : hg_order_row_major();
    HG_TRY(hg_new_view(at, HG_F32, &shape, order, &fused.out));
    HG_TRY(hg_emit(at, &fused));
    return hg_emit_reshape(at, &fused.out, &result, &at->out[0]);
}
