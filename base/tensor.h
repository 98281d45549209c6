/* Element types, shapes and dense host tensors. */
#pragma once

#include <stdbool.h>

#include "base/compiler.h"

enum { HG_MAX_RANK = 8 };

/* HG_BOOL is one byte; any value but zero is true.
 *
 * After the plain types come the small ones, which no wire carries and no device computes in. In memory each takes a
 * byte: a float's code lies in its low bits, and an integer is as an HG_I8 or HG_U8. See base/small_types.h. */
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
    HG_PLAIN_TYPE_COUNT,
    HG_I4 = HG_PLAIN_TYPE_COUNT,
    HG_U4,
    HG_I2,
    HG_U2,
    HG_F8E4M3FN,
    HG_F8E4M3FNUZ,
    HG_F8E5M2,
    HG_F8E5M2FNUZ,
    HG_F8E8M0,
    HG_F6E2M3,
    HG_F6E3M2,
    HG_F4E2M1,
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
/* In a file. */
int hg_type_bits(hg_type type);
/* The Open Inference Protocol's names, such as "FP32" and "INT64", and ONNX's for the small types. */
const char *hg_type_name(hg_type type);
/* Knows only the plain types. */
bool hg_type_parse(const char *name, hg_type *out);
static inline bool hg_type_is_float(hg_type type) { return type <= HG_F64; }
/* Of an integer type of a byte or more. */
static inline bool hg_type_has_sign(hg_type type) { return type >= HG_I8 && type <= HG_I64; }
static inline bool hg_type_is_small(hg_type type) { return type >= HG_PLAIN_TYPE_COUNT; }
static inline bool hg_type_is_small_float(hg_type type) { return type >= HG_F8E4M3FN; }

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
