#include "models/bind/chain.h"

#include <assert.h>

hg_chain hg_chain_start(const hg_view *x) { return (hg_chain){.input_count = 1, .inputs = {*x}}; }

static void add_link(hg_chain *chain, hg_link link) {
    assert(chain->link_count < HG_MAP_LINKS);
    chain->links[chain->link_count++] = link;
}

static int add_input(hg_chain *chain, const hg_view *view) {
    assert(chain->input_count < HG_STEP_INPUTS);
    chain->inputs[chain->input_count] = *view;
    return chain->input_count++;
}

void hg_chain_unary(hg_chain *chain, hg_function function) { hg_chain_scalar(chain, function, 0); }

void hg_chain_scalar(hg_chain *chain, hg_function function, double y) {
    add_link(chain, (hg_link){.function = function, .input = -1, .scalar = y});
}

void hg_chain_binary(hg_chain *chain, hg_function function, const hg_view *y) {
    add_link(chain, (hg_link){.function = function, .input = add_input(chain, y)});
}

void hg_chain_swap(hg_chain *chain) { chain->links[chain->link_count - 1].is_swapped = true; }

void hg_chain_select(hg_chain *chain, const hg_view *if_true, const hg_view *if_false) {
    hg_chain_binary(chain, HG_FN_SELECT, if_true);
    add_input(chain, if_false);
}

static hg_type choose_domain(const hg_chain *chain, hg_type out_type) {
    bool has_f64 = chain->needs_f64 || out_type == HG_F64, has_real = hg_type_is_float(out_type);
    for (int i = 0; i < chain->input_count; i++) {
        assert(chain->inputs[i].buffer);
        has_f64 |= hg_view_type(&chain->inputs[i]) == HG_F64;
        has_real |= hg_type_is_float(hg_view_type(&chain->inputs[i]));
    }
    return has_f64 ? HG_F64 : has_real ? HG_F32 : HG_I64;
}

static bool is_real_scalar(const hg_view *view) {
    return hg_view_is_known(view) && hg_view_elements(view) == 1 && hg_type_is_float(hg_view_type(view));
}

static hg_status append_input(hg_lowering *at, hg_traced *map, int *count, const hg_view *view) {
    assert(*count < HG_STEP_INPUTS);
    return hg_broadcast(at, view, &map->out.shape, &map->in[(*count)++]);
}

/* A real domain takes a single known number in the link itself; the integer one takes only inputs. */
static hg_status append_link(hg_lowering *at, hg_traced *map, int *count, const hg_chain *chain, hg_link link) {
    hg_link *added = &map->step.map.links[map->step.map.link_count++];
    *added = link;
    if (link.function < HG_FN_FIRST_BINARY || (link.input < 0 && map->step.map.domain != HG_I64)) return HG_OK;
    hg_view y;
    if (link.input < 0)
        HG_TRY(hg_new_filled(at, HG_I64, link.scalar, &(hg_shape){0}, &y));
    else
        y = chain->inputs[link.input];
    if (link.function != HG_FN_SELECT && is_real_scalar(&y)) {
        added->input = -1;
        added->scalar = hg_view_real(&y, 0);
        return HG_OK;
    }
    added->input = *count;
    HG_TRY(append_input(at, map, count, &y));
    return link.function == HG_FN_SELECT ? append_input(at, map, count, &chain->inputs[link.input + 1]) : HG_OK;
}

hg_status hg_chain_emit_into(hg_lowering *at, const hg_chain *chain, const hg_view *target) {
    hg_traced map = {.step = {.kind = HG_STEP_MAP, .map.domain = choose_domain(chain, hg_view_type(target))},
                     .out = *target};
    int count = 0;
    HG_TRY(append_input(at, &map, &count, &chain->inputs[0]));
    for (int i = 0; i < chain->link_count; i++) HG_TRY(append_link(at, &map, &count, chain, chain->links[i]));
    return hg_emit(at, &map);
}

hg_status hg_chain_emit(hg_lowering *at, const hg_chain *chain, hg_type type, hg_view *out) {
    hg_shape shape = chain->inputs[0].shape;
    const hg_view *largest = &chain->inputs[0];
    for (const hg_view *input = chain->inputs + 1; input < chain->inputs + chain->input_count; input++) {
        if (!hg_shape_broadcast(&shape, &input->shape))
            return hg_fail(at->err, HG_INVALID, "shapes %s and %s do not broadcast", hg_shape_format(&shape).text,
                           hg_shape_format(&input->shape).text);
        if (hg_view_elements(input) > hg_view_elements(largest)) largest = input;
    }
    hg_view model;
    HG_TRY(hg_broadcast(at, largest, &shape, &model));
    HG_TRY(hg_new_view(at, type, &shape, hg_view_order(&model), out));
    return hg_chain_emit_into(at, chain, out);
}

hg_status hg_emit_binary(hg_lowering *at, hg_function function, const hg_view *x, const hg_view *y, hg_view *out) {
    hg_chain chain = hg_chain_start(x);
    hg_chain_binary(&chain, function, y);
    return hg_chain_emit(at, &chain, hg_view_type(x), out);
}

hg_status hg_emit_copy_into(hg_lowering *at, const hg_view *x, const hg_view *target) {
    hg_chain chain = hg_chain_start(x);
    return hg_chain_emit_into(at, &chain, target);
}

hg_status hg_emit_copy(hg_lowering *at, const hg_view *x, hg_order order, hg_view *out) {
    hg_view source = *x;
    HG_TRY(hg_new_view(at, hg_view_type(&source), &source.shape, order, out));
    return hg_emit_copy_into(at, &source, out);
}

hg_status hg_emit_cast(hg_lowering *at, const hg_view *x, hg_type type, hg_view *out) {
    if (hg_view_type(x) == type) {
        *out = *x;
        return HG_OK;
    }
    hg_chain chain = hg_chain_start(x);
    return hg_chain_emit(at, &chain, type, out);
}

hg_status hg_emit_dense(hg_lowering *at, const hg_view *x, hg_order order, hg_view *out) {
    if (!hg_view_is_dense(x, order)) return hg_emit_copy(at, x, order, out);
    hg_view dense = hg_view_dense(x->buffer, &x->shape, order);
    dense.offset = x->offset;
    *out = dense;
    return HG_OK;
}

hg_status hg_emit_reshape(hg_lowering *at, const hg_view *x, const hg_shape *shape, hg_view *out) {
    if (hg_shape_elements(shape) != hg_view_elements(x))
        return hg_fail(at->err, HG_INVALID, "shape %s cannot become %s", hg_shape_format(&x->shape).text,
                       hg_shape_format(shape).text);
    if (hg_view_try_reshape(x, shape, out)) return HG_OK;
    hg_view copy;
    HG_TRY(hg_emit_copy(at, x, hg_order_row_major(), &copy));
    *out = hg_view_dense(copy.buffer, shape, hg_order_row_major());
    return HG_OK;
}
