/* Before opset 7, an operator's second input could broadcast from any axis of its first. */
#include <inttypes.h>

#include "models/ops/op.h"

/* Gives the first input as many more axes as the second has after those that it stands for. */
static hg_status lower_align(hg_lowering *at) {
    const int64_t axis = hg_node_int(at->node, "axis", 0), spare = at->in[1].shape.rank - at->in[0].shape.rank;
    hg_view *out = &at->out[0];
    *out = at->in[0];
    if (hg_view_elements(out) == 1 || spare == 0) return HG_OK;
    if (axis < 0 || axis > spare)
        return hg_fail(at->err, HG_INVALID, "shape %s does not fit %s from axis %" PRId64,
                       hg_shape_format(&out->shape).text, hg_shape_format(&at->in[1].shape).text, axis);
    for (int64_t i = axis; i < spare; i++) *out = hg_view_insert_axis(out, out->shape.rank);
    return HG_OK;
}

static const hg_op ops[] = {
    {"AlignAxes", {2, 2}, lower_align, "axis:i", .flags = HG_OP_INTERNAL | HG_OP_SHAPE_ONLY},
};

const hg_op_family hg_old_opset_ops = {ops, HG_COUNT(ops), "layout"};
