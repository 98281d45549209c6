/* While shapes are bound, each value is a strided view of a buffer. Reshaping, transposing, slicing and broadcasting
 * only make new views, and a convolution's output is simply a view whose channels have stride 1. */
#pragma once

#include "models/graph/graph.h"

typedef enum {
    HG_BUFFER_COMPUTED, /* written by steps */
    HG_BUFFER_KNOWN,    /* its elements are settled by the shapes, and are in `data` */
    HG_BUFFER_INPUT,    /* the model's input number `source` */
    HG_BUFFER_RESIDENT, /* the static value `source`, which the engine holds */
    HG_BUFFER_STATE,    /* a step's own input to write: at `data` on `device`, or without `data` in the workspace */
} hg_buffer_role;

typedef struct {
    hg_buffer_role role;
    hg_type type;
    int64_t elements;
    void *data;
    int32_t source;

    struct hg_traced *writer; /* the last one */
    int writer_count, reader_count;
    bool is_output;
    uint8_t marks; /* hg_trace_widen's */

    /* The schedule's. */
    size_t device;
    bool stays_wide, is_narrowed;
    struct hg_site *sites;
    const struct hg_block *homes; /* of an input that stays in place between runs: its memory on each device */
} hg_buffer;

/* `buffer` is NULL for an optional input that is left out. The stride of an axis of size 1 means nothing. */
typedef struct {
    hg_buffer *buffer;
    hg_shape shape;
    int64_t offset, strides[HG_MAX_RANK];
} hg_view;

/* Axes as they lie in memory, outermost first. */
typedef struct {
    int axes[HG_MAX_RANK];
} hg_order;

static inline hg_type hg_view_type(const hg_view *view) { return view->buffer->type; }
static inline int64_t hg_view_elements(const hg_view *view) { return hg_shape_elements(&view->shape); }
static inline bool hg_view_is_known(const hg_view *view) { return view->buffer->role == HG_BUFFER_KNOWN; }

hg_order hg_order_row_major(void);
/* Axis 1 innermost. */
hg_order hg_order_channels_last(int rank);
/* The order nearest to the view's own. Axes of size 1 and broadcast ones keep their places. */
hg_order hg_view_order(const hg_view *view);

hg_view hg_view_dense(hg_buffer *buffer, const hg_shape *shape, hg_order order);
bool hg_view_is_dense(const hg_view *view, hg_order order);
/* Whether two views have one shape and step through their buffers alike. */
bool hg_view_same_layout(const hg_view *a, const hg_view *b);

/* Axis i of the result is axis `order.axes[i]` of the view. */
hg_view hg_view_permute(const hg_view *view, hg_order order);
hg_view hg_view_swap_last(const hg_view *view);
hg_view hg_view_slice(const hg_view *view, int axis, int64_t first, int64_t count, int64_t step);
/* Adds an axis of size 1. There must be room for it. */
hg_view hg_view_insert_axis(const hg_view *view, int axis);
/* Keeps the first element of each axis in the bit set, and drops those axes. */
hg_view hg_view_drop_axes(const hg_view *view, unsigned axes);
/* `shape` has as many elements. False if only a copy can have it. */
bool hg_view_try_reshape(const hg_view *view, const hg_shape *shape, hg_view *out);
/* False if the view does not broadcast to `shape`. */
bool hg_view_try_broadcast(const hg_view *view, const hg_shape *shape, hg_view *out);

/* Widens `*shape` to what it and `other` broadcast to, if they do. */
bool hg_shape_broadcast(hg_shape *shape, const hg_shape *other);
/* Of the dimensions from `first` up to `end`, in a valid shape. */
int64_t hg_shape_product(const hg_shape *shape, int first, int end);

/* Elements of a known view, by their row-major index. */
const void *hg_view_address(const hg_view *view, int64_t index);
int64_t hg_view_integer(const hg_view *view, int64_t index);
double hg_view_real(const hg_view *view, int64_t index);
