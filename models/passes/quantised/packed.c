/* ONNX Runtime's operators on weights of a few bits, which lie packed in bytes with a scale to each block. */
#include "models/passes/quantised/parts.h"

enum { LARGEST_BLOCK = 1 << 20 };

static bool is_static_or_absent(const hg_editor *editor, const hg_node *node, size_t index) {
    return !hg_node_is_given(node, index) || hg_edit_is_static(editor, node->inputs[index]);
}

static hg_value_id unpacked(hg_editor *editor, hg_value_id bytes, int64_t bits, int64_t count) {
    return bits == 8 ? bytes
                     : hg_spell_with_int(editor, "Unpack", bytes, hg_spell_integer(editor, count), "bits", bits);
}

static void check_blocks(hg_editor *editor, const hg_node *node, int64_t bits, int64_t block) {
    if (bits != 2 && bits != 4 && bits != 8) hg_spell_refuse(editor, node, HG_UNSUPPORTED, "bits must be 2, 4 or 8");
    if (block < 16 || block > LARGEST_BLOCK || (block & (block - 1)))
        hg_spell_refuse(editor, node, HG_INVALID, "block_size must be a power of two, from 16 to 2^20");
}

void hg_spell_packed_matmul(hg_editor *editor, hg_node *node) {
    enum { A, B, SCALES, ZEROS, GROUPS, BIAS };
    const int64_t k = hg_node_int(node, "K", 0), n = hg_node_int(node, "N", 0);
    hg_scaled s = {.block = hg_node_int(node, "block_size", 0),
                   .bits = hg_node_int(node, "bits", 4),
                   .is_transposed = true,
                   .is_coarse = hg_node_int(node, "accuracy_level", 0) == 4};
    check_blocks(editor, node, s.bits, s.block);
    if (hg_node_is_given(node, GROUPS) || hg_node_int(node, "weight_prepacked", 0))
        hg_spell_refuse(editor, node, HG_UNSUPPORTED, "g_idx and weight_prepacked are not supported");
    for (size_t i = B; i <= ZEROS; i++)
        if (!is_static_or_absent(editor, node, i))
            hg_spell_refuse(editor, node, HG_UNSUPPORTED, "weights that come at run time are not supported");
    if (hg_shape_elements(&(hg_shape){2, {n, k}}) <= 0 || hg_edit_value(editor, node->inputs[B])->type != HG_U8)
        hg_spell_refuse(editor, node, HG_INVALID, "K and N must be above zero, and B must be UINT8");
    if (editor->status != HG_OK) return;

    const int64_t blocks = hg_divide_up(k, s.block), filled = blocks * s.block;
    const hg_shape each_block = {2, {n, blocks}};
    const hg_value_id bytes = hg_spell_reshape(editor, node->inputs[B], (hg_shape){2, {n, filled * s.bits / 8}});
    hg_value_id zeros = hg_node_input(node, ZEROS);
    if (hg_edit_is_static(editor, zeros) && hg_edit_value(editor, zeros)->type == HG_U8)
        zeros = unpacked(editor, hg_spell_reshape(editor, zeros, (hg_shape){2, {n, -1}}), s.bits, blocks);
    s.inputs[HG_SCALED_INTEGERS] = hg_spell_slice(editor, unpacked(editor, bytes, s.bits, filled), 1, 0, k);
    s.inputs[HG_SCALED_SCALES] = hg_spell_reshape(editor, hg_spell_f32(editor, node->inputs[SCALES]), each_block);
    s.inputs[HG_SCALED_ZEROS] =
        zeros == HG_NO_VALUE ? zeros : hg_spell_reshape(editor, hg_spell_f32(editor, zeros), each_block);
    hg_node result = hg_edit_draft(editor, "MatMul", (hg_value_id[]){node->inputs[A], hg_spell_scaled(editor, &s)}, 2);
    result.operation = node->operation;
    if (hg_node_is_given(node, BIAS))
        result = hg_edit_draft(editor, "Add", (hg_value_id[]){hg_edit_add(editor, &result), node->inputs[BIAS]}, 2);
    hg_spell_finish(node, result);
}

/* The smaller types are as DequantizeLinear takes them. Bytes hold several integers along the last axis. */
void hg_spell_packed_gather(hg_editor *editor, hg_node *node) {
    enum { TABLE, INDICES, SCALES, ZEROS };
    if (!is_static_or_absent(editor, node, TABLE) || !is_static_or_absent(editor, node, SCALES))
        hg_spell_refuse(editor, node, HG_UNSUPPORTED, "a table that comes at run time is not supported");
    const hg_value table = *hg_edit_value(editor, node->inputs[TABLE]),
                   scales = *hg_edit_value(editor, node->inputs[SCALES]);
    const int64_t bits = table.type == HG_U8 ? hg_node_int(node, "bits", 4) : 8;
    int64_t block = hg_node_int(node, "block_size", 128);
    if (block == 0) block = LARGEST_BLOCK;
    check_blocks(editor, node, bits, block);
    if (table.shape.rank == 0 || scales.shape.rank != table.shape.rank)
        hg_spell_refuse(editor, node, HG_INVALID, "its table and its scales must have the same axes");
    if (editor->status != HG_OK) return;

    const int last = table.shape.rank - 1;
    hg_value_id inputs[] = {unpacked(editor, node->inputs[TABLE], bits, table.shape.dims[last] * 8 / bits),
                            node->inputs[SCALES], hg_node_input(node, ZEROS)};
    hg_value_id *zeros = &inputs[HG_QUANTISED_ZERO];
    if (*zeros != HG_NO_VALUE)
        *zeros = unpacked(editor, *zeros, bits, scales.shape.dims[last]);
    else if (table.type == HG_U8)
        *zeros = hg_edit_constant(editor, (hg_tensor){.type = HG_U8, .data = &(uint8_t){1 << (bits - 1)}});
    hg_node reals = hg_edit_draft(editor, "DequantizeLinear", inputs, HG_COUNT(inputs));
    reals.operation = node->operation;
    hg_edit_set_int(editor, &reals, "axis", hg_node_int(node, "quantize_axis", 1));
    hg_edit_set_int(editor, &reals, "block_size", block);
    hg_edit_set_int(editor, &reals, "bits", bits);
    hg_edit_set_int(editor, node, "axis", hg_node_int(node, "gather_axis", 0));
    hg_edit_become(editor, node, "Gather", (hg_value_id[]){hg_edit_add(editor, &reals), node->inputs[INDICES]}, 2);
}

/* What each byte stands for, [256, 2]: its high nibble comes first. */
static hg_value_id pairs_of_levels(hg_editor *editor, bool is_normal) {
    static const float float_levels[] = {0, 1 / 192.0f, 2 / 3.0f, 1, 1 / 3.0f, 0.5f, 1 / 6.0f, 0.25f};
    static const float normal_levels[] = {
        -1,         -0.6961928f, -0.52507305f, -0.39491749f, -0.28444138f, -0.18477343f, -0.09105004f, 0,
        0.0795803f, 0.1609302f,  0.2461123f,   0.33791524f,  0.44070983f,  0.562617f,    0.72295684f,  1};
    float pairs[256][2];
    for (int byte = 0; byte < 256; byte++) {
        for (int half = 0; half < 2; half++) {
            const int code = half ? byte % 16 : byte / 16;
            pairs[byte][half] = is_normal ? normal_levels[code] : float_levels[code % 8] * (code < 8 ? 1.0f : -1.0f);
        }
    }
    return hg_edit_constant(editor, (hg_tensor){HG_F32, {2, {256, 2}}, pairs});
}

/* The levels of bitsandbytes are uneven, and its blocks run on from row to row, so these weights become reals. */
void hg_spell_levelled_matmul(hg_editor *editor, hg_node *node) {
    enum { A, B, SCALES };
    const hg_shape shape = {2, {hg_node_int(node, "N", 0), hg_node_int(node, "K", 0)}};
    const int64_t count = hg_shape_elements(&shape), block = hg_node_int(node, "block_size", 0);
    const int64_t kind = hg_node_int(node, "quant_type", 0);
    check_blocks(editor, node, 4, block);
    if (count <= 0 || (kind != 0 && kind != 1))
        hg_spell_refuse(editor, node, HG_INVALID, "K and N must be above zero, and quant_type must be 0 or 1");
    if (editor->status != HG_OK) return;
    const int64_t blocks = hg_divide_up(count, block), bytes = hg_divide_up(count, 2);
    hg_value_id weights = hg_spell_reshape(editor, node->inputs[B], (hg_shape){1, {bytes}});
    weights =
        hg_edit_apply(editor, "Pad", weights, hg_edit_ints(editor, (int64_t[]){0, blocks * block / 2 - bytes}, 2));
    weights = hg_edit_apply(editor, "CastLike", weights,
                            hg_edit_constant(editor, (hg_tensor){.type = HG_I32, .data = &(int32_t){0}}));
    weights = hg_edit_apply(editor, "Gather", pairs_of_levels(editor, kind), weights);
    weights =
        hg_edit_apply(editor, "Mul", hg_spell_reshape(editor, weights, (hg_shape){2, {blocks, block}}),
                      hg_spell_reshape(editor, hg_spell_f32(editor, node->inputs[SCALES]), (hg_shape){2, {blocks, 1}}));
    weights = hg_spell_slice(editor, hg_spell_reshape(editor, weights, (hg_shape){1, {-1}}), 0, 0, count);
    weights = hg_spell_reshape(editor, weights, shape);
    if (hg_node_int(node, "transB", 1)) weights = hg_spell_unary(editor, "Transpose", weights);
    hg_edit_become(editor, node, "MatMul", (hg_value_id[]){node->inputs[A], weights}, 2);
    node->attribute_count = 0;
}
