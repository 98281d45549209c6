/* An Einsum is cut into pairs, from the left. A pair that is a plain MatMul becomes one, so that the fusions see it. */
#include <stdio.h>

#include "models/ops/layers/equation.h"
#include "models/ops/matmul.h"
#include "models/passes/layers/layers.h"

typedef struct {
    hg_value_id id;
    hg_term term;
} operand;

static char *write_term(char *end, const hg_term *term, const char *next) {
    for (const char *label = term->labels; *label; label++)
        end = *label == HG_ELLIPSIS ? stpcpy(end, "...") : mempcpy(end, label, 1);
    return stpcpy(end, next);
}

static hg_node draft_general(hg_editor *editor, const hg_node *node, const operand *a, const operand *b,
                             const hg_term *result) {
    hg_node draft = hg_spell_layer(editor, node, "EinsumOfTwo", (hg_value_id[]){a->id, b->id}, 2);
    char *text = hg_edit_array(editor, 3, sizeof *result + 4);
    if (text) write_term(write_term(write_term(text, &a->term, ","), &b->term, "->"), result, "");
    hg_edit_set_text(editor, &draft, "equation", text);
    return draft;
}

static hg_node draft_matmul(hg_editor *editor, const hg_node *node, const hg_value_id inputs[2]) {
    hg_node draft = hg_spell_layer(editor, node, "MatMul", inputs, 2);
    hg_edit_set_int(editor, &draft, HG_SPREADS_DEPTH, true);
    return draft;
}

static bool repeats(const hg_term *term) {
    for (const char *label = term->labels; *label; label++)
        if (strchr(label + 1, *label)) return true;
    return false;
}

/* The labels of `from` that are, or are not, in each of the other two. */
static hg_term filtered(const hg_term *from, const hg_term *a, bool is_in_a, const hg_term *b, bool is_in_b) {
    hg_term out = {0};
    char *end = out.labels;
    for (const char *label = from->labels; *label; label++)
        if (hg_term_has(a, *label) == is_in_a && hg_term_has(b, *label) == is_in_b) *end++ = *label;
    return out;
}

static hg_value_id in_order(hg_editor *editor, hg_value_id x, const char *has, const char *wanted) {
    int64_t order[HG_MAX_RANK];
    for (size_t i = 0; wanted[i]; i++) order[i] = strchr(has, wanted[i]) - has;
    return strcmp(has, wanted) == 0 ? x : hg_spell_permute(editor, x, order, strlen(wanted));
}

/* x times a matrix of weights, along its last axis. Otherwise HG_NO_VALUE. */
static hg_value_id as_linear(hg_editor *editor, const operand *a, const operand *b, const hg_term *result) {
    const size_t length = strlen(a->term.labels);
    if (length == 0 || strlen(result->labels) != length || strncmp(a->term.labels, result->labels, length - 1) != 0)
        return HG_NO_VALUE;
    const char matrix[] = {a->term.labels[length - 1], result->labels[length - 1], '\0'};
    const hg_shape shape = hg_edit_value(editor, b->id)->shape;
    if (strlen(b->term.labels) != 2 || hg_term_has(&b->term, HG_ELLIPSIS) || matrix[0] == matrix[1] ||
        !hg_term_has(&b->term, matrix[0]) || !hg_term_has(&b->term, matrix[1]) || shape.rank != 2 ||
        shape.dims[0] == 1 || shape.dims[1] == 1)
        return HG_NO_VALUE;
    return in_order(editor, b->id, b->term.labels, matrix);
}

/* A batch of products in which rows, depth and columns are one axis each, as an attention's are. */
static bool draft_matrices(hg_editor *editor, const hg_node *node, const operand *a, const operand *b,
                           const hg_term *result, hg_node *out) {
    const hg_term batch = filtered(result, &a->term, true, &b->term, true);
    const hg_term depth = filtered(&a->term, &b->term, true, result, false);
    const hg_term rows = filtered(result, &a->term, true, &b->term, false);
    const hg_term columns = filtered(result, &a->term, false, &b->term, true);
    const size_t rank = strlen(batch.labels) + 2;
    if (rank < 3 || strlen(depth.labels) != 1 || strlen(rows.labels) != 1 || strlen(columns.labels) != 1 ||
        strlen(a->term.labels) != rank || strlen(b->term.labels) != rank || strlen(result->labels) != rank ||
        hg_term_has(&a->term, HG_ELLIPSIS) || hg_term_has(&b->term, HG_ELLIPSIS))
        return false;
    if (strchr(result->labels, *rows.labels) > strchr(result->labels, *columns.labels))
        return draft_matrices(editor, node, b, a, result, out);
    hg_term left = batch, right = batch, product = batch;
    left.labels[rank - 2] = product.labels[rank - 2] = *rows.labels;
    left.labels[rank - 1] = right.labels[rank - 2] = *depth.labels;
    right.labels[rank - 1] = product.labels[rank - 1] = *columns.labels;
    hg_value_id inputs[2];
    inputs[0] = in_order(editor, a->id, a->term.labels, left.labels);
    inputs[1] = in_order(editor, b->id, b->term.labels, right.labels);
    *out = draft_matmul(editor, node, inputs);
    if (strcmp(product.labels, result->labels) == 0) return true;
    inputs[0] = in_order(editor, hg_edit_add(editor, out), product.labels, result->labels);
    *out = hg_spell_layer(editor, node, "Identity", inputs, 1);
    return true;
}

static hg_node draft_pair(hg_editor *editor, const hg_node *node, const operand *a, const operand *b,
                          const hg_term *result) {
    if (hg_edit_is_static(editor, a->id) && !hg_edit_is_static(editor, b->id))
        return draft_pair(editor, node, b, a, result);
    const bool is_plain = !repeats(&a->term) && !repeats(&b->term), has_weights = hg_edit_is_static(editor, b->id);
    const hg_value_id matrix = is_plain && has_weights ? as_linear(editor, a, b, result) : HG_NO_VALUE;
    if (matrix != HG_NO_VALUE) return draft_matmul(editor, node, (hg_value_id[]){a->id, matrix});
    hg_node draft;
    if (is_plain && !has_weights && node->input_count == 2 && draft_matrices(editor, node, a, b, result, &draft))
        return draft;
    return draft_general(editor, node, a, b, result);
}

/* The labels of a pair that some term after number `index` has. */
static hg_status keep_labels(const hg_term *a, const hg_term *b, const size_t *last_terms, size_t index, hg_term *out,
                             hg_error *err) {
    *out = (hg_term){0};
    for (int is_second = 0; is_second < 2; is_second++)
        for (const char *label = (is_second ? b : a)->labels; *label; label++)
            if (last_terms[(unsigned char)*label] > index && !hg_term_has(out, *label))
                HG_TRY(hg_term_add(out, *label, err));
    return HG_OK;
}

static hg_status spell_pairs(hg_editor *editor, hg_node *node, hg_term *terms) {
    const size_t count = node->input_count;
    HG_TRY(hg_equation_read(hg_node_text(node, "equation", ""), count, terms, editor->err));
    if (count == 1) hg_edit_become(editor, node, "EinsumOfOne", node->inputs, 1);
    size_t last_terms[HG_LABELS] = {0};
    for (size_t i = 0; i <= count; i++)
        for (const char *label = terms[i].labels; *label; label++) last_terms[(unsigned char)*label] = i;
    operand sofar = {node->inputs[0], terms[0]};
    for (size_t i = 1; i < count && editor->status == HG_OK; i++) {
        hg_term result = terms[count];
        if (i + 1 < count) HG_TRY(keep_labels(&sofar.term, &terms[i], last_terms, i, &result, editor->err));
        hg_node draft = draft_pair(editor, node, &sofar, &(operand){node->inputs[i], terms[i]}, &result);
        char number[24];
        snprintf(number, sizeof number, "%zu", i);
        if (count > 2) draft.name = hg_spell_name(editor, node, number);
        if (i + 1 < count)
            sofar = (operand){hg_edit_add(editor, &draft), result};
        else
            hg_spell_finish(node, draft);
    }
    return HG_OK;
}

void hg_spell_einsum(hg_editor *editor, hg_node *node) {
    hg_term *terms = hg_edit_array(editor, node->input_count + 1, sizeof *terms);
    const hg_status status = terms ? spell_pairs(editor, node, terms) : HG_OK;
    if (status != HG_OK) editor->status = hg_context(editor->err, status, "node %s (Einsum)", node->name);
}
