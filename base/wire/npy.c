#include "base/wire/npy.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAGIC_BYTES = 6, MOST_HEADER_BYTES = 10000 }; /* NumPy's own limit */

static const char codes[HG_TYPE_COUNT][3] = {
    [HG_F32] = "f4", [HG_F16] = "f2", [HG_F64] = "f8", [HG_I8] = "i1",  [HG_I16] = "i2", [HG_I32] = "i4",
    [HG_I64] = "i8", [HG_U8] = "u1",  [HG_U16] = "u2", [HG_U32] = "u4", [HG_U64] = "u8", [HG_BOOL] = "b1"};

typedef struct {
    hg_tensor tensor;
    bool is_big_endian, is_column_major;
    size_t data_start;
} layout;

/* The header is a Python dictionary. This is where a key's value starts, or "" if it has none. */
static const char *value_of(const char *header, const char *key) {
    const char *at = strstr(header, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : "";
}

static hg_status read_type(const char *text, layout *out, hg_error *err) {
    out->is_big_endian = *text == '>';
    text += *text && strchr("<>|=", *text);
    for (hg_type type = 0; type < HG_TYPE_COUNT; type++) {
        if (!codes[type][0] || strncmp(text, codes[type], 2) != 0 || isdigit((unsigned char)text[2])) continue;
        out->tensor.type = type;
        return HG_OK;
    }
    return hg_fail(err, HG_UNSUPPORTED, "its elements are not plain numbers%s",
                   *text == 'O' ? ", but pickled Python objects" : "");
}

static hg_status read_shape(const char *text, hg_shape *out, hg_error *err) {
    if (*text != '(') return hg_fail(err, HG_INVALID, "its header has no shape");
    /* Python 2 wrote an L after each number. */
    for (text++; *(text += strspn(text, " ,L")) != ')';) {
        if (!isdigit((unsigned char)*text)) return hg_fail(err, HG_INVALID, "its shape is not a list of sizes");
        if (out->rank == HG_MAX_RANK) return hg_fail(err, HG_UNSUPPORTED, "it has over %d axes", HG_MAX_RANK);
        char *end;
        out->dims[out->rank++] = strtoll(text, &end, 10);
        text = end;
    }
    return hg_shape_elements(out) < 0 ? hg_fail(err, HG_INVALID, "its shape is too large") : HG_OK;
}

static hg_status read_header(hg_byte_source file, layout *out, hg_error *err) {
    uint8_t start[MAGIC_BYTES + 6] = {0};
    HG_TRY(hg_byte_source_read(file, 0, hg_min(sizeof start, file.bytes), start, err));
    if (memcmp(start, "\x93NUMPY", MAGIC_BYTES) != 0) return hg_fail(err, HG_INVALID, "it is not a .npy file");
    const int version = start[MAGIC_BYTES];
    if (version < 1 || version > 3) return hg_fail(err, HG_UNSUPPORTED, "it is of .npy version %d", version);
    const size_t length_bytes = version == 1 ? 2 : 4, header_start = MAGIC_BYTES + 2 + length_bytes;
    uint32_t header_bytes = 0;
    memcpy(&header_bytes, start + MAGIC_BYTES + 2, length_bytes);
    out->data_start = header_start + header_bytes;
    if (header_bytes > MOST_HEADER_BYTES || out->data_start > file.bytes)
        return hg_fail(err, HG_INVALID, "its header is cut short or too long");
    char header[MOST_HEADER_BYTES + 1];
    HG_TRY(hg_byte_source_read(file, header_start, header_bytes, header, err));
    header[header_bytes] = '\0';
    out->is_column_major = *value_of(header, "fortran_order") == 'T';
    HG_TRY(read_type(value_of(header, "descr"), out, err));
    return read_shape(value_of(header, "shape"), &out->tensor.shape, err);
}

static void swap_bytes(const hg_tensor *tensor) {
    const size_t width = hg_type_bytes(tensor->type);
    for (char *at = tensor->data, *end = at + hg_tensor_bytes(tensor); at < end; at += width)
        for (size_t i = 0; i < width / 2; i++) {
            const char kept = at[i];
            at[i] = at[width - 1 - i];
            at[width - 1 - i] = kept;
        }
}

static hg_status make_row_major(hg_tensor *tensor, hg_arena *arena, hg_error *err) {
    const size_t width = hg_type_bytes(tensor->type);
    char *ordered = hg_arena_bytes(arena, hg_tensor_bytes(tensor), err);
    if (!ordered) return HG_NO_MEMORY;
    for (int64_t from = 0, count = hg_shape_elements(&tensor->shape); from < count; from++) {
        int64_t to = 0, rest = from;
        for (int axis = 0; axis < tensor->shape.rank; rest /= tensor->shape.dims[axis++])
            to = to * tensor->shape.dims[axis] + rest % tensor->shape.dims[axis];
        memcpy(ordered + to * width, (char *)tensor->data + from * width, width);
    }
    tensor->data = ordered;
    return HG_OK;
}

hg_status hg_npy_read(hg_byte_source file, size_t max_bytes, hg_arena *arena, hg_tensor *out, hg_error *err) {
    layout found = {0};
    HG_TRY(read_header(file, &found, err));
    *out = found.tensor;
    const size_t bytes = hg_tensor_bytes(out);
    if (bytes > file.bytes - found.data_start)
        return hg_fail(err, HG_INVALID, "it is cut short: %s %s needs %zu bytes, and it has %zu",
                       hg_type_name(out->type), hg_shape_format(&out->shape).text, bytes,
                       file.bytes - found.data_start);
    if (bytes > max_bytes) {
        const size_t rows =
            out->shape.rank > 1 && !found.is_column_major ? max_bytes / (bytes / out->shape.dims[0]) : 0;
        if (!rows) return hg_fail(err, HG_UNSUPPORTED, "it is over the limit of %zu bytes", max_bytes);
        out->shape.dims[0] = (int64_t)rows;
    }
    out->data = hg_arena_bytes(arena, hg_tensor_bytes(out), err);
    if (!out->data) return HG_NO_MEMORY;
    HG_TRY(hg_byte_source_read(file, found.data_start, hg_tensor_bytes(out), out->data, err));
    if (found.is_big_endian) swap_bytes(out);
    return found.is_column_major ? make_row_major(out, arena, err) : HG_OK;
}

bool hg_npy_print_header(hg_text *text, const hg_tensor *tensor) {
    enum { HEADER_BYTES = 256, START_BYTES = MAGIC_BYTES + 4 }; /* the longest shape fits */
    if (!codes[tensor->type][0]) return false;
    const size_t end = text->bytes + HEADER_BYTES;
    hg_text_print(text, "\x93NUMPY\1%c%c%c{'descr': '<%s', 'fortran_order': False, 'shape': (", 0,
                  HEADER_BYTES - START_BYTES, 0, codes[tensor->type]);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        hg_text_print(text, "%lld,", (long long)tensor->shape.dims[axis]);
    hg_text_print(text, ")}");
    hg_text_print(text, "%*s", (int)(end - text->bytes), "\n");
    return true;
}
