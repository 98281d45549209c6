#include "base/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/half.h"

static const struct {
    const char *name;
    size_t bytes;
} types[HG_TYPE_COUNT] = {
    [HG_F32] = {"FP32", 4},  [HG_F16] = {"FP16", 2},   [HG_BF16] = {"BF16", 2},  [HG_F64] = {"FP64", 8},
    [HG_I8] = {"INT8", 1},   [HG_I16] = {"INT16", 2},  [HG_I32] = {"INT32", 4},  [HG_I64] = {"INT64", 8},
    [HG_U8] = {"UINT8", 1},  [HG_U16] = {"UINT16", 2}, [HG_U32] = {"UINT32", 4}, [HG_U64] = {"UINT64", 8},
    [HG_BOOL] = {"BOOL", 1},
};

size_t hg_type_bytes(hg_type type) { return types[type].bytes; }

const char *hg_type_name(hg_type type) { return types[type].name; }

bool hg_type_parse(const char *name, hg_type *out) {
    for (hg_type type = 0; type < HG_TYPE_COUNT; type++) {
        if (strcmp(name, types[type].name) != 0) continue;
        *out = type;
        return true;
    }
    return false;
}

int64_t hg_shape_elements(const hg_shape *shape) {
    int64_t product = 1;
    bool is_empty = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t dim = shape->dims[axis];
        is_empty |= dim == 0;
        if (dim < 0 || __builtin_mul_overflow(product, hg_max(dim, 1), &product) || product > INT64_C(1) << 48)
            return -1;
    }
    return is_empty ? 0 : product;
}

bool hg_shape_equal(const hg_shape *a, const hg_shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, a->rank * sizeof *a->dims) == 0;
}

hg_shape_text hg_shape_format(const hg_shape *shape) {
    hg_shape_text out = {"["};
    size_t used = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        used += snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64, axis ? "," : "", shape->dims[axis]);
    out.text[used] = ']';
    return out;
}

size_t hg_tensor_bytes(const hg_tensor *tensor) {
    return hg_shape_elements(&tensor->shape) * hg_type_bytes(tensor->type);
}

double hg_tensor_value(const hg_tensor *tensor, int64_t index) {
    const void *data = tensor->data;
    switch (tensor->type) {
    case HG_F32: return ((const float *)data)[index];
    case HG_F16: return hg_f16_widen(((const uint16_t *)data)[index]);
    case HG_BF16: return hg_bf16_widen(((const uint16_t *)data)[index]);
    case HG_F64: return ((const double *)data)[index];
    case HG_I8: return ((const int8_t *)data)[index];
    case HG_I16: return ((const int16_t *)data)[index];
    case HG_I32: return ((const int32_t *)data)[index];
    case HG_I64: return (double)((const int64_t *)data)[index];
    case HG_U8: return ((const uint8_t *)data)[index];
    case HG_U16: return ((const uint16_t *)data)[index];
    case HG_U32: return ((const uint32_t *)data)[index];
    case HG_U64: return (double)((const uint64_t *)data)[index];
    default: return ((const uint8_t *)data)[index] != 0;
    }
}
