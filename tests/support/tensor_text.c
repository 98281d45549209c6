#include "tests/support/tensor_text.h"

#include <math.h>
#include <string.h>

#include "base/half.h"
#include "models/onnx/tensors.h"
#include "tests/support/format.h"
#include "tests/support/scanner.h"

hg_tensor test_tensor(hg_arena *arena, uint64_t seed, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = test_format(format, arguments);
    va_end(arguments);
    test_scanner scan = {.at = text, .arena = arena, .random_state = seed};
    hg_tensor tensor = test_scan_tensor(&scan);
    test_scan_expect(&scan, 0);
    free(text);
    return tensor;
}

static hg_status read_constant(const char *path, hg_graph *owner, hg_constant *out, hg_error *err) {
    hg_weight_file *file;
    ProtobufCMessage *message;
    HG_TRY(hg_weight_file_open(&owner->files, path, &file, err));
    HG_TRY(hg_onnx_parse(file, &onnx__tensor_proto__descriptor, &owner->arena, &message, err));
    hg_onnx_source source = {.graph = owner, .path = path, .file = file};
    return hg_onnx_tensor_in_memory(&source, (const Onnx__TensorProto *)message, out, err);
}

hg_status test_tensor_read(const char *path, hg_arena *arena, hg_tensor *out, hg_error *err) {
    hg_graph owner = {.arena = *arena};
    hg_constant constant = {0};
    hg_status status = read_constant(path, &owner, &constant, err);
    hg_weight_files_close(owner.files);
    *arena = owner.arena;
    *out = constant.tensor;
    return status == HG_OK ? HG_OK : hg_context(err, status, "%s", path);
}

double test_tensor_value(const hg_tensor *tensor, int64_t index) {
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

double test_tensor_error(const hg_tensor *actual, const hg_tensor *expected) {
    if (actual->type != expected->type || !hg_shape_equal(&actual->shape, &expected->shape)) return INFINITY;
    double difference = 0, norm = 0;
    for (int64_t i = 0, count = hg_shape_elements(&expected->shape); i < count; i++) {
        double got = test_tensor_value(actual, i), wanted = test_tensor_value(expected, i);
        if (isfinite(wanted)) norm += wanted * wanted;
        if (got != wanted && !(isnan(got) && isnan(wanted))) difference += (got - wanted) * (got - wanted);
    }
    return isnan(difference) ? INFINITY : difference == 0 ? 0 : sqrt(difference / norm);
}
