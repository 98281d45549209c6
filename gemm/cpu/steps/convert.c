/* Casts and strided copies. */
#include "base/half.h"
#include "gemm/cpu/steps/scalar.h"

static HG_INLINE double read_real(hg_run run, int64_t i) {
    int64_t at = i * run.stride;
    switch (run.type) {
    case HG_F32: return ((const float *)run.data)[at];
    case HG_F16: return hg_f16_widen(((const uint16_t *)run.data)[at]);
    case HG_BF16: return hg_bf16_widen(((const uint16_t *)run.data)[at]);
    default: return ((const double *)run.data)[at];
    }
}

static HG_INLINE int64_t read_integer(hg_run run, int64_t i) {
    int64_t at = i * run.stride;
    switch (run.type) {
    case HG_BOOL: return ((const uint8_t *)run.data)[at] != 0;
    case HG_U8: return ((const uint8_t *)run.data)[at];
    case HG_I8: return ((const int8_t *)run.data)[at];
    case HG_U16: return ((const uint16_t *)run.data)[at];
    case HG_I16: return ((const int16_t *)run.data)[at];
    case HG_U32: return ((const uint32_t *)run.data)[at];
    case HG_I32: return ((const int32_t *)run.data)[at];
    default: return ((const int64_t *)run.data)[at];
    }
}

static HG_INLINE void write_real(hg_run run, int64_t i, double value) {
    int64_t at = i * run.stride;
    switch (run.type) {
    case HG_F32: ((float *)run.data)[at] = (float)value; break;
    case HG_F16: ((uint16_t *)run.data)[at] = hg_f16_narrow((float)value); break;
    case HG_BF16: ((uint16_t *)run.data)[at] = hg_bf16_narrow((float)value); break;
    default: ((double *)run.data)[at] = value;
    }
}

static HG_INLINE void write_integer(hg_run run, int64_t i, int64_t value, size_t bytes) {
    int64_t at = i * run.stride;
    switch (bytes) {
    case 1: ((uint8_t *)run.data)[at] = run.type == HG_BOOL ? value != 0 : (uint8_t)value; break;
    case 2: ((uint16_t *)run.data)[at] = (uint16_t)value; break;
    case 4: ((uint32_t *)run.data)[at] = (uint32_t)value; break;
    default: ((int64_t *)run.data)[at] = value;
    }
}

static int64_t real_to_integer(double value, hg_type type) {
    if (type == HG_BOOL) return value != 0;
    if (fabs(value) < 0x1p63) return (int64_t)value;
    return value > 0 ? INT64_MAX : value < 0 ? INT64_MIN : 0;
}

/* On the way to a float, a double would round a large integer twice. */
static double integer_to_real(int64_t value, hg_type from, hg_type to) {
    if (from == HG_U64) return to == HG_F64 ? (double)(uint64_t)value : (float)(uint64_t)value;
    return to == HG_F64 ? (double)value : (float)value;
}

static HG_INLINE void cast_run(hg_run to, hg_run from, int64_t count) {
    size_t bytes = hg_type_bytes(to.type);
    if (hg_type_is_float(from.type) && hg_type_is_float(to.type))
        for (int64_t i = 0; i < count; i++) write_real(to, i, read_real(from, i));
    else if (hg_type_is_float(from.type))
        for (int64_t i = 0; i < count; i++) write_integer(to, i, real_to_integer(read_real(from, i), to.type), bytes);
    else if (hg_type_is_float(to.type))
        for (int64_t i = 0; i < count; i++)
            write_real(to, i, integer_to_real(read_integer(from, i), from.type, to.type));
    else
        for (int64_t i = 0; i < count; i++) write_integer(to, i, read_integer(from, i), bytes);
}

static HG_INLINE void cast_to_floats(hg_run to, hg_run from, int64_t count, const hg_type type) {
    cast_run((hg_run){to.data, HG_F32, to.stride}, (hg_run){from.data, type, from.stride}, count);
}

static HG_INLINE void copy_strided(hg_run to, hg_run from, int64_t count, const int64_t bytes) {
    for (int64_t i = 0; i < count; i++)
        memcpy((char *)to.data + i * to.stride * bytes, (char *)from.data + i * from.stride * bytes, bytes);
}

static void copy_run(hg_run to, hg_run from, int64_t count) {
    size_t bytes = hg_type_bytes(to.type);
    if (to.stride == 1 && from.stride == 1) {
        memcpy(to.data, from.data, count * bytes);
        return;
    }
    switch (bytes) {
    case 1: copy_strided(to, from, count, 1); break;
    case 2: copy_strided(to, from, count, 2); break;
    case 4: copy_strided(to, from, count, 4); break;
    default: copy_strided(to, from, count, 8);
    }
}

/* Masks, ids, pixels and 16-bit weights become floats in real models, and GEMM calls in f64 become floats
 * and back, so those casts have loops of their own. */
void hg_convert_run(hg_run to, hg_run from, int64_t count) {
    if (to.type == from.type) {
        copy_run(to, from, count);
        return;
    }
    if (to.type == HG_F64 && from.type == HG_F32) {
        cast_run((hg_run){to.data, HG_F64, to.stride}, (hg_run){from.data, HG_F32, from.stride}, count);
        return;
    }
    switch (to.type == HG_F32 ? from.type : HG_TYPE_COUNT) {
    case HG_BOOL: cast_to_floats(to, from, count, HG_BOOL); break;
    case HG_I64: cast_to_floats(to, from, count, HG_I64); break;
    case HG_U8: cast_to_floats(to, from, count, HG_U8); break;
    case HG_F16: cast_to_floats(to, from, count, HG_F16); break;
    case HG_BF16: cast_to_floats(to, from, count, HG_BF16); break;
    case HG_F64: cast_to_floats(to, from, count, HG_F64); break;
    default: cast_run(to, from, count);
    }
}
