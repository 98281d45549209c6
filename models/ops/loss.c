/* The losses of classifiers. */
#include <string.h>

#include "gemm/reference.h"
#include "models/ops/compose.h"
#include "models/ops/op.h"
#include "models/ops/reduce.h"

enum { SCORES, LABELS, WEIGHTS };
enum { NONE, SUM, MEAN };
enum { LABEL_COST = 60 };

typedef struct {
    hg_lanes lanes;
    bool ignores;
    int64_t ignored;
} labelling;

/* The output has each label's loss, and then each one's weight. */
static hg_status weigh_labels(const hg_step *step, const hg_host_range *range, hg_error *err) {
    labelling l;
    memcpy(&l, step->host.parameters, sizeof l);
    for (int64_t i = range->first; i < range->end; i++) {
        const int64_t label = ((const int64_t *)step->in[LABELS].data)[i];
        double loss = 0, weight = 0;
        if (!l.ignores || label != l.ignored) {
            if (label < 0 || label >= l.lanes.length)
                return hg_fail(err, HG_INVALID, "label %" PRId64 " is outside %" PRId64 " classes", label,
                               l.lanes.length);
            weight = step->in[WEIGHTS].data ? hg_reference_real(&step->in[WEIGHTS], label) : 1;
            loss = -weight * hg_reference_real(&step->in[SCORES], hg_lane_start(&l.lanes, i) + label * l.lanes.inner);
        }
        hg_reference_set_real(&step->out, i, loss);
        hg_reference_set_real(&step->out, step->host.units + i, weight);
    }
    return HG_OK;
}

static hg_status reduce_losses(hg_lowering *at, hg_view both, hg_view *out) {
    static const char *const names[] = {"none", "sum", "mean", NULL};
    int reduction;
    HG_TRY(hg_read_choice(at, "reduction", names, MEAN, &reduction));
    if (reduction != NONE) HG_TRY(hg_emit_reduce(at, &both, 1 << 1, HG_REDUCE_SUM, &both));
    const hg_view weights = hg_view_slice(&both, 0, 1, 1, 1);
    *out = hg_view_slice(&both, 0, 0, 1, 1);
    if (reduction == MEAN) HG_TRY(hg_emit_binary(at, HG_FN_DIV, out, &weights, out));
    at->kept_rows = reduction == NONE ? 1 << SCORES | 1 << LABELS : 0;
    return hg_emit_reshape(at, out, reduction == NONE ? &at->in[LABELS].shape : &(hg_shape){0}, out);
}

/* The variant is true if the scores are not yet logarithms of chances. */
static hg_status lower_loss(hg_lowering *at) {
    const hg_view *scores = &at->in[SCORES];
    const hg_type type = hg_view_type(scores), wide = type == HG_F64 ? type : HG_F32;
    HG_TRY(hg_check_real(at, SCORES));
    HG_TRY(hg_check_rank(at, SCORES, 2, HG_MAX_RANK));
    const hg_view one_class = hg_view_drop_axes(scores, 1 << 1);
    HG_TRY(hg_check_has_shape(at, LABELS, "the input of labels", one_class.shape));
    if (at->in[WEIGHTS].buffer)
        HG_TRY(hg_check_has_shape(at, WEIGHTS, "the input of weights", (hg_shape){1, {scores->shape.dims[1]}}));
    const labelling l = {hg_lanes_along(&scores->shape, 1), hg_node_attribute(at->node, "ignore_index"),
                         hg_node_int(at->node, "ignore_index", 0)};
    hg_host_call call = {weigh_labels, &l,
                         sizeof l,     hg_view_elements(&one_class),
                         LABEL_COST,   .in = {[SCORES] = *scores, [WEIGHTS] = at->in[WEIGHTS]}};
    HG_TRY(hg_emit_indices(at, LABELS, &call.in[LABELS]));
    if (at->node->op->variant) {
        HG_TRY(hg_emit_cast(at, scores, wide, &call.in[SCORES]));
        HG_TRY(hg_emit_softmax(at, &call.in[SCORES], 1 << 1, true, &call.in[SCORES]));
        if (hg_node_has_output(at->node, 1)) HG_TRY(hg_emit_cast(at, &call.in[SCORES], type, &at->out[1]));
    }
    hg_view both;
    HG_TRY(hg_emit_host(at, &call, wide, &(hg_shape){2, {2, call.units}}, &both));
    HG_TRY(reduce_losses(at, both, &at->out[0]));
    return hg_emit_cast(at, &at->out[0], type, &at->out[0]);
}

static const hg_op ops[] = {
    {"NegativeLogLikelihoodLoss", {2, 3}, lower_loss, "ignore_index:i reduction:s", .variant = false},
    {"SoftmaxCrossEntropyLoss", {2, 3}, lower_loss, "ignore_index:i reduction:s", .variant = true},
};

const hg_op_family hg_loss_ops = {ops, HG_COUNT(ops), "reductions"};
