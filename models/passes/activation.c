/* Exporters order and group an activation's arithmetic in many ways. So the nodes are not matched one by one: they
 * are evaluated as a function of one number, and compared with ours. Only smooth operators count, since a small
 * expression of those cannot agree at all the probes and differ in between. Hard swish may have one clamp too, whose
 * two bounds it needs for its own two corners. */
#include <math.h>

#include "gemm/reference.h"
#include "models/passes/rules.h"

enum { MOST_NODES = 24, MOST_DEPTH = 10 };

typedef struct {
    const hg_editor *editor;
    hg_value_id variable;
    double x;
    int nodes_left, clamps_left;
    bool has_halves; /* among its constants */
} probe;

static double evaluate_node(probe *p, const hg_node *node);

/* NaN if it depends on anything but the variable and scalars. */
static double evaluate(probe *p, hg_value_id id) {
    double scalar;
    if (id == p->variable) return p->x;
    if (hg_edit_scalar(p->editor, id, &scalar)) {
        p->has_halves |= hg_edit_value(p->editor, id)->type != HG_F32;
        return scalar;
    }
    const hg_node *node = hg_edit_producer(p->editor, id, NULL);
    return node ? evaluate_node(p, node) : NAN;
}

static double bound_of(const probe *p, const hg_node *clip, size_t input, const char *name) {
    double bound;
    return hg_edit_scalar(p->editor, hg_node_input(clip, input), &bound) ? bound : hg_node_float(clip, name, NAN);
}

static double evaluate_clamp(probe *p, const hg_node *node) {
    const bool is_clip = hg_node_is(node, "Clip");
    if (!(is_clip || hg_node_is(node, "HardSigmoid")) || p->clamps_left-- <= 0) return NAN;
    double x = evaluate(p, node->inputs[0]);
    if (!is_clip) x = x * hg_node_float(node, "alpha", 0.2f) + hg_node_float(node, "beta", 0.5f);
    const double least = is_clip ? bound_of(p, node, 1, "min") : 0, most = is_clip ? bound_of(p, node, 2, "max") : 1;
    return isnan(x + least + most) ? NAN : fmin(fmax(x, least), most);
}

static double evaluate_node(probe *p, const hg_node *node) {
    static const struct {
        const char *op;
        hg_function function;
    } smooth[] = {{"Mul", HG_FN_MUL},   {"Add", HG_FN_ADD}, {"Sub", HG_FN_SUB},
                  {"Div", HG_FN_DIV},   {"Neg", HG_FN_NEG}, {"Pow", HG_FN_POW},
                  {"Tanh", HG_FN_TANH}, {"Erf", HG_FN_ERF}, {"Sigmoid", HG_FN_SIGMOID}};
    for (size_t i = 0; i < HG_COUNT(smooth) && p->nodes_left > 0; i++) {
        if (!hg_node_is(node, smooth[i].op)) continue;
        p->nodes_left--;
        double x = evaluate(p, node->inputs[0]);
        double y = node->input_count > 1 && !isnan(x) ? evaluate(p, node->inputs[1]) : 0;
        return isnan(x) || isnan(y) ? NAN : hg_reference_real_function(smooth[i].function, x, y);
    }
    return evaluate_clamp(p, node);
}

static bool computes(const hg_editor *editor, const hg_node *node, hg_value_id variable, hg_function function) {
    static const double probes[] = {0.7, -0.4, 0.05, 1.3, -1.1, 2.1, -1.9, 2.9, -3.3, 5, -6, 17, -40, 900, -900};
    for (size_t i = 0; i < HG_COUNT(probes); i++) {
        probe p = {editor, variable, probes[i], MOST_NODES, .clamps_left = function == HG_FN_HARD_SWISH};
        const double error = fabs(evaluate_node(&p, node) - hg_reference_real_function(function, probes[i], 0));
        /* Constants such as 0.797885 are written with six digits. GELU's two forms are 1.5e-4 apart. */
        if (!(error <= (p.has_halves ? 5e-5 : 1e-6) * fabs(probes[i]))) return false;
    }
    return true;
}

void hg_fuse_activation(hg_editor *editor, hg_node *node) {
    static const struct {
        hg_function function;
        const char *op, *form;
    } activations[] = {{HG_FN_GELU, "Gelu", "none"},
                       {HG_FN_GELU_TANH, "Gelu", "tanh"},
                       {HG_FN_SILU, "Swish", NULL},
                       {HG_FN_HARD_SWISH, "HardSwish", NULL}};
    if (!hg_node_is(node, "Mul") && !hg_node_is(node, "Div")) return;
    /* Every path back from the last node leads through the variable, so any one will find it. */
    const hg_node *along = node;
    for (int depth = 0; along && depth < MOST_DEPTH; depth++) {
        hg_value_id variable = hg_node_input(along, hg_edit_is_static(editor, hg_node_input(along, 0)));
        for (size_t i = 0; i < HG_COUNT(activations) && variable != HG_NO_VALUE; i++) {
            if (!computes(editor, node, variable, activations[i].function)) continue;
            hg_edit_become(editor, node, activations[i].op, &variable, 1);
            if (activations[i].form) hg_edit_set_text(editor, node, "approximate", activations[i].form);
            return;
        }
        along = hg_edit_producer(editor, variable, NULL);
    }
}
