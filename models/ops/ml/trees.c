/* Ensembles of decision trees. */
#include <math.h>
#include <string.h>

#include "gemm/reference.h"
#include "models/ops/compose.h"
#include "models/ops/op.h"
#include "models/ops/reduce.h"

enum { ROWS, BRANCHES, LEAVES, ROOTS, MEMBERS };
enum { AT_MOST, BELOW, AT_LEAST, ABOVE, EQUAL, UNEQUAL, MEMBER };
enum { AVERAGE, SUM, MIN, MAX };
enum { NO_TRANSFORM, SOFTMAX, LOGISTIC };
/* A row meets each branch once at most, unless trees share some. That may not make its work quadratic. */
enum { TREE_COST = 200, MOST_SHARED_BRANCHES = 64 };

typedef struct {
    double split;
    int64_t feature, mode, first_member, end_member;
    int64_t next[2]; /* if false, and if true: a branch, or the complement of a leaf */
    bool takes_nan;
} branch;

typedef struct {
    int64_t target;
    double weight;
} leaf;

typedef struct {
    int64_t features, targets, trees, branches, aggregate;
} forest;

static bool holds(const branch *b, double x, const hg_operand *members) {
    if (isnan(x)) return b->takes_nan;
    switch (b->mode) {
    case AT_MOST: return x <= b->split;
    case BELOW: return x < b->split;
    case AT_LEAST: return x >= b->split;
    case ABOVE: return x > b->split;
    case EQUAL: return x == b->split;
    case UNEQUAL: return x != b->split;
    default: break;
    }
    for (int64_t i = b->first_member; i < b->end_member; i++)
        if (hg_reference_real(members, i) == x) return true;
    return false;
}

/* A target that no leaf names scores zero. */
static hg_status score_rows(const hg_step *step, const hg_host_range *range, hg_error *err) {
    forest f;
    memcpy(&f, step->host.parameters, sizeof f);
    const branch *branches = step->in[BRANCHES].data;
    for (int64_t row = range->first; row < range->end; row++) {
        double *scores = (double *)step->out.data + row * f.targets;
        for (int64_t i = 0; i < f.targets; i++) scores[i] = f.aggregate >= MIN ? NAN : 0;
        for (int64_t tree = 0, left = f.branches + MOST_SHARED_BRANCHES * f.trees; tree < f.trees; tree++) {
            int64_t at = ((const int64_t *)step->in[ROOTS].data)[tree];
            while (at >= 0) {
                if (left-- == 0)
                    return hg_fail(err, HG_INVALID, "tree %" PRId64 " has a cycle, or shares too many branches", tree);
                const double x = hg_reference_real(&step->in[ROWS], row * f.features + branches[at].feature);
                at = branches[at].next[holds(&branches[at], x, &step->in[MEMBERS])];
            }
            const leaf *l = (const leaf *)step->in[LEAVES].data + ~at;
            double *score = &scores[l->target];
            *score = f.aggregate == MIN   ? fmin(*score, l->weight)
                     : f.aggregate == MAX ? fmax(*score, l->weight)
                                          : *score + l->weight;
        }
        for (int64_t i = 0; i < f.targets && f.aggregate >= MIN; i++) scores[i] = isnan(scores[i]) ? 0 : scores[i];
    }
    return HG_OK;
}

static int64_t length_of(const hg_node *node, const char *name) {
    const hg_attribute *list = hg_node_attribute(node, name);
    return !list ? 0 : list->tensor ? hg_shape_elements(&list->tensor->tensor.shape) : (int64_t)list->count;
}

static hg_status check_length(hg_lowering *at, const char *name, int64_t count) {
    if (length_of(at->node, name) == count) return HG_OK;
    return hg_fail(at->err, HG_INVALID, "%s has %" PRId64 " entries; expected %" PRId64, name,
                   length_of(at->node, name), count);
}

static double real_at(const hg_node *node, const char *name, int64_t index) {
    return hg_tensor_value(&hg_node_attribute(node, name)->tensor->tensor, index);
}

/* An entry of a list, which is below `end`. */
static hg_status index_at(hg_lowering *at, const char *name, int64_t index, int64_t end, int64_t *out) {
    const hg_attribute *list = hg_node_attribute(at->node, name);
    const double value = list->tensor ? real_at(at->node, name, index) : (double)list->ints[index];
    if (!(value >= 0 && value < (double)end))
        return hg_fail(at->err, HG_INVALID, "%s holds %g; expected 0 to %" PRId64, name, value, end - 1);
    *out = (int64_t)value;
    return HG_OK;
}

static const char *const child_lists[2][2] = {{"nodes_falseleafs", "nodes_falsenodeids"},
                                              {"nodes_trueleafs", "nodes_truenodeids"}};

static hg_status read_branch(hg_lowering *at, const forest *f, int64_t leaves, int64_t index, branch *out) {
    const hg_attribute *missing = hg_node_attribute(at->node, "nodes_missing_value_tracks_true");
    out->split = real_at(at->node, "nodes_splits", index);
    out->takes_nan = missing && index < (int64_t)missing->count && missing->ints[index];
    HG_TRY(index_at(at, "nodes_featureids", index, f->features, &out->feature));
    HG_TRY(index_at(at, "nodes_modes", index, MEMBER + 1, &out->mode));
    for (int side = 0; side < 2; side++) {
        int64_t is_leaf;
        HG_TRY(index_at(at, child_lists[side][0], index, 2, &is_leaf));
        HG_TRY(index_at(at, child_lists[side][1], index, is_leaf ? leaves : f->branches, &out->next[side]));
        if (is_leaf) out->next[side] = ~out->next[side];
    }
    return HG_OK;
}

static hg_status read_branches(hg_lowering *at, const forest *f, int64_t leaves, hg_view *tables) {
    const char *const lists[] = {"nodes_splits",    "nodes_featureids", child_lists[0][0],
                                 child_lists[0][1], child_lists[1][0],  child_lists[1][1]};
    for (size_t i = 0; i < HG_COUNT(lists); i++) HG_TRY(check_length(at, lists[i], f->branches));
    const int64_t member_count = length_of(at->node, "membership_values");
    HG_TRY(hg_new_table(at, f->branches, sizeof(branch), &tables[BRANCHES]));
    HG_TRY(hg_new_known(at, HG_F64, &(hg_shape){1, {member_count}}, &tables[MEMBERS]));
    branch *branches = tables[BRANCHES].buffer->data;
    double *members = tables[MEMBERS].buffer->data;
    for (int64_t i = 0; i < member_count; i++) members[i] = real_at(at->node, "membership_values", i);
    for (int64_t i = 0, next = 0; i < f->branches; i++) {
        HG_TRY(read_branch(at, f, leaves, i, &branches[i]));
        if (branches[i].mode != MEMBER) continue;
        branches[i].first_member = next;
        while (next < member_count && !isnan(members[next])) next++;
        branches[i].end_member = hg_min(next++, member_count);
    }
    return HG_OK;
}

static hg_status read_forest(hg_lowering *at, const forest *f, hg_view *tables) {
    const int64_t count = length_of(at->node, "leaf_targetids");
    HG_TRY(check_length(at, "leaf_weights", count));
    HG_TRY(hg_new_table(at, count, sizeof(leaf), &tables[LEAVES]));
    HG_TRY(hg_new_table(at, f->trees, sizeof(int64_t), &tables[ROOTS]));
    leaf *leaves = tables[LEAVES].buffer->data;
    for (int64_t i = 0; i < count; i++) {
        leaves[i].weight = real_at(at->node, "leaf_weights", i);
        HG_TRY(index_at(at, "leaf_targetids", i, f->targets, &leaves[i].target));
    }
    for (int64_t i = 0; i < f->trees; i++)
        HG_TRY(index_at(at, "tree_roots", i, f->branches, (int64_t *)tables[ROOTS].buffer->data + i));
    return read_branches(at, f, count, tables);
}

static hg_status lower_ensemble(hg_lowering *at) {
    const hg_node *node = at->node;
    const hg_view *x = &at->in[0];
    HG_TRY(hg_check_real(at, 0));
    HG_TRY(hg_check_rank(at, 0, 2, 2));
    const int64_t transform = hg_node_int(node, "post_transform", NO_TRANSFORM);
    const forest f = {x->shape.dims[1], hg_node_int(node, "n_targets", 1), length_of(node, "tree_roots"),
                      length_of(node, "nodes_modes"), hg_node_int(node, "aggregate_function", SUM)};
    if (f.aggregate < AVERAGE || f.aggregate > MAX || transform < NO_TRANSFORM || transform > LOGISTIC)
        return hg_fail(at->err, HG_UNSUPPORTED,
                       "aggregate_function %" PRId64 " with post_transform %" PRId64 " is not supported", f.aggregate,
                       transform);
    if (f.targets < 1) return hg_fail(at->err, HG_INVALID, "n_targets is %" PRId64 "; expected at least 1", f.targets);
    hg_host_call call = {score_rows, &f, sizeof f, x->shape.dims[0], TREE_COST * f.trees, .in = {*x}};
    hg_view *out = &at->out[0];
    HG_TRY(read_forest(at, &f, call.in));
    HG_TRY(hg_emit_host(at, &call, HG_F64, &(hg_shape){2, {call.units, f.targets}}, out));
    if (f.aggregate == AVERAGE) HG_TRY(hg_emit_with_number(at, HG_FN_DIV, out, (double)f.trees, out));
    if (transform == SOFTMAX) HG_TRY(hg_emit_softmax(at, out, 1 << 1, false, out));
    if (transform == LOGISTIC) HG_TRY(hg_emit_unary(at, HG_FN_SIGMOID, out, out));
    at->kept_rows = 1;
    return hg_emit_cast(at, out, hg_view_type(x), out);
}

static const hg_op ops[] = {
    {"ai.onnx.ml.TreeEnsemble",
     {1, 1},
     lower_ensemble,
     "aggregate_function:i leaf_targetids:I leaf_weights:t membership_values:t n_targets:i nodes_falseleafs:I "
     "nodes_falsenodeids:I nodes_featureids:I nodes_hitrates:t nodes_missing_value_tracks_true:I nodes_modes:t "
     "nodes_splits:t nodes_trueleafs:I nodes_truenodeids:I post_transform:i tree_roots:I",
     .limits = "the transforms `SOFTMAX_ZERO` and `PROBIT`"},
};

const hg_op_family hg_tree_ops = {ops, HG_COUNT(ops), "classical models"};
