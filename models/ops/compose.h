/* Small pieces that operators are put together from. */
#pragma once

#include <inttypes.h>

#include "models/bind/chain.h"
#include "models/bind/host.h"

/* The place of a string attribute among `names`, which ends in NULL. */
HG_MUST_CHECK hg_status hg_read_choice(hg_lowering *at, const char *attribute, const char *const *names, int fallback,
                                       int *out);
/* A list of distinct axes, none negative. Without the attribute it has them all. */
HG_MUST_CHECK hg_status hg_read_axes_or_all(hg_lowering *at, const char *attribute, int rank, hg_int_list *out);
/* The type that an attribute names, or `fallback` if that is absent or zero, which is ONNX's UNDEFINED. */
HG_MUST_CHECK hg_status hg_read_type(hg_lowering *at, const char *name, hg_type fallback, hg_type *out);
/* The one element of a known input. */
HG_MUST_CHECK hg_status hg_read_number(hg_lowering *at, int input, double fallback, double *out);

/* Fails with HG_BUSY once the trace's pulse has stopped. */
HG_MUST_CHECK hg_status hg_check_wanted(hg_lowering *at);
HG_MUST_CHECK hg_status hg_check_real(hg_lowering *at, int input);
/* An input of INT32 or INT64, as INT64. */
HG_MUST_CHECK hg_status hg_emit_indices(hg_lowering *at, int input, hg_view *out);

/* A known scalar, wrapped into the type. */
HG_MUST_CHECK hg_status hg_new_integer(hg_lowering *at, hg_type type, int64_t value, hg_view *out);
/* A known vector with a copy of the items. */
HG_MUST_CHECK hg_status hg_new_vector(hg_lowering *at, hg_type type, const void *items, size_t count, hg_view *out);
/* Zeroed memory for a host step's own structs. */
HG_MUST_CHECK hg_status hg_new_table(hg_lowering *at, size_t count, size_t item_bytes, hg_view *out);

/* These two give x's type. */
HG_MUST_CHECK hg_status hg_emit_unary(hg_lowering *at, hg_function function, const hg_view *x, hg_view *out);
HG_MUST_CHECK hg_status hg_emit_with_number(hg_lowering *at, hg_function function, const hg_view *x, double y,
                                            hg_view *out);
/* The chain's value is the condition. */
HG_MUST_CHECK hg_status hg_emit_select(hg_lowering *at, hg_chain chain, const hg_view *if_true, const hg_view *if_false,
                                       hg_view *out);

/* The call's first input and the output are [batch, channels, ...], and its function sees their channels last. */
HG_MUST_CHECK hg_status hg_emit_host_by_pixel(hg_lowering *at, hg_host_call call, hg_type type, const hg_shape *shape,
                                              hg_view *out);

/* A vector that broadcasts along `axis` of a tensor of that rank. */
hg_view hg_view_along(const hg_view *vector, int axis, int rank);

static inline hg_lanes hg_lanes_along(const hg_shape *shape, int axis) {
    return (hg_lanes){hg_shape_product(shape, 0, axis), shape->dims[axis],
                      hg_shape_product(shape, axis + 1, shape->rank)};
}

/* Where lane number `lane` starts. Its elements are `inner` apart. */
static inline int64_t hg_lane_start(const hg_lanes *lanes, int64_t lane) {
    return lane / lanes->inner * lanes->length * lanes->inner + lane % lanes->inner;
}

/* A negative index counts from the end. */
HG_MUST_CHECK static inline hg_status hg_resolve_index(int64_t index, int64_t size, int64_t *out, hg_error *err) {
    *out = index < 0 ? index + size : index;
    if (*out >= 0 && *out < size) return HG_OK;
    return hg_fail(err, HG_INVALID, "index %" PRId64 " is outside an axis of %" PRId64, index, size);
}
