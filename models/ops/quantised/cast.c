/* Changes of type. Those between plain types are maps; the small types pass through host steps. */
#include "models/ops/quantised/cast.h"

#include <string.h>

#include "gemm/reference.h"
#include "models/onnx/types.h"
#include "models/ops/compose.h"
#include "models/ops/op.h"

enum { UNIT_ELEMENTS = 4096 };

typedef struct {
    int64_t elements;
    hg_small_rounding rounding;
} cast_parameters;

typedef struct {
    int64_t first, end;
    hg_small_rounding rounding;
} cast_range;

static cast_range range_of(const hg_step *step, const hg_host_range *range) {
    cast_parameters p;
    memcpy(&p, step->host.parameters, sizeof p);
    return (cast_range){range->first * UNIT_ELEMENTS, hg_min(range->end * UNIT_ELEMENTS, p.elements), p.rounding};
}

static hg_status widen_elements(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    const cast_range r = range_of(step, range);
    float values[UINT8_MAX + 1];
    for (unsigned code = 0; code <= UINT8_MAX; code++) values[code] = hg_small_widen(step->in[0].type, (uint8_t)code);
    const uint8_t *codes = step->in[0].data;
    for (int64_t i = r.first; i < r.end; i++) ((float *)step->out.data)[i] = values[codes[i]];
    return HG_OK;
}

static hg_status narrow_elements(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    const cast_range r = range_of(step, range);
    const hg_operand *x = &step->in[0];
    const hg_type type = step->out.type;
    uint8_t *codes = step->out.data;
    for (int64_t i = r.first; i < r.end; i++)
        codes[i] = hg_type_is_small_float(type) ? hg_small_narrow(type, hg_reference_real(x, i), r.rounding)
                                                : hg_small_code(type, (unsigned)hg_reference_integer(x, i));
    return HG_OK;
}

static hg_status copy_bits(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    const cast_range r = range_of(step, range);
    const hg_type type = step->out.type;
    const size_t bytes = hg_type_bytes(type);
    uint8_t *to = step->out.data;
    memcpy(to + r.first * bytes, (const char *)step->in[0].data + r.first * bytes, (r.end - r.first) * bytes);
    for (int64_t i = r.first; hg_type_bits(type) < 8 && i < r.end; i++) to[i] = hg_small_code(type, to[i]);
    return HG_OK;
}

static hg_status emit_for_each(hg_lowering *at, hg_host_function *function, const hg_view *x, hg_type type,
                               hg_small_rounding rounding, hg_view *out) {
    const cast_parameters parameters = {hg_view_elements(x), rounding};
    const hg_host_call call = {function,
                               &parameters,
                               sizeof parameters,
                               .units = hg_divide_up(parameters.elements, UNIT_ELEMENTS),
                               .unit_cost = UNIT_ELEMENTS * (function == narrow_elements ? 64 : 2),
                               .in = {*x}};
    return hg_emit_host(at, &call, type, &call.in[0].shape, out);
}

hg_status hg_emit_any_cast(hg_lowering *at, const hg_view *x, hg_type type, hg_small_rounding rounding, hg_view *out) {
    *out = *x;
    if (hg_view_type(out) == type) return HG_OK;
    if (hg_type_is_small(type)) return emit_for_each(at, narrow_elements, out, type, rounding, out);
    if (hg_type_is_small(hg_view_type(out))) HG_TRY(emit_for_each(at, widen_elements, out, HG_F32, rounding, out));
    return hg_emit_cast(at, out, type, out);
}

hg_status hg_emit_bit_cast(hg_lowering *at, const hg_view *x, hg_type type, hg_view *out) {
    const hg_type from = hg_view_type(x);
    if (hg_type_bits(from) != hg_type_bits(type))
        return hg_fail(at->err, HG_INVALID, "%s has %d bits, but %s has %d", hg_type_name(from), hg_type_bits(from),
                       hg_type_name(type), hg_type_bits(type));
    return emit_for_each(at, copy_bits, x, type, (hg_small_rounding){0}, out);
}

static hg_status lower_cast(hg_lowering *at) {
    static const char *const modes[] = {
        [HG_ROUND_UP] = "up", [HG_ROUND_DOWN] = "down", [HG_ROUND_NEAREST] = "nearest", NULL};
    hg_type type = at->in[1].buffer ? hg_view_type(&at->in[1]) : HG_F32;
    int mode;
    if (!at->in[1].buffer) HG_TRY(hg_onnx_type(hg_node_int(at->node, "to", 0), &type, at->err));
    HG_TRY(hg_read_choice(at, "round_mode", modes, HG_ROUND_UP, &mode));
    const hg_small_rounding rounding = {.overflows = !hg_node_int(at->node, "saturate", 1), .exponent = mode};
    at->kept_rows = HG_ALL_INPUTS;
    return hg_emit_any_cast(at, &at->in[0], type, rounding, &at->out[0]);
}

static hg_status lower_bit_cast(hg_lowering *at) {
    hg_type type;
    HG_TRY(hg_onnx_type(hg_node_int(at->node, "to", 0), &type, at->err));
    at->kept_rows = HG_ALL_INPUTS;
    return hg_emit_bit_cast(at, &at->in[0], type, &at->out[0]);
}

static const hg_op ops[] = {
    {"Cast", {1, 1}, lower_cast, "to:i saturate:i round_mode:s", .flags = HG_OP_SMALL_TYPES, .limits = "strings"},
    {"CastLike", {2, 2}, lower_cast, "saturate:i round_mode:s", .flags = HG_OP_SHAPE_ONLY | HG_OP_SMALL_TYPES},
    {"BitCast", {1, 1}, lower_bit_cast, "to:i", .flags = HG_OP_SMALL_TYPES},
};

const hg_op_family hg_cast_ops = {ops, HG_COUNT(ops), "types and quantisation"};
