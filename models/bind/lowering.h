/* What an operator has to hand while it turns one node into steps. An `out` argument may be one of the inputs. */
#pragma once

#include "models/bind/trace.h"
#include "models/graph/node.h"

typedef struct {
    hg_trace *trace;
    const hg_node *node;
    const hg_view *in; /* at least HG_OP_FIXED_INPUTS of them */
    hg_view *out;
    /* The inputs whose first axis may hold a batch: cut along it into equal parts, each part gives the matching part
     * of every output, and nothing else. None unless the operator says so. */
    uint32_t kept_rows;
    hg_error *err;
} hg_lowering;

#define HG_ALL_INPUTS UINT32_MAX
/* In a set of inputs the last bit stands for all from there on. */
static inline uint32_t hg_input_bit(size_t index) { return UINT32_C(1) << hg_min((int64_t)index, 31); }
static inline bool hg_input_is_in(uint32_t inputs, size_t index) { return inputs & hg_input_bit(index); }

typedef struct {
    bool is_given;
    int count;
    int64_t items[2 * HG_MAX_RANK];
} hg_int_list;

/* From the known input number `input` if there is one, and otherwise from the attribute. `input` may be -1. */
HG_MUST_CHECK hg_status hg_read_ints(hg_lowering *at, int input, const char *name, hg_int_list *out);
HG_MUST_CHECK hg_status hg_read_shape(hg_lowering *at, int input, const char *name, hg_shape *out);
/* From that known input, if there is one. Otherwise `*value` stays. */
HG_MUST_CHECK hg_status hg_read_one_int(hg_lowering *at, int input, const char *name, int64_t *value);
/* A negative axis counts from the end. */
HG_MUST_CHECK hg_status hg_resolve_axis(hg_lowering *at, int64_t axis, int rank, int *out);
/* As a bit set. None may repeat. */
HG_MUST_CHECK hg_status hg_resolve_axes(hg_lowering *at, const hg_int_list *list, int rank, unsigned *out);

HG_MUST_CHECK hg_status hg_check_shape(hg_lowering *at, const hg_shape *shape);
HG_MUST_CHECK hg_status hg_check_rank(hg_lowering *at, int input, int least, int most);
HG_MUST_CHECK hg_status hg_check_has_shape(hg_lowering *at, int input, const char *name, hg_shape shape);
HG_MUST_CHECK hg_status hg_check_same_type(hg_lowering *at, const hg_view *a, const hg_view *b);
/* Broadcasts, or says why not. */
HG_MUST_CHECK hg_status hg_broadcast(hg_lowering *at, const hg_view *view, const hg_shape *shape, hg_view *out);

/* For steps to write. */
HG_MUST_CHECK hg_status hg_new_view(hg_lowering *at, hg_type type, const hg_shape *shape, hg_order order, hg_view *out);
/* Row-major, for the operator to fill at once through `out->buffer->data`. */
HG_MUST_CHECK hg_status hg_new_known(hg_lowering *at, hg_type type, const hg_shape *shape, hg_view *out);
/* `value` everywhere, in one element's memory. */
HG_MUST_CHECK hg_status hg_new_filled(hg_lowering *at, hg_type type, double value, const hg_shape *shape, hg_view *out);
/* A vector of `count` integers, `delta` apart. */
HG_MUST_CHECK hg_status hg_new_range(hg_lowering *at, hg_type type, int64_t start, int64_t count, int64_t delta,
                                     hg_view *out);

/* Appends a copy of the step, unless its output is empty. */
HG_MUST_CHECK hg_status hg_emit(hg_lowering *at, const hg_traced *step);
