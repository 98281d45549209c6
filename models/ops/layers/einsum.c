/* An Einsum of one or two operands; models/passes/layers/einsum.c cuts longer ones into pairs.
 *
 * With two, a and b, it is a batch of products. The equation and b's shape alone say what each axis of b is for, so b
 * can be packed before a's shape is known. */
#include <inttypes.h>

#include "models/bind/chain.h"
#include "models/ops/layers/equation.h"
#include "models/ops/matmul.h"
#include "models/ops/op.h"
#include "models/ops/reduce.h"

/* A label for each axis. Those under an ellipsis count from 1, from the last. */
typedef struct {
    int count;
    unsigned char items[3 * HG_MAX_RANK];
} labels;

typedef struct {
    hg_view view;
    labels axes;
} operand;

typedef struct {
    hg_term terms[3];
    const hg_term *result;
    int64_t sizes[HG_LABELS];
    labels batch, depth, columns; /* of b. It lacks, or only broadcasts along, the others */
} contraction;

static int find(const labels *list, int label) {
    for (int i = 0; i < list->count; i++)
        if (list->items[i] == label) return i;
    return -1;
}

static void append(labels *list, int label) { list->items[list->count++] = (unsigned char)label; }

static labels joined(labels a, const labels *b, const labels *c) {
    for (int i = 0; i < b->count; i++) append(&a, b->items[i]);
    for (int i = 0; i < c->count; i++) append(&a, c->items[i]);
    return a;
}

static bool covers(const hg_term *term, int label) {
    return hg_term_has(term, (char)(label <= HG_MAX_RANK ? HG_ELLIPSIS : label));
}

static int64_t size_of(const contraction *c, const labels *list) {
    int64_t size = 1;
    for (int i = 0; i < list->count; i++) size *= c->sizes[list->items[i]];
    return size;
}

static labels spell_out(const hg_term *term, int ellipsis_rank) {
    labels list = {0};
    for (const char *label = term->labels; *label; label++) {
        for (int i = ellipsis_rank; i > 0 && *label == HG_ELLIPSIS; i--) append(&list, i);
        if (*label != HG_ELLIPSIS) append(&list, *label);
    }
    return list;
}

static int ellipsis_rank(const hg_term *term, int rank) {
    return hg_term_has(term, HG_ELLIPSIS) ? rank + 1 - (int)strlen(term->labels) : 0;
}

/* A repeated label becomes one axis, along the diagonal. Axes of size 1 are dropped. */
static hg_status read_operand(contraction *c, size_t input, const hg_view *x, operand *out, hg_error *err) {
    const labels all = spell_out(&c->terms[input], ellipsis_rank(&c->terms[input], x->shape.rank));
    if (all.count != x->shape.rank)
        return hg_fail(err, HG_INVALID, "shape %s does not fit the term \"%s\"", hg_shape_format(&x->shape).text,
                       c->terms[input].labels);
    *out = (operand){.view = {x->buffer, .offset = x->offset}};
    for (int axis = 0; axis < all.count; axis++) {
        const int64_t dim = x->shape.dims[axis];
        int64_t *size = &c->sizes[all.items[axis]];
        if (dim != x->shape.dims[find(&all, all.items[axis])] || (dim != 1 && *size != 1 && dim != *size))
            return hg_fail(err, HG_INVALID, "axis %d of shape %s differs in size from another with its label", axis,
                           hg_shape_format(&x->shape).text);
        if (dim == 1) continue;
        if (find(&out->axes, all.items[axis]) < 0) append(&out->axes, all.items[axis]);
        const int place = find(&out->axes, all.items[axis]);
        out->view.shape.dims[place] = *size = dim;
        out->view.strides[place] += x->strides[axis];
    }
    out->view.shape.rank = out->axes.count;
    return HG_OK;
}

static hg_status read_equation(const hg_node *node, contraction *out, hg_error *err) {
    *out = (contraction){.result = &out->terms[node->input_count]};
    for (int label = 0; label < HG_LABELS; label++) out->sizes[label] = 1;
    return hg_equation_read(hg_node_text(node, "equation", ""), node->input_count, out->terms, err);
}

static hg_status read_second(contraction *c, const hg_view *x, operand *b, hg_error *err) {
    HG_TRY(read_operand(c, 1, x, b, err));
    for (int i = 0; i < b->axes.count; i++) {
        const int label = b->axes.items[i];
        const bool is_shared = covers(&c->terms[0], label), stays = covers(c->result, label);
        if (is_shared || stays) append(!stays ? &c->depth : is_shared ? &c->batch : &c->columns, label);
    }
    return HG_OK;
}

/* With just these axes: it is summed along its others, and repeated along those that it lacks. */
static hg_status arrange(hg_lowering *at, const contraction *c, const operand *x, labels axes, hg_view *out) {
    if (axes.count > HG_MAX_RANK)
        return hg_fail(at->err, HG_UNSUPPORTED, "the equation needs a tensor of more than %d axes", HG_MAX_RANK);
    hg_view source = x->view;
    unsigned summed = 0;
    for (int i = 0; i < x->axes.count; i++) summed |= (unsigned)(find(&axes, x->axes.items[i]) < 0) << i;
    if (summed) HG_TRY(hg_emit_reduce(at, &source, summed, HG_REDUCE_SUM, &source));
    *out = (hg_view){source.buffer, {.rank = axes.count}, .offset = source.offset};
    for (int i = 0; i < axes.count; i++) {
        const int place = find(&x->axes, axes.items[i]);
        out->shape.dims[i] = c->sizes[axes.items[i]];
        out->strides[i] = place < 0 ? 0 : source.strides[place];
    }
    return hg_check_shape(at, &out->shape);
}

/* The last axis of the batch stays apart, since a step has a stride for each of two. */
static hg_status as_matrices(hg_lowering *at, const contraction *c, const operand *x, const labels *rows,
                             const labels *columns, hg_view *out) {
    HG_TRY(arrange(at, c, x, joined(c->batch, rows, columns), out));
    const int end = c->batch.count, last = (int)hg_max(end - 1, 0);
    const hg_shape shape = {4,
                            {hg_shape_product(&out->shape, 0, last), hg_shape_product(&out->shape, last, end),
                             size_of(c, rows), size_of(c, columns)}};
    return hg_emit_reshape(at, out, &shape, out);
}

static hg_status multiply(hg_lowering *at, const contraction *c, const operand *a, const operand *b, operand *out) {
    labels rows = {0};
    for (int i = 0; i < a->axes.count; i++)
        if (covers(c->result, a->axes.items[i]) && find(&c->batch, a->axes.items[i]) < 0)
            append(&rows, a->axes.items[i]);
    hg_view left, right, product;
    if (at->node->is_packed) {
        const int64_t groups = size_of(c, &c->batch);
        HG_TRY(arrange(at, c, a, joined(rows, &c->batch, &c->depth), &left));
        HG_TRY(hg_emit_reshape(at, &left, &(hg_shape){2, {size_of(c, &rows), groups * size_of(c, &c->depth)}}, &left));
        HG_TRY(hg_emit_linear(at, &left, groups, groups * size_of(c, &c->columns), &product));
        out->axes = joined(rows, &c->batch, &c->columns);
    } else {
        HG_TRY(as_matrices(at, c, a, &rows, &c->depth, &left));
        HG_TRY(as_matrices(at, c, b, &c->depth, &c->columns, &right));
        HG_TRY(c->depth.count ? hg_emit_matmul(at, &left, &right, 1, &product)
                              : hg_emit_binary(at, HG_FN_MUL, &left, &right, &product));
        out->axes = joined(c->batch, &rows, &c->columns);
    }
    hg_shape shape = {.rank = out->axes.count};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = c->sizes[out->axes.items[i]];
    return hg_emit_reshape(at, &product, &shape, &out->view);
}

static uint32_t kept_rows(const hg_lowering *at, const contraction *c, const labels *result) {
    uint32_t kept = 0;
    for (size_t i = 0; i < at->node->input_count && result->count > 0; i++) {
        const labels axes = spell_out(&c->terms[i], ellipsis_rank(&c->terms[i], at->in[i].shape.rank));
        if (axes.count > 0 && axes.items[0] == result->items[0] &&
            !memchr(axes.items + 1, axes.items[0], axes.count - 1))
            kept |= hg_input_bit(i);
    }
    return kept;
}

static hg_status lower_einsum(hg_lowering *at) {
    const bool is_pair = at->node->input_count == 2;
    contraction c;
    HG_TRY(read_equation(at->node, &c, at->err));
    int widest = 0;
    for (int i = 0; i <= is_pair; i++) widest = (int)hg_max(widest, ellipsis_rank(&c.terms[i], at->in[i].shape.rank));
    const labels result = spell_out(c.result, widest);
    if (result.count > HG_MAX_RANK)
        return hg_fail(at->err, HG_UNSUPPORTED, "the output has %d axes; the limit is %d", result.count, HG_MAX_RANK);
    hg_view x = at->in[0], y = at->in[1], *out = &at->out[0];
    operand a, b;
    if (is_pair) HG_TRY(hg_check_same_type(at, &x, &y));
    if (is_pair) HG_TRY(hg_emit_wide(at, &x, &x));
    if (is_pair && !at->node->is_packed) HG_TRY(hg_emit_wide(at, &y, &y));
    HG_TRY(read_operand(&c, 0, &x, &a, at->err));
    if (is_pair) HG_TRY(read_second(&c, &y, &b, at->err));
    if (is_pair) HG_TRY(multiply(at, &c, &a, &b, &a));
    HG_TRY(arrange(at, &c, &a, result, out));
    at->kept_rows = kept_rows(at, &c, &result);
    return hg_emit_cast(at, out, hg_view_type(&at->in[0]), out);
}

static bool can_pack_einsum(const hg_node *node, const hg_shape *weights) {
    contraction c;
    operand b;
    hg_error ignored;
    return read_equation(node, &c, &ignored) == HG_OK &&
           read_second(&c, &(hg_view){.shape = *weights}, &b, &ignored) == HG_OK && c.depth.count > 0 &&
           hg_shape_elements(weights) > 0;
}

static hg_status describe_einsum(hg_lowering *at, hg_view *weights, hg_weights *out) {
    contraction c;
    operand b;
    HG_TRY(read_equation(at->node, &c, at->err));
    HG_TRY(read_second(&c, weights, &b, at->err));
    HG_TRY(arrange(at, &c, &b, joined(c.depth, &c.batch, &c.columns), weights));
    const int64_t groups = size_of(&c, &c.batch), outputs = size_of(&c, &c.columns);
    HG_TRY(hg_emit_reshape(at, weights, &(hg_shape){2, {size_of(&c, &c.depth), groups * outputs}}, weights));
    HG_TRY(hg_describe_linear(at, weights, out));
    out->groups = groups;
    out->outputs = outputs;
    out->is_windowed = groups > 1;
    return HG_OK;
}

static const hg_op ops[] = {
    {"Einsum", {1, HG_OP_ANY}, .attributes = "equation:s"},
    {"EinsumOfOne", {1, 1}, lower_einsum, "equation:s", .flags = HG_OP_INTERNAL},
    {"EinsumOfTwo",
     {2, 2},
     lower_einsum,
     "equation:s",
     .flags = HG_OP_LAYER | HG_OP_INTERNAL,
     .can_pack = can_pack_einsum,
     .describe_weights = describe_einsum},
};

const hg_op_family hg_einsum_ops = {ops, HG_COUNT(ops), "layers"};
