/* The nodes that work on each token alone. Traced shapes and views tell what most of them do. */
#include <math.h>
#include <string.h>

#include "models/ops/quantised/grid.h"
#include "models/ops/runtime.h"
#include "models/passes/sequences/rewrite.h"

/* Where a value of the first graph has its tokens. With HG_NO_AXIS it is one row for the whole sequence. */
typedef struct {
    hg_shape shape;
    int axis;
} layout;

static hg_status mixes_tokens(const hg_rewriter *r) {
    return hg_fail(r->err, HG_UNSUPPORTED, "it is not known to work on each token alone");
}

static hg_status layout_of(const hg_rewriter *r, hg_value_id id, layout *out) {
    *out = (layout){*hg_survey_shape(r->survey, id), hg_survey_token_axis(r->survey, id)};
    if (out->axis == HG_SEVERAL_AXES || hg_shape_elements(&out->shape) == 0) return mixes_tokens(r);
    return out->axis < 0 || out->shape.dims[out->axis] % r->survey->probes[0].count == 0 ? HG_OK : mixes_tokens(r);
}

/* A token axis may hold several rows for each token. */
static int64_t rows_per_token(const hg_rewriter *r, const layout *l) {
    return l->axis < 0 ? 1 : l->shape.dims[l->axis] / r->survey->probes[0].count;
}

/* The tail of a shape that broadcasts against `pattern`: without the pattern's tokens and its leading axes of one. */
static hg_shape tail_of(const hg_rewriter *r, const hg_shape *shape, const layout *pattern) {
    const int rank = pattern->shape.rank, added = rank - shape->rank;
    hg_shape tail = {0};
    for (int axis = 0; axis < rank; axis++) {
        int64_t dim = axis == pattern->axis ? rows_per_token(r, pattern) : axis < added ? 1 : shape->dims[axis - added];
        bool is_leading = tail.rank == 0 && axis < (pattern->axis < 0 ? rank - 1 : pattern->axis);
        if (axis == pattern->axis ? dim > 1 : !is_leading || pattern->shape.dims[axis] > 1)
            tail.dims[tail.rank++] = dim;
    }
    return tail;
}

/* Counted from the end. */
static int64_t tail_axis(const hg_rewriter *r, const layout *l, int axis) {
    return axis - l->shape.rank + (axis < l->axis && rows_per_token(r, l) == 1);
}

static hg_status set_result(hg_rewriter *r, hg_value_id id, const hg_node *added, hg_shape tail) {
    r->counterparts[id] = hg_counterpart_of(hg_edit_add(&r->editor, added), tail);
    r->counterparts[id].is_picked = r->picks_tokens;
    return HG_OK;
}

/* The same operator, attributes and layer, on other inputs. */
static hg_node copy_of(hg_rewriter *r, const hg_node *node, const hg_value_id *inputs, size_t count) {
    hg_node draft = hg_edit_draft(&r->editor, node->op->name, inputs, count), copy = *node;
    copy.inputs = draft.inputs;
    copy.input_count = draft.input_count;
    copy.outputs = draft.outputs;
    copy.output_count = 1;
    return copy;
}

/* Looks up rows of a static table. */
static hg_status look_up(hg_rewriter *r, const hg_node *gather, hg_value_id indices, hg_value_id result) {
    const hg_value *table = &r->first->values[gather->inputs[0]];
    if (!table->is_static || table->shape.rank != 2 || hg_node_int(gather, "axis", 0) != 0) return mixes_tokens(r);
    hg_node copy = copy_of(r, gather, (hg_value_id[]){gather->inputs[0], indices}, 2);
    HG_TRY(set_result(r, result, &copy, (hg_shape){1, {table->shape.dims[1]}}));
    r->counterparts[result].is_picked = false;
    return HG_OK;
}

static bool only_reshapes(const hg_node *node) {
    return hg_node_is(node, "Reshape") || hg_node_is(node, "Flatten") || hg_node_is(node, "Squeeze") ||
           hg_node_is(node, "Unsqueeze") || (hg_node_is(node, HG_OP_TOKENS_BY_HEADS) && node->input_count == 1);
}

static bool keeps_elements(const hg_rewriter *r, const hg_node *node) {
    const hg_probe *probe = &r->survey->probes[0];
    const hg_view *in = hg_probe_traced(probe, node->inputs[0]), *out = hg_probe_traced(probe, node->outputs[0]);
    return in->buffer == out->buffer && hg_view_elements(in) == hg_view_elements(out) &&
           (only_reshapes(node) || hg_node_is(node, "Cast") || hg_node_is(node, "Identity") ||
            hg_node_is(node, "Expand"));
}

/* A value that depends on no token's id must be a row of a table for each position. */
static hg_status embed_positions(hg_rewriter *r, hg_value_id id) {
    const hg_node *node = NULL;
    for (hg_value_id at = id; !node || keeps_elements(r, node); at = node->inputs[0]) {
        const hg_value *value = &r->first->values[at];
        if (value->is_static || value->producer < 0 || r->first->nodes[value->producer].outputs[0] != at) break;
        node = &r->first->nodes[value->producer];
    }
    const hg_shape *shape = hg_survey_shape(r->survey, id);
    if (!node || !hg_node_is(node, "Gather") || shape->rank < 2 ||
        hg_survey_token_axis(r->survey, id) != shape->rank - 2)
        return hg_fail(r->err, HG_UNSUPPORTED, "%s varies with the length or with positions",
                       r->first->values[id].name);
    int64_t slope, offset;
    HG_TRY(hg_survey_positions(r->survey, node->inputs[1], &slope, &offset, r->err));
    hg_value_id indices = r->positions;
    if (!slope) indices = hg_edit_apply(&r->editor, "Mul", indices, hg_rewrite_constant(r, HG_I64, 0));
    if (offset) indices = hg_edit_apply(&r->editor, "Add", indices, hg_rewrite_constant(r, HG_I64, (double)offset));
    return look_up(r, node, indices, id);
}

/* An operand's counterpart, with the tail that it has against `pattern`. */
static hg_status aligned_tokens(hg_rewriter *r, hg_value_id id, const layout *pattern, hg_value_id *out) {
    hg_counterpart operand;
    layout l;
    HG_TRY(hg_rewrite_tokens(r, id, &operand));
    HG_TRY(layout_of(r, id, &l));
    const int added = pattern->shape.rank - l.shape.rank;
    if (operand.is_keys || added < 0 || (l.axis < 0 ? l.axis : l.axis + added) != pattern->axis) return mixes_tokens(r);
    const hg_shape tail = tail_of(r, &l.shape, pattern);
    if (hg_shape_elements(&tail) != hg_shape_elements(&operand.tail)) return mixes_tokens(r);
    *out = hg_rewrite_reshape(r, operand.id, &operand.tail, &tail);
    return HG_OK;
}

static hg_type type_of(const hg_rewriter *r, hg_value_id id) {
    const hg_value *value = &r->first->values[id];
    return value->is_static ? value->type : hg_view_type(hg_probe_traced(&r->survey->probes[0], id));
}

/* Whether a static value is the same for all tokens, and broadcasts against their tails as it is. */
static bool fits_tail(const hg_rewriter *r, const hg_value *value, const layout *pattern) {
    const hg_shape tail = tail_of(r, &pattern->shape, pattern);
    const int after_tokens = pattern->axis < 0 ? tail.rank : pattern->shape.rank - 1 - pattern->axis;
    return value->shape.rank <= tail.rank + 2 &&
           hg_shape_product(&value->shape, 0, (int)hg_max(value->shape.rank - after_tokens, 0)) == 1;
}

static hg_status any_operand(hg_rewriter *r, hg_value_id id, const layout *pattern, hg_value_id *out) {
    *out = id;
    if (id == HG_NO_VALUE) return HG_OK;
    if (r->first->values[id].is_static && fits_tail(r, &r->first->values[id], pattern)) return HG_OK;
    double scalar;
    HG_TRY(hg_survey_scalar(r->survey, id, &scalar, r->err));
    if (!isnan(scalar)) {
        *out = hg_rewrite_constant(r, type_of(r, id), scalar);
        return HG_OK;
    }
    if (!hg_rewrite_has_tokens(r, id) && r->counterparts[id].meaning == HG_MEANS_NOTHING)
        HG_TRY(embed_positions(r, id));
    return aligned_tokens(r, id, pattern, out);
}

/* Casts and factors may stand anywhere on the way to an attention, which takes the factors into its scale. */
static hg_status rewrite_scaling(hg_rewriter *r, const hg_node *node, bool *is_done) {
    const bool is_cast = hg_node_is(node, "Cast") || hg_node_is(node, "CastLike");
    const bool is_product = hg_node_is(node, "Mul"),
               is_swapped = is_product && !hg_rewrite_has_tokens(r, node->inputs[0]);
    const hg_type type = type_of(r, node->outputs[0]);
    double factor = NAN;
    if ((is_product || hg_node_is(node, "Div")) && hg_type_is_float(type))
        HG_TRY(hg_survey_scalar(r->survey, node->inputs[!is_swapped], &factor, r->err));
    *is_done = is_cast || !isnan(factor);
    if (!*is_done) return HG_OK;
    hg_counterpart *result = &r->counterparts[node->outputs[0]];
    HG_TRY(hg_rewrite_tokens(r, node->inputs[is_swapped], result));
    result->id = hg_edit_apply(&r->editor, is_cast ? "CastLike" : node->op->name, result->id,
                               hg_rewrite_constant(r, type, is_cast ? 0 : factor));
    result->scale = is_cast ? 1 : is_product ? result->scale * factor : result->scale / factor;
    if (is_cast) result->unscaled = result->id;
    return HG_OK;
}

static hg_status copy_on_operands(hg_rewriter *r, const hg_node *node, const layout *pattern, hg_node *out) {
    hg_value_id *inputs = hg_arena_array(&r->editor.scratch, node->input_count, sizeof *inputs, r->err);
    if (!inputs) return HG_NO_MEMORY;
    for (size_t i = 0; i < node->input_count; i++) {
        inputs[i] = node->inputs[i];
        if (i == 0 || !node->is_packed) HG_TRY(any_operand(r, node->inputs[i], pattern, &inputs[i]));
    }
    *out = copy_of(r, node, inputs, node->input_count);
    return HG_OK;
}

static hg_status rewrite_elementwise(hg_rewriter *r, const hg_node *node) {
    bool is_done;
    HG_TRY(rewrite_scaling(r, node, &is_done));
    if (is_done) return HG_OK;
    layout out;
    hg_node copy;
    HG_TRY(layout_of(r, node->outputs[0], &out));
    HG_TRY(copy_on_operands(r, node, &out, &copy));
    return set_result(r, node->outputs[0], &copy, tail_of(r, &out.shape, &out));
}

static bool names_last_axis(const hg_node *node, int rank) {
    const hg_attribute *axes = hg_node_attribute(node, hg_node_attribute(node, "axes") ? "axes" : "axis");
    if (!axes) return !hg_node_is(node, "Softmax") || node->opset >= 13 || rank == 2;
    return axes->count == 1 && (axes->ints[0] == -1 || axes->ints[0] == rank - 1);
}

/* A layer, a norm, a softmax or a reduction. */
static hg_status rewrite_along_channels(hg_rewriter *r, const hg_node *node) {
    const bool reduces = strncmp(node->op->name, "Reduce", strlen("Reduce")) == 0;
    layout in, out;
    HG_TRY(layout_of(r, node->inputs[0], &in));
    HG_TRY(layout_of(r, node->outputs[0], &out));
    const int last = in.shape.rank - 1;
    if (last < 0 || in.axis == last || out.shape.rank != in.shape.rank ||
        hg_shape_product(&in.shape, 0, last) != hg_shape_product(&out.shape, 0, last) ||
        (reduces ? out.shape.dims[last] != 1 : !names_last_axis(node, in.shape.rank)))
        return mixes_tokens(r);
    hg_node whole = *node, copy;
    if (reduces) whole.input_count = 1;
    HG_TRY(copy_on_operands(r, &whole, &in, &copy));
    hg_edit_set_ints(&r->editor, &copy, "axes", (int64_t[]){-1}, 1);
    hg_edit_set_int(&r->editor, &copy, "axis", -1);
    return set_result(r, node->outputs[0], &copy, tail_of(r, &out.shape, &in));
}

static bool keeps_order(const hg_node *transpose, const layout *in) {
    const hg_attribute *order = hg_node_attribute(transpose, "perm");
    const int rank = in->shape.rank;
    for (int i = 0, before = -1; i < rank; i++) {
        int axis = order ? (int)(order->ints[i] + rank) % rank : rank - 1 - i;
        if (axis == in->axis || in->shape.dims[axis] == 1) continue;
        if (axis < before) return false;
        before = axis;
    }
    return true;
}

/* A reshape, a transpose, or an Expand that repeats heads. */
static hg_status rewrite_arrangement(hg_rewriter *r, const hg_node *node) {
    hg_counterpart *result = &r->counterparts[node->outputs[0]];
    layout in, out;
    HG_TRY(hg_rewrite_tokens(r, node->inputs[0], result));
    HG_TRY(layout_of(r, node->inputs[0], &in));
    HG_TRY(layout_of(r, node->outputs[0], &out));
    if ((in.axis < 0) != (out.axis < 0)) return mixes_tokens(r);
    if (hg_node_is(node, "Transpose"))
        return rows_per_token(r, &in) == 1 && keeps_order(node, &in) ? HG_OK : mixes_tokens(r);
    if (hg_node_is(node, "TransposeMatrices"))
        return rows_per_token(r, &in) == 1 && in.axis >= 0 && in.axis >= in.shape.rank - 2 ? HG_OK : mixes_tokens(r);
    if (hg_node_is(node, "Expand")) {
        result->is_keys = true;
        return HG_OK;
    }
    bool keeps_tokens =
        in.axis < 0 || hg_shape_product(&in.shape, 0, in.axis) == hg_shape_product(&out.shape, 0, out.axis);
    return keeps_tokens ? HG_OK : mixes_tokens(r);
}

/* A token's channels keep their order. */
static hg_status rewrite_heads(hg_rewriter *r, const hg_node *node) {
    const int rank = hg_survey_shape(r->survey, node->outputs[0])->rank;
    if (hg_survey_token_axis(r->survey, node->outputs[0]) != rank - 2) return mixes_tokens(r);
    return hg_rewrite_tokens(r, node->inputs[0], &r->counterparts[node->outputs[0]]);
}

/* Evenly spaced entries of one axis. */
typedef struct {
    int64_t axis, first, count, step;
} part;

static bool find_part(const hg_probe *probe, const hg_node *node, hg_value_id result, part *out) {
    const hg_view *whole = hg_probe_traced(probe, node->inputs[0]);
    hg_view view = *hg_probe_traced(probe, result);
    const int rank = whole->shape.rank;
    if (hg_node_is(node, "Gather") && view.shape.rank == rank - 1)
        view = hg_view_insert_axis(&view, (int)(hg_node_int(node, "axis", 0) + rank) % rank);
    int axis = 0;
    while (axis < rank && view.shape.dims[axis] == whole->shape.dims[axis]) axis++;
    if (view.buffer != whole->buffer || axis == rank || whole->strides[axis] <= 0) return false;
    const int64_t stride = whole->strides[axis], count = view.shape.dims[axis];
    *out = (part){axis, (view.offset - whole->offset) / stride, count, count > 1 ? view.strides[axis] / stride : 1};
    const hg_view expected = hg_view_slice(whole, axis, out->first, count, out->step);
    return count > 0 && out->step > 0 && expected.offset == view.offset && hg_view_same_layout(&expected, &view);
}

static hg_status rewrite_part(hg_rewriter *r, const hg_node *node, hg_value_id result) {
    part p, other;
    if (!find_part(&r->survey->probes[0], node, result, &p)) return mixes_tokens(r);
    for (size_t i = 1; i < r->survey->probe_count; i++)
        if (!find_part(&r->survey->probes[i], node, result, &other) || memcmp(&p, &other, sizeof p) != 0)
            return mixes_tokens(r);
    layout in;
    HG_TRY(layout_of(r, node->inputs[0], &in));
    if (p.axis == in.axis) {
        /* A classifier's other tokens were dropped after its last attention. */
        bool is_first = p.first == 0 && p.count == 1 && rows_per_token(r, &in) == 1;
        if (!is_first || !r->picks_tokens || r->kind != HG_SEQUENCES_CLASSIFIER) return mixes_tokens(r);
        return hg_rewrite_tokens(r, node->inputs[0], &r->counterparts[result]);
    }
    hg_editor *editor = &r->editor;
    const int64_t bounds[] = {p.first, p.first + (p.count - 1) * p.step + 1, tail_axis(r, &in, (int)p.axis), p.step};
    hg_value_id inputs[1 + HG_COUNT(bounds)];
    HG_TRY(aligned_tokens(r, node->inputs[0], &in, &inputs[0]));
    for (size_t i = 0; i < HG_COUNT(bounds); i++) inputs[1 + i] = hg_edit_ints(editor, &bounds[i], 1);
    hg_node slice = hg_edit_draft(editor, "Slice", inputs, HG_COUNT(inputs));
    hg_shape shape = in.shape;
    shape.dims[p.axis] = p.count;
    return set_result(r, result, &slice, tail_of(r, &shape, &in));
}

static hg_status rewrite_parts(hg_rewriter *r, const hg_node *node) {
    for (size_t i = 0; i < node->output_count; i++)
        if (hg_node_has_output(node, i)) HG_TRY(rewrite_part(r, node, node->outputs[i]));
    return HG_OK;
}

static hg_status rewrite_gather(hg_rewriter *r, const hg_node *node) {
    if (!hg_rewrite_has_tokens(r, node->inputs[1])) return rewrite_parts(r, node);
    hg_counterpart ids;
    HG_TRY(hg_rewrite_tokens(r, node->inputs[1], &ids));
    if (ids.is_keys || ids.is_picked || hg_shape_elements(&ids.tail) != 1) return mixes_tokens(r);
    return look_up(r, node, hg_rewrite_reshape(r, ids.id, &ids.tail, &(hg_shape){0}), node->outputs[0]);
}

static hg_status rewrite_concat(hg_rewriter *r, const hg_node *node) {
    layout out;
    HG_TRY(layout_of(r, node->outputs[0], &out));
    const int axis = (int)(hg_node_int(node, "axis", 0) + out.shape.rank) % out.shape.rank;
    if (axis == out.axis) {
        /* The engine's own cache takes the past's place. */
        hg_counterpart *result = &r->counterparts[node->outputs[0]];
        if (node->input_count != 2 || r->counterparts[node->inputs[0]].meaning != HG_MEANS_PAST) return mixes_tokens(r);
        HG_TRY(hg_rewrite_tokens(r, node->inputs[1], result));
        result->is_keys = true;
        return HG_OK;
    }
    for (size_t i = 0; i < node->input_count; i++)
        if (!hg_rewrite_has_tokens(r, node->inputs[i])) return mixes_tokens(r);
    hg_node copy;
    HG_TRY(copy_on_operands(r, node, &out, &copy));
    hg_edit_set_int(&r->editor, &copy, "axis", tail_axis(r, &out, axis));
    return set_result(r, node->outputs[0], &copy, tail_of(r, &out.shape, &out));
}

hg_status hg_rewrite_tokenwise(hg_rewriter *r, const hg_node *node) {
    static const struct {
        const char *op;
        hg_status (*rewrite)(hg_rewriter *r, const hg_node *node);
    } ways[] = {
        {"Linear", rewrite_along_channels},
        {"LayerNormalization", rewrite_along_channels},
        {"RMSNormalization", rewrite_along_channels},
        {"Norm", rewrite_along_channels},
        {"RmsNorm", rewrite_along_channels},
        {"Softmax", rewrite_along_channels},
        {"ReduceMean", rewrite_along_channels},
        {"ReduceSum", rewrite_along_channels},
        {"ReduceL2", rewrite_along_channels},
        {"Transpose", rewrite_arrangement},
        {"TransposeMatrices", rewrite_arrangement},
        {"Expand", rewrite_arrangement},
        {"SplitHeads", rewrite_heads},
        {"JoinHeads", rewrite_heads},
        {"Slice", rewrite_parts},
        {"Split", rewrite_parts},
        {"Gather", rewrite_gather},
        {"Concat", rewrite_concat},
        {"Cast", rewrite_elementwise},
        {HG_OP_REGRID, rewrite_elementwise},
        {"CastLike", rewrite_elementwise},
    };
    if (hg_node_grid(node).is_dynamic)
        return hg_fail(r->err, HG_UNSUPPORTED, "it quantises all the tokens of a run with one scale");
    if (only_reshapes(node)) return rewrite_arrangement(r, node);
    for (size_t i = 0; i < HG_COUNT(ways); i++)
        if (hg_node_is(node, ways[i].op)) return ways[i].rewrite(r, node);
    for (size_t i = 0; i < hg_elementwise_ops.count; i++)
        if (node->op == &hg_elementwise_ops.ops[i]) return rewrite_elementwise(r, node);
    return mixes_tokens(r);
}
