#include <string.h>

#include "models/ops/op.h"

extern const hg_op_family hg_matmul_ops;
extern const hg_op_family hg_conv_ops;
extern const hg_op_family hg_attention_ops;
extern const hg_op_family hg_sequence_ops;
extern const hg_op_family hg_function_ops;
extern const hg_op_family hg_einsum_ops;
extern const hg_op_family hg_transposed_ops;
extern const hg_op_family hg_deformed_ops;
extern const hg_op_family hg_causal_conv_ops;
extern const hg_op_family hg_heads_ops;
extern const hg_op_family hg_linear_attention_ops;
extern const hg_op_family hg_grouped_ops;
extern const hg_op_family hg_recurrent_ops;
extern const hg_op_family hg_fourier_ops;
extern const hg_op_family hg_signal_table_ops;
extern const hg_op_family hg_norm_ops;
extern const hg_op_family hg_pool_ops;
extern const hg_op_family hg_unpool_ops;
extern const hg_op_family hg_resize_ops;
extern const hg_op_family hg_grid_sample_ops;
extern const hg_op_family hg_region_ops;
extern const hg_op_family hg_reduce_ops;
extern const hg_op_family hg_running_ops;
extern const hg_op_family hg_layout_ops;
extern const hg_op_family hg_splice_ops;
extern const hg_op_family hg_gather_ops;
extern const hg_op_family hg_scatter_ops;
extern const hg_op_family hg_generator_ops;
extern const hg_op_family hg_control_ops;
extern const hg_op_family hg_old_opset_ops;
extern const hg_op_family hg_runtime_attention_ops;
extern const hg_op_family hg_cast_ops;
extern const hg_op_family hg_random_ops;
extern const hg_op_family hg_top_k_ops;
extern const hg_op_family hg_subset_ops;
extern const hg_op_family hg_suppression_ops;
extern const hg_op_family hg_loss_ops;
extern const hg_op_family hg_determinant_ops;
extern const hg_op_family hg_tree_ops;
extern const hg_op_family hg_feature_ops;
extern const hg_op_family hg_linear_quantiser_ops;
extern const hg_op_family hg_grid_ops;
extern const hg_op_family hg_scaled_ops;
extern const hg_op_family hg_pack_ops;
extern const hg_op_family hg_gguf_ops;
extern const hg_op_family hg_integer_ops;
extern const hg_op_family hg_quantised_runtime_ops;
extern const hg_op_family hg_runtime_ops;

/* In the manual's order. */
/* clang-format off */
const hg_op_family *const hg_op_families[] = {
    &hg_matmul_ops,
    &hg_conv_ops,
    &hg_attention_ops,
    &hg_sequence_ops,
    &hg_einsum_ops,
    &hg_transposed_ops,
    &hg_deformed_ops,
    &hg_causal_conv_ops,
    &hg_heads_ops,
    &hg_linear_attention_ops,
    &hg_grouped_ops,
    &hg_recurrent_ops,
    &hg_fourier_ops,
    &hg_signal_table_ops,
    &hg_elementwise_ops,
    &hg_function_ops,
    &hg_norm_ops,
    &hg_pool_ops,
    &hg_unpool_ops,
    &hg_resize_ops,
    &hg_grid_sample_ops,
    &hg_region_ops,
    &hg_reduce_ops,
    &hg_running_ops,
    &hg_layout_ops,
    &hg_old_opset_ops,
    &hg_splice_ops,
    &hg_gather_ops,
    &hg_scatter_ops,
    &hg_generator_ops,
    &hg_control_ops,
    &hg_runtime_attention_ops,
    &hg_cast_ops,
    &hg_random_ops,
    &hg_top_k_ops,
    &hg_subset_ops,
    &hg_suppression_ops,
    &hg_loss_ops,
    &hg_determinant_ops,
    &hg_tree_ops,
    &hg_feature_ops,
    &hg_linear_quantiser_ops,
    &hg_grid_ops,
    &hg_scaled_ops,
    &hg_pack_ops,
    &hg_gguf_ops,
    &hg_integer_ops,
    &hg_quantised_runtime_ops,
    &hg_runtime_ops,
    NULL,
};
/* clang-format on */

const hg_op *hg_op_find(const char *name) {
    for (const hg_op_family *const *family = hg_op_families; *family; family++)
        for (const hg_op *op = (*family)->ops; op < (*family)->ops + (*family)->count; op++)
            if (strcmp(op->name, name) == 0) return op;
    return NULL;
}

/* The letter for the attribute's kind, or 0. */
static char listed_kind(const char *list, const char *name) {
    size_t length = strlen(name);
    while (list && *list) {
        size_t listed = strcspn(list, ":");
        if (listed == length && memcmp(list, name, length) == 0) return list[length + 1];
        list += listed + 2;
        list += *list == ' ';
    }
    return 0;
}

static hg_status check_attribute(const hg_node *node, const hg_attribute *attribute, hg_error *err) {
    static const struct {
        char letter;
        const char *words;
    } kinds[] = {
        [HG_ATTRIBUTE_INT] = {'i', "an integer"},          [HG_ATTRIBUTE_FLOAT] = {'f', "a float"},
        [HG_ATTRIBUTE_TEXT] = {'s', "a string"},           [HG_ATTRIBUTE_INTS] = {'I', "a list of integers"},
        [HG_ATTRIBUTE_FLOATS] = {'F', "a list of floats"}, [HG_ATTRIBUTE_TENSOR] = {'t', "a tensor"},
        [HG_ATTRIBUTE_TEXTS] = {'S', "a list of strings"}, [HG_ATTRIBUTE_OTHER] = {'o', "a type"},
    };
    char letter = listed_kind(node->op->attributes, attribute->name);
    if (!letter && hg_node_is_old(node))
        letter = listed_kind("axis:i broadcast:i consumed_inputs:I is_test:i output_sequence:i", attribute->name);
    for (hg_attribute_kind kind = 0; kind < HG_COUNT(kinds); kind++) {
        if (kinds[kind].letter != letter) continue;
        if (kind == attribute->kind) return HG_OK;
        return hg_fail(err, HG_INVALID, "attribute %s should be %s", attribute->name, kinds[kind].words);
    }
    return hg_fail(err, HG_UNSUPPORTED, "attribute %s is not supported", attribute->name);
}

hg_status hg_op_check_node(const hg_node *node, hg_error *err) {
    const hg_op *op = node->op;
    if (node->input_count > (size_t)op->inputs[1])
        return hg_fail(err, HG_INVALID, "it has %zu inputs; expected at most %d", node->input_count, op->inputs[1]);
    size_t needed = op->inputs[1] == HG_OP_ANY ? hg_max(node->input_count, op->inputs[0]) : op->inputs[0];
    for (size_t i = 0; i < needed; i++)
        if (hg_node_input(node, i) == HG_NO_VALUE) return hg_fail(err, HG_INVALID, "input %zu is missing", i);
    if (node->output_count == 0) return hg_fail(err, HG_INVALID, "it has no output");
    for (size_t i = 0; i < node->attribute_count; i++) HG_TRY(check_attribute(node, &node->attributes[i], err));
    return HG_OK;
}

bool hg_op_reads_input(const hg_node *node, size_t index) {
    if (node->inputs[index] == HG_NO_VALUE || (node->is_packed && (index == 1 || index == 2))) return false;
    return !(node->op->flags & HG_OP_SHAPE_ONLY && index + 1 == node->input_count);
}
