/* Exporters order and group an activation's arithmetic in many ways. So the nodes are not matched one by one: they
 * are evaluated as a function of one number, and compared with ours. Only smooth operators count, since a small
 * expression of those cannot agree at all the probes and differ in between. */
#include <math.h>

#include "gemm/reference.h"
#include "models/passes/rules.h"

enum { MOST_NODES = 24, MOST_DEPTH = 10 };

typedef struct {
    const hg_editor *editor;
    hg_value_id variable;
    double x;
    int nodes_left;
} probe;

static double evaluate_node(probe *p, const hg_node *node);

/* NaN if it depends on anything but the variable and scalars. */
static double evaluate(probe *p, hg_value_id id) {
    double scalar;
    if (id == p->variable) return p->x;
    if (hg_edit_scalar(p->editor, id, &scalar)) return scalar;
    const hg_node *node = hg_edit_producer(p->editor, id, NULL);
    return node ? evaluate_node(p, node) : NAN;
}

static double evaluate_node(probe *p, const hg_node *node) {
    static const struct {
        const char *op;
        hg_function function;
    } smooth[] = {{"Mul", HG_FN_MUL}, {"Add", HG_FN_ADD},   {"Sub", HG_FN_SUB}, {"Div", HG_FN_DIV},
                  {"Pow", HG_FN_POW}, {"Tanh", HG_FN_TANH}, {"Erf", HG_FN_ERF}, {"Sigmoid", HG_FN_SIGMOID}};
    for (size_t i = 0; i < HG_COUNT(smooth) && p->nodes_left > 0; i++) {
        if (!hg_node_is(node, smooth[i].op)) continue;
        p->nodes_left--;
        double x = evaluate(p, node->inputs[0]);
        double y = node->input_count > 1 && !isnan(x) ? evaluate(p, node->inputs[1]) : 0;
        return isnan(x) || isnan(y) ? NAN : hg_reference_real_function(smooth[i].function, x, y);
    }
    return NAN;
}

static bool computes(const hg_editor *editor, const hg_node *node, hg_value_id variable, hg_function function) {
    static const double probes[] = {0.7, -0.4, 0.05, 1.3, -1.1, 2.1, -1.9, 2.9, -3.3, 5, -6, 17, -40, 900, -900};
    /* Constants such as 0.797885 are written with six digits. */
    const double tolerance = 1e-6;
    for (size_t i = 0; i < HG_COUNT(probes); i++) {
        double actual = evaluate_node(&(probe){editor, variable, probes[i], MOST_NODES}, node);
        if (!(fabs(actual - hg_reference_real_function(function, probes[i], 0)) <= tolerance * fabs(probes[i])))
            return false;
    }
    return true;
}

void hg_fuse_activation(hg_editor *editor, hg_node *node) {
    static const struct {
        hg_function function;
        const char *op, *form;
    } activations[] = {{HG_FN_GELU, "Gelu", "none"}, {HG_FN_GELU_TANH, "Gelu", "tanh"}, {HG_FN_SILU, "Swish", NULL}};
    if (!hg_node_is(node, "Mul") && !hg_node_is(node, "Div")) return;
    /* Every path back from the last node leads through the variable, so any one will find it. */
    const hg_node *along = node;
    for (int depth = 0; along && depth < MOST_DEPTH; depth++) {
        hg_value_id variable = hg_node_input(along, hg_edit_is_static(editor, along->inputs[0]));
        for (size_t i = 0; i < HG_COUNT(activations) && variable != HG_NO_VALUE; i++) {
            if (!computes(editor, node, variable, activations[i].function)) continue;
            hg_edit_become(editor, node, activations[i].op, &variable, 1);
            if (activations[i].form) hg_edit_set_text(editor, node, "approximate", activations[i].form);
            return;
        }
        along = hg_edit_producer(editor, variable, NULL);
    }
}
