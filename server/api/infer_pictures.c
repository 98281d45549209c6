#include "server/api/infer_pictures.h"

#include <ctype.h>
#include <openssl/evp.h>

/* JSON holds no bytes, so there a file is base64, which may be in lines or be a data URL. */
static hg_status decode_base64(const char **file, size_t *bytes, hg_arena *arena, hg_error *err) {
    const char *comma = *bytes > 5 && memcmp(*file, "data:", 5) == 0 ? memchr(*file, ',', *bytes) : NULL;
    char *packed = hg_arena_bytes(arena, *bytes, err);
    unsigned char *decoded = hg_arena_bytes(arena, *bytes, err);
    if (!packed || !decoded) return HG_NO_MEMORY;
    int length = 0;
    for (const char *at = comma ? comma + 1 : *file; at < *file + *bytes; at++)
        if (!isspace((unsigned char)*at)) packed[length++] = *at;
    int decoded_bytes = *bytes <= INT32_MAX ? EVP_DecodeBlock(decoded, (unsigned char *)packed, length) : -1;
    if (decoded_bytes < 0) return hg_fail(err, HG_INVALID, "in JSON, a picture's file must be base64");
    *file = (char *)decoded;
    *bytes = decoded_bytes;
    return HG_OK;
}

static hg_status decode_all(const hg_preprocessor *preprocessor, hg_wire_tensor *input, hg_arena *arena,
                            hg_error *err) {
    int64_t count = hg_shape_elements(&input->tensor.shape);
    if (count < 1 || count > HG_API_MAX_PICTURES)
        return hg_fail(err, HG_INVALID, "its shape is %s: expected from 1 to %d pictures",
                       hg_shape_format(&input->tensor.shape).text, HG_API_MAX_PICTURES);
    hg_tensor pixels = {HG_F32, .shape = {4, {count, HG_PICTURE_CHANNELS, preprocessor->height, preprocessor->width}}};
    float *out = pixels.data = hg_arena_bytes(arena, hg_tensor_bytes(&pixels), err);
    if (!out) return HG_NO_MEMORY;
    const char *file;
    size_t bytes;
    for (int i = 0; hg_wire_strings_next(&input->strings, &file, &bytes); i++) {
        hg_arena scratch = {.budget = arena->budget};
        hg_status status = input->is_binary ? HG_OK : decode_base64(&file, &bytes, &scratch, err);
        if (status == HG_OK) status = hg_preprocessor_run(preprocessor, file, bytes, arena->budget, out, err);
        hg_arena_fini(&scratch);
        if (status != HG_OK) return hg_context(err, status, "element %d", i);
        out += hg_shape_elements(&pixels.shape) / count;
    }
    input->tensor = pixels;
    input->is_strings = false;
    return HG_OK;
}

static hg_status decode_input(const hg_served_model *served, hg_wire_tensor *input, hg_arena *arena, hg_error *err) {
    if (!served->pictures)
        return hg_fail(err, HG_INVALID, "BYTES are for pictures, and this model takes none: %s",
                       served->picture_failure ? served->picture_failure
                                               : "it is no image model with a preprocessor_config.json");
    size_t count;
    const char *name = hg_model_inputs(served->model, &count)[served->pictures->input].name;
    if (strcmp(input->name, name) != 0)
        return hg_fail(err, HG_INVALID, "BYTES are for pictures, which go in \"%s\"", name);
    return decode_all(served->pictures, input, arena, err);
}

hg_status hg_api_decode_pictures(const hg_served_model *served, hg_infer_request *request, hg_arena *arena,
                                 hg_error *err) {
    bool has_decoded = false;
    for (hg_wire_tensor *input = request->inputs; input; input = input->next) {
        if (!input->is_strings) continue;
        hg_status status = has_decoded ? hg_fail(err, HG_INVALID, "only one input may be BYTES")
                                       : decode_input(served, input, arena, err);
        if (status != HG_OK) return hg_context(err, status, "input \"%.100s\"", input->name);
        has_decoded = true;
    }
    return HG_OK;
}
