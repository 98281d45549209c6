#include "base/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/half.h"
#include "base/small_types.h"

static const struct {
    const char *name;
    int bits;
} types[HG_TYPE_COUNT] = {
    [HG_F32] = {"FP32", 32},
    [HG_F16] = {"FP16", 16},
    [HG_BF16] = {"BF16", 16},
    [HG_F64] = {"FP64", 64},
    [HG_I8] = {"INT8", 8},
    [HG_I16] = {"INT16", 16},
    [HG_I32] = {"INT32", 32},
    [HG_I64] = {"INT64", 64},
    [HG_U8] = {"UINT8", 8},
    [HG_U16] = {"UINT16", 16},
    [HG_U32] = {"UINT32", 32},
    [HG_U64] = {"UINT64", 64},
    [HG_BOOL] = {"BOOL", 8},
    [HG_I4] = {"INT4", 4},
    [HG_U4] = {"UINT4", 4},
    [HG_I2] = {"INT2", 2},
    [HG_U2] = {"UINT2", 2},
    [HG_F8E4M3FN] = {"FLOAT8E4M3FN", 8},
    [HG_F8E4M3FNUZ] = {"FLOAT8E4M3FNUZ", 8},
    [HG_F8E5M2] = {"FLOAT8E5M2", 8},
    [HG_F8E5M2FNUZ] = {"FLOAT8E5M2FNUZ", 8},
    [HG_F8E8M0] = {"FLOAT8E8M0", 8},
    [HG_F6E2M3] = {"FLOAT6E2M3", 6},
    [HG_F6E3M2] = {"FLOAT6E3M2", 6},
    [HG_F4E2M1] = {"FLOAT4E2M1", 4},
};

size_t hg_type_bytes(hg_type type) { return (size_t)(types[type].bits + 7) / 8; }

int hg_type_bits(hg_type type) { return types[type].bits; }

const char *hg_type_name(hg_type type) { return types[type].name; }

bool hg_type_parse(const char *name, hg_type *out) {
    for (hg_type type = 0; type < HG_PLAIN_TYPE_COUNT; type++) {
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
    case HG_BOOL: return ((const uint8_t *)data)[index] != 0;
    default: return hg_small_widen(tensor->type, ((const uint8_t *)data)[index]);
    }
}
