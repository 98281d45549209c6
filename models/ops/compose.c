#include "models/ops/compose.h"

#include <string.h>

#include "gemm/reference.h"
#include "models/onnx/types.h"

hg_status hg_read_choice(hg_lowering *at, const char *attribute, const char *const *names, int fallback, int *out) {
    const char *name = hg_node_text(at->node, attribute, names[fallback]);
    for (*out = 0; names[*out]; ++*out)
        if (strcmp(name, names[*out]) == 0) return HG_OK;
    return hg_fail(at->err, HG_UNSUPPORTED, "%s \"%s\" is not supported", attribute, name);
}

hg_status hg_read_axes_or_all(hg_lowering *at, const char *attribute, int rank, hg_int_list *out) {
    unsigned axes;
    HG_TRY(hg_read_ints(at, -1, attribute, out));
    HG_TRY(hg_resolve_axes(at, out, rank, &axes));
    if (!out->is_given) out->count = rank;
    for (int i = 0; i < out->count; i++) out->items[i] = out->is_given ? (out->items[i] + rank) % rank : i;
    return HG_OK;
}

hg_status hg_read_type(hg_lowering *at, const char *name, hg_type fallback, hg_type *out) {
    const int64_t number = hg_node_int(at->node, name, 0);
    *out = fallback;
    return number ? hg_onnx_type(number, out, at->err) : HG_OK;
}

hg_status hg_read_number(hg_lowering *at, int input, double fallback, double *out) {
    const hg_view *view = &at->in[input];
    if (view->buffer && hg_view_elements(view) != 1)
        return hg_fail(at->err, HG_INVALID, "input %d has shape %s; expected one element", input,
                       hg_shape_format(&view->shape).text);
    *out = view->buffer ? hg_view_real(view, 0) : fallback;
    return HG_OK;
}

hg_status hg_check_wanted(hg_lowering *at) {
    return hg_pulse_spend(at->trace->pulse, 0) ? HG_OK : hg_fail(at->err, HG_BUSY, "the run was cancelled");
}

hg_status hg_check_real(hg_lowering *at, int input) {
    const hg_type type = hg_view_type(&at->in[input]);
    if (hg_type_is_float(type)) return HG_OK;
    return hg_fail(at->err, HG_INVALID, "input %d is %s; expected a floating-point type", input, hg_type_name(type));
}

hg_status hg_emit_indices(hg_lowering *at, int input, hg_view *out) {
    const hg_type type = hg_view_type(&at->in[input]);
    if (type == HG_I32 || type == HG_I64) return hg_emit_cast(at, &at->in[input], HG_I64, out);
    return hg_fail(at->err, HG_INVALID, "input %d is %s; expected INT32 or INT64", input, hg_type_name(type));
}

hg_status hg_new_integer(hg_lowering *at, hg_type type, int64_t value, hg_view *out) {
    HG_TRY(hg_new_known(at, type, &(hg_shape){0}, out));
    hg_reference_set_integer(&(hg_operand){.data = out->buffer->data, .type = type}, 0, value);
    return HG_OK;
}

hg_status hg_new_vector(hg_lowering *at, hg_type type, const void *items, size_t count, hg_view *out) {
    HG_TRY(hg_new_known(at, type, &(hg_shape){1, {(int64_t)count}}, out));
    if (count > 0) memcpy(out->buffer->data, items, count * hg_type_bytes(type));
    return HG_OK;
}

hg_status hg_new_table(hg_lowering *at, size_t count, size_t item_bytes, hg_view *out) {
    const int64_t words = hg_divide_up((int64_t)(count * item_bytes), sizeof(int64_t));
    return hg_new_range(at, HG_I64, 0, words, 0, out);
}

hg_status hg_emit_unary(hg_lowering *at, hg_function function, const hg_view *x, hg_view *out) {
    return hg_emit_with_number(at, function, x, 0, out);
}

hg_status hg_emit_with_number(hg_lowering *at, hg_function function, const hg_view *x, double y, hg_view *out) {
    hg_chain chain = hg_chain_start(x);
    hg_chain_scalar(&chain, function, y);
    return hg_chain_emit(at, &chain, hg_view_type(x), out);
}

/* The condition is stored apart, so that neither its types nor the choices' are converted to the other's domain. */
hg_status hg_emit_select(hg_lowering *at, hg_chain chain, const hg_view *if_true, const hg_view *if_false,
                         hg_view *out) {
    hg_view condition = chain.inputs[0];
    if (chain.link_count > 0) HG_TRY(hg_chain_emit(at, &chain, HG_BOOL, &condition));
    chain = hg_chain_start(&condition);
    hg_chain_select(&chain, if_true, if_false);
    return hg_chain_emit(at, &chain, hg_view_type(if_true), out);
}

hg_status hg_emit_host_by_pixel(hg_lowering *at, hg_host_call call, hg_type type, const hg_shape *shape, hg_view *out) {
    const hg_order order = hg_order_channels_last(shape->rank);
    call.in[0] = hg_view_permute(&call.in[0], order);
    HG_TRY(hg_new_view(at, type, shape, order, out));
    const hg_view target = hg_view_permute(out, order);
    return hg_emit_host_into(at, &call, &target);
}

hg_view hg_view_along(const hg_view *vector, int axis, int rank) {
    hg_view view = *vector;
    for (int i = axis + 1; i < rank; i++) view = hg_view_insert_axis(&view, view.shape.rank);
    return view;
}
