#include "models/ops/control.h"

/* As many as it likes, of which some may be left out. The reader has checked which. */
enum { MANY = HG_OP_ANY - 1 };

hg_status hg_read_condition(const hg_tensor *tensor, bool *out, hg_error *err) {
    if (tensor->type != HG_BOOL || hg_shape_elements(&tensor->shape) != 1)
        return hg_fail(err, HG_INVALID, "the condition is %s%s; expected one BOOL", hg_type_name(tensor->type),
                       hg_shape_format(&tensor->shape).text);
    *out = *(const uint8_t *)tensor->data != 0;
    return HG_OK;
}

static hg_status refuse(hg_lowering *at) { return hg_fail(at->err, HG_UNSUPPORTED, "only a run can work it out"); }

#define CONTROL(kind) .variant = (kind), .flags = HG_OP_CONTROL

static const hg_op ops[] = {
    {"If", {1, 1}, refuse, "", CONTROL(HG_CONTROL_IF), .bind_inputs = 1},
    {"Loop", {0, MANY}, refuse, "", CONTROL(HG_CONTROL_LOOP)},
    {"Scan",
     {0, MANY},
     refuse,
     "num_scan_inputs:i directions:I scan_input_axes:I scan_input_directions:I scan_output_axes:I "
     "scan_output_directions:I",
     CONTROL(HG_CONTROL_SCAN)},
    {HG_OP_CAPTURE, {2, 2}, refuse, "", HG_CONTROL_CAPTURE, .flags = HG_OP_CONTROL | HG_OP_INTERNAL},
    {HG_OP_END_BODY, {1, HG_OP_ANY}, refuse, "declared:I", HG_CONTROL_END, .flags = HG_OP_CONTROL | HG_OP_INTERNAL},
    {"SequenceMap", {1, HG_OP_ANY}, refuse, "", CONTROL(HG_CONTROL_MAP)},
    {"SequenceEmpty", {0, 0}, refuse, "dtype:i", CONTROL(HG_CONTROL_EMPTY)},
    {"SequenceConstruct", {1, HG_OP_ANY}, refuse, "", CONTROL(HG_CONTROL_CONSTRUCT)},
    {"SequenceInsert", {2, 3}, refuse, "", CONTROL(HG_CONTROL_INSERT)},
    {"SequenceErase", {1, 2}, refuse, "", CONTROL(HG_CONTROL_ERASE)},
    {"SequenceAt", {2, 2}, refuse, "", CONTROL(HG_CONTROL_AT)},
    {"SequenceLength", {1, 1}, refuse, "", CONTROL(HG_CONTROL_LENGTH)},
    {"SplitToSequence", {1, 2}, refuse, "axis:i keepdims:i", CONTROL(HG_CONTROL_SPLIT)},
    {"ConcatFromSequence", {1, 1}, refuse, "axis:i new_axis:i", CONTROL(HG_CONTROL_CONCAT)},
    {"Optional", {0, 1}, refuse, "type:o", CONTROL(HG_CONTROL_OPTIONAL)},
    {"OptionalHasElement", {0, 1}, refuse, "", CONTROL(HG_CONTROL_HAS_ELEMENT)},
    {"OptionalGetElement", {1, 1}, refuse, "", CONTROL(HG_CONTROL_GET_ELEMENT)},
};

const hg_op_family hg_control_ops = {ops, HG_COUNT(ops), "control flow and sequences"};
