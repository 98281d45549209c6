#include "base/wire/tensor_json.h"

#include <inttypes.h>

#include "base/half.h"
#include "base/wire/decimal.h"

static uint64_t largest_integer(hg_type type) {
    return type == HG_BOOL ? 1 : UINT64_MAX >> (64 - 8 * hg_type_bytes(type) + hg_type_has_sign(type));
}

static bool read_integer(const hg_json_token *token, hg_type type, void *element) {
    bool is_negative;
    uint64_t magnitude;
    if (!hg_decimal_read_integer(token->text, token->length, &is_negative, &magnitude)) return false;
    if ((is_negative && !hg_type_has_sign(type)) || magnitude - is_negative > largest_integer(type)) return false;
    uint64_t bits = is_negative ? -magnitude : magnitude;
    memcpy(element, &bits, hg_type_bytes(type)); /* little-endian, like the wire */
    return true;
}

static bool read_half(const hg_json_token *token, hg_type type, uint16_t *element) {
    float value;
    if (!hg_decimal_read_f32(token->text, token->length, &value)) return false;
    *element = type == HG_F16 ? hg_f16_narrow(value) : hg_bf16_narrow(value);
    return !isfinite(value) || isfinite(type == HG_F16 ? hg_f16_widen(*element) : hg_bf16_widen(*element));
}

static bool read_element(const hg_json_token *token, hg_type type, void *element) {
    if (token->kind == HG_JSON_BOOL && type == HG_BOOL) {
        *(uint8_t *)element = token->text[0] == 't';
        return true;
    }
    if (token->kind != HG_JSON_NUMBER) return false;
    switch (type) {
    case HG_F32: return hg_decimal_read_f32(token->text, token->length, element);
    case HG_F64: return hg_decimal_read_f64(token->text, token->length, element);
    case HG_F16:
    case HG_BF16: return read_half(token, type, element);
    default: return read_integer(token, type, element);
    }
}

static hg_status refuse_element(const hg_tensor_reader *reader, const hg_json_token *token, hg_error *err) {
    hg_type type = reader->tensor->type;
    if (type == HG_BOOL)
        hg_error_set(err, "expected true or false");
    else if (hg_type_is_float(type))
        hg_error_set(err, "expected a number in the range of %s", hg_type_name(type));
    else
        hg_error_set(err, "expected a whole number from %" PRId64 " to %" PRIu64 " for %s",
                     hg_type_has_sign(type) ? -(int64_t)largest_integer(type) - 1 : 0, largest_integer(type),
                     hg_type_name(type));
    return hg_context(err, HG_INVALID, "element %" PRId64 " of \"data\" is %s", reader->count,
                      hg_json_describe(token).text);
}

/* An inner array must hold one whole row, plane and so on. Otherwise the sender's layout is not the shape's. */
static hg_status check_inner_array(const hg_shape *shape, int64_t first, int64_t count, hg_error *err) {
    int64_t block = 1;
    for (int axis = shape->rank - 1; axis >= 0 && block != count; axis--) block *= shape->dims[axis];
    if (block == count && (count == 0 || first % count == 0)) return HG_OK;
    return hg_fail(err, HG_INVALID,
                   "\"data\" has an inner array of %" PRId64 " elements from element %" PRId64
                   ", which does not fit shape %s",
                   count, first, hg_shape_format(shape).text);
}

hg_status hg_tensor_reader_init(hg_tensor_reader *reader, hg_tensor *tensor, size_t json_bytes, hg_arena *arena,
                                hg_error *err) {
    int64_t elements = hg_shape_elements(&tensor->shape);
    *reader = (hg_tensor_reader){.tensor = tensor, .room = (size_t)elements <= (json_bytes + 1) / 2 ? elements : 0};
    tensor->data = hg_arena_bytes(arena, reader->room * hg_type_bytes(tensor->type), err);
    return tensor->data ? HG_OK : HG_NO_MEMORY;
}

hg_status hg_tensor_reader_take(hg_tensor_reader *reader, const hg_json_token *token, hg_error *err) {
    const hg_tensor *tensor = reader->tensor;
    if (token->kind == HG_JSON_ARRAY) {
        reader->array_starts[reader->open_arrays++] = reader->count;
    } else if (token->kind == HG_JSON_END) {
        int64_t first = reader->array_starts[--reader->open_arrays];
        if (reader->open_arrays) return check_inner_array(&tensor->shape, first, reader->count - first, err);
    } else {
        char spare[sizeof(double)] __attribute__((aligned(sizeof(double))));
        char *element =
            reader->count < reader->room ? (char *)tensor->data + reader->count * hg_type_bytes(tensor->type) : spare;
        if (!read_element(token, tensor->type, element)) return refuse_element(reader, token, err);
        reader->count++;
    }
    if (reader->open_arrays || reader->count == hg_shape_elements(&tensor->shape)) return HG_OK;
    return hg_fail(err, HG_INVALID, "\"data\" has %" PRId64 " elements, but shape %s needs %" PRId64, reader->count,
                   hg_shape_format(&tensor->shape).text, hg_shape_elements(&tensor->shape));
}

static char *write_integer(char *at, hg_type type, const void *data, int64_t index) {
    uint64_t bits = 0, largest = largest_integer(type);
    memcpy(&bits, (const char *)data + index * hg_type_bytes(type), hg_type_bytes(type));
    bool is_negative = bits > largest;
    return hg_decimal_write_integer(at, is_negative, is_negative ? (~bits & largest) + 1 : bits);
}

static char *write_element(char *at, hg_type type, const void *data, int64_t index) {
    switch (type) {
    case HG_F64: return hg_decimal_write_f64(at, ((const double *)data)[index]);
    case HG_F16: return hg_decimal_write_f32(at, hg_f16_widen(((const uint16_t *)data)[index]));
    case HG_BF16: return hg_decimal_write_f32(at, hg_bf16_widen(((const uint16_t *)data)[index]));
    case HG_BOOL: return stpcpy(at, ((const uint8_t *)data)[index] ? "true" : "false");
    default: return write_integer(at, type, data, index);
    }
}

static char *write_elements(char *at, const hg_tensor *tensor) {
    const int64_t count = hg_shape_elements(&tensor->shape);
    if (tensor->type == HG_F32) return hg_decimal_write_f32_list(at, tensor->data, count);
    for (int64_t index = 0; index < count; index++) {
        if (index) *at++ = ',';
        at = write_element(at, tensor->type, tensor->data, index);
    }
    return at;
}

size_t hg_tensor_json_bytes(const hg_tensor *tensor) {
    size_t bytes = hg_type_bytes(tensor->type);
    size_t longest = bytes == 1 ? sizeof "false" - 1 : bytes <= 4 ? HG_DECIMAL_F32_BYTES : HG_DECIMAL_BYTES;
    return hg_shape_elements(&tensor->shape) * (longest + 1) + HG_DECIMAL_ROOM_BYTES;
}

void hg_tensor_print_json(hg_text *text, const hg_tensor *tensor) {
    char *at = hg_text_reserve(text, hg_tensor_json_bytes(tensor));
    if (!at) return;
    *at++ = '[';
    at = write_elements(at, tensor);
    *at++ = ']';
    text->bytes = at - text->data;
}
