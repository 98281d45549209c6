#include "models/bind/view.h"

#include <stdlib.h>

#include "gemm/reference.h"

hg_order hg_order_row_major(void) {
    hg_order order;
    for (int i = 0; i < HG_MAX_RANK; i++) order.axes[i] = i;
    return order;
}

hg_order hg_order_channels_last(int rank) {
    hg_order order = hg_order_row_major();
    for (int i = 1; i < rank; i++) order.axes[i] = i + 1 < rank ? i + 1 : 1;
    return order;
}

hg_order hg_view_order(const hg_view *view) {
    hg_order order = hg_order_row_major();
    int places[HG_MAX_RANK], count = 0;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        if (view->shape.dims[axis] <= 1 || view->strides[axis] == 0) continue;
        int at = count;
        places[count++] = axis;
        for (; at > 0 && llabs(view->strides[order.axes[places[at - 1]]]) < llabs(view->strides[axis]); at--)
            order.axes[places[at]] = order.axes[places[at - 1]];
        order.axes[places[at]] = axis;
    }
    return order;
}

hg_view hg_view_dense(hg_buffer *buffer, const hg_shape *shape, hg_order order) {
    hg_view view = {.buffer = buffer, .shape = *shape};
    int64_t stride = 1;
    for (int i = shape->rank - 1; i >= 0; i--) {
        view.strides[order.axes[i]] = stride;
        stride *= hg_max(shape->dims[order.axes[i]], 1);
    }
    return view;
}

bool hg_view_is_dense(const hg_view *view, hg_order order) {
    hg_view dense = hg_view_dense(NULL, &view->shape, order);
    return hg_view_same_layout(view, &dense);
}

bool hg_view_same_layout(const hg_view *a, const hg_view *b) {
    if (!hg_shape_equal(&a->shape, &b->shape)) return false;
    for (int axis = 0; axis < a->shape.rank; axis++)
        if (a->shape.dims[axis] > 1 && a->strides[axis] != b->strides[axis]) return false;
    return true;
}

hg_view hg_view_permute(const hg_view *view, hg_order order) {
    hg_view out = *view;
    for (int i = 0; i < view->shape.rank; i++) {
        out.shape.dims[i] = view->shape.dims[order.axes[i]];
        out.strides[i] = view->strides[order.axes[i]];
    }
    return out;
}

hg_view hg_view_swap_last(const hg_view *view) {
    hg_order order = hg_order_row_major();
    order.axes[view->shape.rank - 2]++;
    order.axes[view->shape.rank - 1]--;
    return hg_view_permute(view, order);
}

hg_view hg_view_slice(const hg_view *view, int axis, int64_t first, int64_t count, int64_t step) {
    hg_view out = *view;
    out.shape.dims[axis] = count;
    if (count > 0) out.offset += first * view->strides[axis];
    if (count > 1) out.strides[axis] *= step;
    return out;
}

hg_view hg_view_insert_axis(const hg_view *view, int axis) {
    hg_view out = *view;
    for (int i = out.shape.rank++; i > axis; i--) {
        out.shape.dims[i] = view->shape.dims[i - 1];
        out.strides[i] = view->strides[i - 1];
    }
    out.shape.dims[axis] = 1;
    out.strides[axis] = 0;
    return out;
}

hg_view hg_view_drop_axes(const hg_view *view, unsigned axes) {
    hg_view out = {.buffer = view->buffer, .offset = view->offset};
    for (int axis = 0; axis < view->shape.rank; axis++) {
        if (axes >> axis & 1) continue;
        out.strides[out.shape.rank] = view->strides[axis];
        out.shape.dims[out.shape.rank++] = view->shape.dims[axis];
    }
    return out;
}

/* From the innermost axis out, new axes are cut from runs of old ones that step evenly through memory. */
bool hg_view_try_reshape(const hg_view *view, const hg_shape *shape, hg_view *out) {
    hg_view result = {.buffer = view->buffer, .shape = *shape, .offset = view->offset};
    int old = view->shape.rank - 1;
    int64_t left = 1, stride = 1;
    for (int axis = hg_view_elements(view) == 0 ? -1 : shape->rank - 1; axis >= 0; axis--) {
        for (; left % shape->dims[axis] != 0; old--) {
            if (view->shape.dims[old] == 1) continue;
            if (left == 1) stride = view->strides[old];
            if (view->strides[old] != stride * left) return false;
            left *= view->shape.dims[old];
        }
        result.strides[axis] = stride;
        stride *= shape->dims[axis];
        left /= shape->dims[axis];
    }
    *out = result;
    return true;
}

bool hg_view_try_broadcast(const hg_view *view, const hg_shape *shape, hg_view *out) {
    hg_view result = {.buffer = view->buffer, .shape = *shape, .offset = view->offset};
    int added = shape->rank - view->shape.rank;
    if (added < 0) return false;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        if (view->shape.dims[axis] == 1) continue;
        if (view->shape.dims[axis] != shape->dims[added + axis]) return false;
        result.strides[added + axis] = view->strides[axis];
    }
    *out = result;
    return true;
}

bool hg_shape_broadcast(hg_shape *shape, const hg_shape *other) {
    hg_shape result = shape->rank >= other->rank ? *shape : *other;
    const hg_shape *shorter = shape->rank >= other->rank ? other : shape;
    for (int axis = 0; axis < shorter->rank; axis++) {
        int64_t *dim = &result.dims[result.rank - shorter->rank + axis];
        if (*dim == 1) *dim = shorter->dims[axis];
        if (shorter->dims[axis] != 1 && shorter->dims[axis] != *dim) return false;
    }
    *shape = result;
    return true;
}

int64_t hg_shape_product(const hg_shape *shape, int first, int end) {
    int64_t product = 1;
    for (int axis = first; axis < end; axis++) product *= shape->dims[axis];
    return product;
}

const void *hg_view_address(const hg_view *view, int64_t index) {
    int64_t offset = view->offset;
    for (int axis = view->shape.rank - 1; axis >= 0 && index > 0; axis--) {
        offset += index % view->shape.dims[axis] * view->strides[axis];
        index /= view->shape.dims[axis];
    }
    return (const char *)view->buffer->data + offset * (int64_t)hg_type_bytes(hg_view_type(view));
}

static hg_operand element(const hg_view *view, int64_t index) {
    return (hg_operand){.data = (void *)hg_view_address(view, index), .type = hg_view_type(view)};
}

int64_t hg_view_integer(const hg_view *view, int64_t index) {
    hg_operand operand = element(view, index);
    return hg_reference_integer(&operand, 0);
}

double hg_view_real(const hg_view *view, int64_t index) {
    hg_operand operand = element(view, index);
    return hg_reference_real(&operand, 0);
}
