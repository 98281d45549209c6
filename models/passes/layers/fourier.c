/* An STFT is a DFT of its frames. A short DFT between real and complex numbers becomes a layer. */
#include "models/passes/layers/layers.h"

/* About where the FFT catches up: see tests/bench/layers.py. */
enum { LONGEST_DENSE = 1024 };

void hg_spell_stft(hg_editor *editor, hg_node *node) {
    enum { WINDOW = 2, FRAME_LENGTH };
    const hg_node framing = hg_spell_layer(editor, node, "WindowedFrames", node->inputs, node->input_count);
    hg_value_id inputs[] = {hg_edit_add(editor, &framing), hg_node_input(node, FRAME_LENGTH)};
    if (hg_node_is_given(node, WINDOW) && !hg_edit_is_static(editor, inputs[1]))
        inputs[1] = hg_spell_unary(editor, "Size", node->inputs[WINDOW]);
    hg_edit_set_int(editor, node, "onesided", hg_node_int(node, "onesided", 1));
    hg_edit_set_int(editor, node, "axis", 2);
    hg_edit_become(editor, node, "DFT", inputs, 2);
}

/* 0 if it is not known yet. */
static int64_t length_of(const hg_editor *editor, hg_value_id id) {
    if (!hg_edit_is_static(editor, id)) return 0;
    const hg_value *value = hg_edit_value(editor, id);
    if (!hg_static_is_known(value) || hg_shape_elements(&value->shape) != 1) return 0;
    const double length = hg_tensor_value(&value->constant->tensor, 0);
    return length >= 1 && length <= LONGEST_DENSE ? (int64_t)length : 0;
}

/* [count * parts, count, parts]: a signal for each real of one, which has just that real set. */
static hg_value_id impulses(hg_editor *editor, int64_t count, int64_t parts) {
    const hg_value_id places = hg_spell_count(editor, hg_spell_integer(editor, count * parts));
    const hg_value_id down = hg_spell_reshape(editor, places, (hg_shape){3, {-1, 1, 1}});
    const hg_value_id across = hg_spell_reshape(editor, places, (hg_shape){2, {count, parts}});
    const hg_value_id is_set = hg_edit_apply(editor, "Equal", down, across);
    return hg_edit_apply(editor, "CastLike", is_set, hg_edit_real(editor, 0));
}

void hg_spell_dft(hg_editor *editor, hg_node *node) {
    enum { X, LENGTH, AXIS };
    const int64_t length = length_of(editor, hg_node_input(node, LENGTH));
    if (length == 0 || !hg_node_int(node, "onesided", 0) || hg_edit_is_static(editor, node->inputs[X])) return;
    const bool is_inverse = hg_node_int(node, "inverse", 0);
    const hg_value_id signals = impulses(editor, is_inverse ? length / 2 + 1 : length, 1 + is_inverse);
    hg_node basis = hg_spell_part(editor, node, "DFT", (hg_value_id[]){signals, node->inputs[LENGTH]}, 2);
    hg_edit_set_int(editor, &basis, "axis", 1);
    const hg_value_id weights = hg_spell_unary(editor, "Flatten", hg_edit_add(editor, &basis));
    const hg_value_id inputs[] = {node->inputs[X], weights, HG_NO_VALUE, node->inputs[LENGTH],
                                  hg_node_input(node, AXIS)};
    hg_edit_become(editor, node, "DenseDFT", inputs, HG_COUNT(inputs));
    /* A spectrum's quiet bins lie far below the rounding of its loud ones. */
    node->stays_f32 = true;
}
