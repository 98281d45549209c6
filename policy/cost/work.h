/* A step as the cost model sees it: a kind, and how much it has of each thing that takes time. */
#pragma once

#include "gemm/step.h"

/* In one precision, a device runs all steps of a kind in the same way. */
typedef enum {
    HG_WORK_DENSE,
    HG_WORK_DENSE_HALVES, /* its weights are bf16 values, which f32 may hold in 16 bits */
    HG_WORK_POINTWISE,    /* a convolution with one tap */
    HG_WORK_SHALLOW_CONV, /* one with few products to a sum */
    HG_WORK_STEM_CONV,    /* a wide window over a picture's few channels */
    HG_WORK_SQUARE_CONV,  /* 3 x 3, of the sizes that suit Winograd's method */
    HG_WORK_SIGNAL_CONV,  /* one that slides along one axis */
    HG_WORK_CONV,
    HG_WORK_LAST_PACKED = HG_WORK_CONV,
    HG_WORK_PRODUCT, /* of two run-time operands */
    HG_WORK_ATTENTION,
    HG_WORK_LONG_ATTENTION, /* with many keys */
    HG_WORK_CACHED_ATTENTION,
    HG_WORK_LAST_LAYER = HG_WORK_CACHED_ATTENTION,
    HG_WORK_DEPTHWISE,
    HG_WORK_NORM,
    HG_WORK_SOFTMAX,
    HG_WORK_MAP,
    HG_WORK_TRANSPOSE, /* a map that reads across its input's rows */
    HG_WORK_REDUCE,
    HG_WORK_POOL,
    HG_WORK_GATHER,
    HG_WORK_UPLOAD,
    HG_WORK_DOWNLOAD,
    HG_WORK_KIND_COUNT
} hg_work_kind;

typedef enum {
    HG_AMOUNT_STEPS,
    HG_AMOUNT_INPUTS,     /* elements read, and converted if the precision is narrow. A transfer's bytes */
    HG_AMOUNT_OUTPUTS,    /* elements written */
    HG_AMOUNT_FUNCTIONS,  /* exponentials and their like */
    HG_AMOUNT_OPERATIONS, /* a multiply-add being two */
    HG_AMOUNT_PADDING,    /* operations that would only fill up tiles */
    HG_AMOUNT_WEIGHTS,    /* or cached keys and values */
    HG_AMOUNT_FETCHED,    /* the weights that are in no cache */
    HG_AMOUNT_COUNT
} hg_amount;

typedef struct {
    hg_work_kind kind;
    double amounts[HG_AMOUNT_COUNT];
} hg_work;

/* What a step does not say of itself. */
typedef struct {
    bool has_half_weights;
    int64_t sequence_rows; /* of a packed attention: each sequence has so many rows in the step, */
    int64_t past_tokens;   /* after so many in its cache */
} hg_step_setting;

/* It reads no address, and takes a GEMM with no b to be packed. All weights count as fetched. */
hg_work hg_work_of_step(const hg_step *step, hg_step_setting setting);
hg_work hg_work_of_transfer(hg_work_kind kind, double bytes);

/* "dense", "square_conv". */
const char *hg_work_kind_name(hg_work_kind kind);
const char *hg_amount_name(hg_amount amount);
