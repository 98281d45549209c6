#include "models/onnx/tensors.h"

#include <inttypes.h>
#include <string.h>

#include "base/small_types.h"
#include "models/onnx/external.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX's little-endian bytes are used as they are");

/* A few bytes of a file can describe any amount of these. */
enum { MAX_EXPANDED_MIB = 256 };

hg_status hg_onnx_type(int64_t data_type, hg_type *out, hg_error *err) {
    /* In the order of TensorProto.DataType. */
    static const struct {
        hg_type type;
        const char *unsupported;
    } types[] = {
        {0, "UNDEFINED"},      {HG_F32, NULL},  {HG_U8, NULL},       {HG_I8, NULL},         {HG_U16, NULL},
        {HG_I16, NULL},        {HG_I32, NULL},  {HG_I64, NULL},      {0, "STRING"},         {HG_BOOL, NULL},
        {HG_F16, NULL},        {HG_F64, NULL},  {HG_U32, NULL},      {HG_U64, NULL},        {0, "COMPLEX64"},
        {0, "COMPLEX128"},     {HG_BF16, NULL}, {HG_F8E4M3FN, NULL}, {HG_F8E4M3FNUZ, NULL}, {HG_F8E5M2, NULL},
        {HG_F8E5M2FNUZ, NULL}, {HG_U4, NULL},   {HG_I4, NULL},       {HG_F4E2M1, NULL},     {HG_F8E8M0, NULL},
        {HG_U2, NULL},         {HG_I2, NULL},   {HG_F6E2M3, NULL},   {HG_F6E3M2, NULL},
    };
    if (data_type <= 0) return hg_fail(err, HG_INVALID, "no element type is given");
    if ((size_t)data_type >= HG_COUNT(types))
        return hg_fail(err, HG_UNSUPPORTED, "element type %lld is not supported", (long long)data_type);
    if (types[data_type].unsupported)
        return hg_fail(err, HG_UNSUPPORTED, "element type %s is not supported", types[data_type].unsupported);
    *out = types[data_type].type;
    return HG_OK;
}

static hg_status read_shape(const int64_t *dims, size_t rank, hg_shape *out, hg_error *err) {
    if (rank > HG_MAX_RANK) return hg_fail(err, HG_UNSUPPORTED, "rank %zu is above the limit of %d", rank, HG_MAX_RANK);
    *out = (hg_shape){.rank = (int)rank};
    for (size_t axis = 0; axis < rank; axis++) out->dims[axis] = dims[axis];
    if (hg_shape_elements(out) < 0)
        return hg_fail(err, HG_INVALID, "shape %s is negative or too large", hg_shape_format(out).text);
    return HG_OK;
}

typedef struct {
    const char *name;
    const void *items;
    size_t count, item_bytes;
} typed_field;

static typed_field field_for_type(const Onnx__TensorProto *proto, hg_type type) {
    switch (type) {
    case HG_F32: return (typed_field){"float_data", proto->float_data, proto->n_float_data, 4};
    case HG_F64: return (typed_field){"double_data", proto->double_data, proto->n_double_data, 8};
    case HG_I64: return (typed_field){"int64_data", proto->int64_data, proto->n_int64_data, 8};
    case HG_U32:
    case HG_U64: return (typed_field){"uint64_data", proto->uint64_data, proto->n_uint64_data, 8};
    default: return (typed_field){"int32_data", proto->int32_data, proto->n_int32_data, 4};
    }
}

static hg_status read_typed(hg_arena *arena, const Onnx__TensorProto *proto, hg_tensor *tensor, hg_error *err) {
    typed_field field = field_for_type(proto, tensor->type);
    /* Elements of two or four bits share an item's low byte. */
    const bool is_packed = hg_type_bits(tensor->type) <= 4;
    const size_t count = is_packed ? hg_tensor_packed_bytes(tensor) : (size_t)hg_shape_elements(&tensor->shape);
    const size_t element_bytes = hg_type_bytes(tensor->type);
    if (field.count != count)
        return hg_fail(err, HG_INVALID, "%s %s needs %zu values, but %s has %zu", hg_type_name(tensor->type),
                       hg_shape_format(&tensor->shape).text, count, field.name, field.count);
    char *data = tensor->data = hg_arena_bytes(arena, hg_tensor_bytes(tensor), err);
    if (!data) return HG_NO_MEMORY;
    /* A narrow type, 16-bit floats too, sits in the low bytes of its field. */
    for (size_t i = 0; i < count; i++)
        memcpy(data + i * element_bytes, (const char *)field.items + i * field.item_bytes, element_bytes);
    if (is_packed) hg_tensor_unpack(tensor);
    return HG_OK;
}

static hg_status place_raw(const hg_onnx_source *source, const Onnx__TensorProto *proto, hg_constant *out,
                           hg_error *err) {
    hg_onnx_span span;
    memcpy(&span, proto->raw_data.data, sizeof span);
    const hg_tensor *tensor = &out->tensor;
    if (span.data_type && span.data_type != proto->data_type)
        return hg_fail(err, HG_INVALID, "its values are in a field that is not for %s", hg_type_name(tensor->type));
    if (span.bytes != hg_tensor_packed_bytes(tensor))
        return hg_fail(err, HG_INVALID, "%s %s needs %zu bytes, but has %" PRIu64, hg_type_name(tensor->type),
                       hg_shape_format(&tensor->shape).text, hg_tensor_packed_bytes(tensor), span.bytes);
    out->file = source->file;
    out->file_offset = span.offset;
    return HG_OK;
}

static hg_status bring_to_memory(hg_arena *arena, hg_constant *constant, hg_error *err) {
    size_t bytes = hg_tensor_bytes(&constant->tensor);
    constant->tensor.data = hg_arena_bytes(arena, bytes, err);
    if (!constant->tensor.data) return HG_NO_MEMORY;
    HG_TRY(hg_constant_read(constant, constant->tensor.data, err));
    *constant = (hg_constant){.tensor = constant->tensor};
    return HG_OK;
}

hg_status hg_onnx_tensor(hg_onnx_source *source, const Onnx__TensorProto *proto, hg_constant *out, hg_error *err) {
    *out = (hg_constant){0};
    HG_TRY(hg_onnx_type(proto->data_type, &out->tensor.type, err));
    HG_TRY(read_shape(proto->dims, proto->n_dims, &out->tensor.shape, err));
    hg_arena *arena = &source->graph->arena;
    if (proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) {
        HG_TRY(hg_onnx_place_external(source->path, &source->graph->files, proto, out, err));
    } else if (proto->has_raw_data) {
        HG_TRY(place_raw(source, proto, out, err));
    } else {
        return read_typed(arena, proto, &out->tensor, err);
    }
    return hg_tensor_bytes(&out->tensor) > HG_ONNX_SMALL_BYTES ? HG_OK : bring_to_memory(arena, out, err);
}

static hg_status count_expansion(hg_onnx_source *source, const hg_tensor *tensor, hg_error *err) {
    source->expanded_bytes += hg_tensor_bytes(tensor);
    if (source->expanded_bytes <= (size_t)MAX_EXPANDED_MIB << 20) return HG_OK;
    return hg_fail(err, HG_UNSUPPORTED, "sparse tensors and attributes may take at most %d MiB", MAX_EXPANDED_MIB);
}

hg_status hg_onnx_tensor_in_memory(hg_onnx_source *source, const Onnx__TensorProto *proto, hg_constant *out,
                                   hg_error *err) {
    HG_TRY(hg_onnx_tensor(source, proto, out, err));
    if (out->tensor.data) return HG_OK;
    HG_TRY(count_expansion(source, &out->tensor, err));
    return bring_to_memory(&source->graph->arena, out, err);
}

/* `indices` has, for each value, either one position in the flattened tensor or a row of coordinates. */
static hg_status scatter(const hg_tensor *values, const hg_tensor *indices, hg_tensor *dense, hg_error *err) {
    const hg_shape flat = {1, {hg_shape_elements(&dense->shape)}};
    const hg_shape *space = indices->shape.rank == 1 ? &flat : &dense->shape;
    int64_t count = hg_shape_elements(&values->shape);
    const hg_shape expected = {indices->shape.rank == 1 ? 1 : 2, {count, space->rank}};
    if (indices->type != HG_I64 || !hg_shape_equal(&indices->shape, &expected))
        return hg_fail(err, HG_INVALID, "sparse indices are %s %s, not INT64 %s", hg_type_name(indices->type),
                       hg_shape_format(&indices->shape).text, hg_shape_format(&expected).text);
    const int64_t *index = indices->data;
    size_t element_bytes = hg_type_bytes(dense->type);
    for (int64_t i = 0; i < count; i++) {
        int64_t position = 0;
        for (int axis = 0; axis < space->rank; axis++, index++) {
            if (*index < 0 || *index >= space->dims[axis])
                return hg_fail(err, HG_INVALID, "sparse index %" PRId64 " is outside %s", *index,
                               hg_shape_format(space).text);
            position = position * space->dims[axis] + *index;
        }
        memcpy((char *)dense->data + position * element_bytes, (char *)values->data + i * element_bytes, element_bytes);
    }
    return HG_OK;
}

hg_status hg_onnx_sparse_tensor(hg_onnx_source *source, const Onnx__SparseTensorProto *proto, hg_constant *out,
                                hg_error *err) {
    if (!proto->values || !proto->indices) return hg_fail(err, HG_INVALID, "a sparse tensor needs values and indices");
    hg_constant values, indices;
    HG_TRY(hg_onnx_tensor_in_memory(source, proto->values, &values, err));
    HG_TRY(hg_onnx_tensor_in_memory(source, proto->indices, &indices, err));
    *out = (hg_constant){.tensor.type = values.tensor.type};
    HG_TRY(read_shape(proto->dims, proto->n_dims, &out->tensor.shape, err));
    HG_TRY(count_expansion(source, &out->tensor, err));
    out->tensor.data = hg_arena_array(&source->graph->arena, hg_tensor_bytes(&out->tensor), 1, err);
    return out->tensor.data ? scatter(&values.tensor, &indices.tensor, &out->tensor, err) : HG_NO_MEMORY;
}
