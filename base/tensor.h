/* Element types, shapes and dense host tensors. */
#pragma once

#include <stdbool.h>

#include "base/compiler.h"

enum { HG_MAX_RANK = 8 };

/* HG_BOOL is one byte; any value but zero is true. */
typedef enum {
    HG_F32,
    HG_F16,
    HG_BF16,
    HG_F64,
    HG_I8,
    HG_I16,
    HG_I32,
    HG_I64,
    HG_U8,
    HG_U16,
    HG_U32,
    HG_U64,
    HG_BOOL,
    HG_TYPE_COUNT
} hg_type;

typedef struct {
    int rank;
    int64_t dims[HG_MAX_RANK];
} hg_shape;

/* Row-major and dense; `data` is aligned for its type. */
typedef struct {
    hg_type type;
    hg_shape shape;
    void *data;
} hg_tensor;

typedef struct {
    char text[HG_MAX_RANK * 22 + 3];
} hg_shape_text;

size_t hg_type_bytes(hg_type type);
/* The Open Inference Protocol's names: "FP32", "INT64". */
const char *hg_type_name(hg_type type);
bool hg_type_parse(const char *name, hg_type *out);
static inline bool hg_type_is_float(hg_type type) { return type <= HG_F64; }

/* -1 if a dimension is negative or those that are not zero multiply past 2^48, so that sizes and strides in bytes
 * cannot overflow. */
int64_t hg_shape_elements(const hg_shape *shape);
bool hg_shape_equal(const hg_shape *a, const hg_shape *b);
/* "[1,3,224,224]" */
hg_shape_text hg_shape_format(const hg_shape *shape);
/* The shape must be valid. */
size_t hg_tensor_bytes(const hg_tensor *tensor);
/* One element, of any type. */
double hg_tensor_value(const hg_tensor *tensor, int64_t index);
