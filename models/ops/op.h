/* An operator is one entry in a table: what a node of it may look like, and how it becomes steps. */
#pragma once

#include "models/bind/lowering.h"

/* No operator but a variadic one has more inputs. */
enum { HG_OP_FIXED_INPUTS = 7, HG_OP_ANY = INT32_MAX };

enum {
    HG_OP_REAL = 1 << 0,         /* lowered in f32: 16-bit inputs are widened, and the first output narrowed again */
    HG_OP_LAYER = 1 << 1,        /* bears a GEMM */
    HG_OP_REPEATS = 1 << 2,      /* a longer first axis in its output only repeats the shorter one */
    HG_OP_SHAPE_ONLY = 1 << 3,   /* reads the shape or type of its last input, and none of its elements */
    HG_OP_INTERNAL = 1 << 4,     /* made by the passes or by our own readers; no file may name it */
    HG_OP_SMALL_TYPES = 1 << 15, /* its host steps understand the small types. Any operator may move them */
    HG_OP_F64 = 1 << 5,          /* with HG_OP_REAL: if the first input is FP64, it is lowered in that instead */
    HG_OP_RANDOM = 1 << 6,       /* each run draws anew, so its result is never static, known or shared by a batch */
    HG_OP_CONTROL = 1 << 7, /* opens or closes a body, or works on sequences or optionals: see models/ops/control.h */
    HG_OP_ON_CPU = 1 << 8,  /* a layer that stays on the CPU, whatever a plan says */
};

typedef struct hg_op {
    const char *name;
    int32_t inputs[2]; /* those that must be there, and the most */
    hg_status (*lower)(hg_lowering *at);
    /* Each that it understands, with a letter for its kind: "axis:i alpha:f mode:s pads:I value:t". */
    const char *attributes;
    int variant; /* for a `lower` that serves several operators */
    unsigned flags;
    uint32_t bind_inputs; /* a bit for each input whose elements must be known when shapes are bound */
    uint32_t size_inputs; /* those of them that decide nothing but the output's size */
    /* For a layer whose second input is static and has this shape: whether devices can pack it. */
    bool (*can_pack)(const hg_node *node, const hg_shape *weights);
    /* Says how packing reads the weights: all of `out` but its addresses. It may replace the view by a copy. */
    hg_status (*describe_weights)(hg_lowering *at, hg_view *weights, hg_weights *out);
    const char *limits; /* what it refuses, as a phrase for the manual; or NULL */
} hg_op;

typedef struct {
    const hg_op *ops;
    size_t count;
    const char *title; /* of its row in the manual, which families may share */
} hg_op_family;

/* Each of these works on every element alone. */
extern const hg_op_family hg_elementwise_ops;
/* Ends in NULL. */
extern const hg_op_family *const hg_op_families[];

/* NULL if there is none. */
const hg_op *hg_op_find(const char *name);
/* Checks the node's inputs, outputs and attributes against its `op`. */
HG_MUST_CHECK hg_status hg_op_check_node(const hg_node *node, hg_error *err);
/* Whether a run or a binding needs the elements of that input. */
bool hg_op_reads_input(const hg_node *node, size_t index);
