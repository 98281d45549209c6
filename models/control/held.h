/* The values that a walk holds on the host between segments. They never change, so copies share their memory. */
#pragma once

#include "base/memory_budget.h"
#include "base/tensor.h"

typedef enum {
    HG_HELD_NOTHING, /* an empty optional, or no value at all. Any other optional is its element */
    HG_HELD_TENSOR,
    HG_HELD_SEQUENCE,
} hg_held_kind;

/* Empty when zeroed. Functions that set one release what it held. */
typedef struct {
    hg_held_kind kind;
    hg_tensor tensor;           /* a sequence has only its elements' type */
    uint64_t serial;            /* tensors with one serial and one address have the same elements */
    struct hg_storage *storage; /* NULL for memory that outlasts the run */
    int64_t length;             /* of a sequence */
    bool is_answer;             /* it is in the request's arena, as one of the outputs */
} hg_held;

typedef struct {
    hg_memory_budget *budget;
    uint64_t last_serial;
} hg_holder;

void hg_held_release(hg_held *held);
void hg_held_share(hg_held *to, const hg_held *from);
/* Leaves `from` empty. */
void hg_held_move(hg_held *to, hg_held *from);
void hg_held_borrow(hg_holder *holder, const hg_tensor *tensor, hg_held *out);

/* For the caller to fill. */
HG_MUST_CHECK hg_status hg_held_tensor(hg_holder *holder, hg_type type, const hg_shape *shape, hg_held *out,
                                       hg_error *err);
HG_MUST_CHECK hg_status hg_held_copy(hg_holder *holder, const hg_tensor *tensor, hg_held *out, hg_error *err);
/* `count` entries of an axis, all of which are there. With a count of -1, one entry without that axis. */
HG_MUST_CHECK hg_status hg_held_slice(hg_holder *holder, const hg_held *from, int axis, int64_t first, int64_t count,
                                      hg_held *out, hg_error *err);
/* Fills entries of an axis of `to`, from `first` on, with all of `part`, which fits there. */
void hg_tensor_put(const hg_tensor *to, int axis, int64_t first, const hg_tensor *part);
/* There is room for it. */
hg_shape hg_shape_with_axis(const hg_shape *shape, int axis, int64_t size);

void hg_held_sequence(hg_type type, hg_held *out);
const hg_held *hg_held_item(const hg_held *sequence, int64_t index);
/* Takes constant time, unless a sequence that shares its items has been appended to. */
HG_MUST_CHECK hg_status hg_held_append(hg_holder *holder, hg_held *sequence, const hg_held *item, hg_error *err);

/* `what` names the value in the message. */
HG_MUST_CHECK hg_status hg_held_expect(const hg_held *held, hg_held_kind kind, const char *what, hg_error *err);
/* From a tensor of one INT32 or INT64. */
HG_MUST_CHECK hg_status hg_held_integer(const hg_held *held, const char *what, int64_t *out, hg_error *err);
/* An element of a tensor that has passed hg_held_expect_integers. */
int64_t hg_held_integer_at(const hg_held *held, int64_t index);
HG_MUST_CHECK hg_status hg_held_expect_integers(const hg_held *held, const char *what, hg_error *err);
