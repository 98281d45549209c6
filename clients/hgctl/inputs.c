#include "clients/hgctl/inputs.h"

#include "base/wire/npy.h"
#include "base/wire/strings.h"
#include "base/wire/tensor_json.h"

/* A tensor's shape is the length of the first array at each depth. */
typedef struct {
    hg_shape shape;
    int closed_depth; /* the first arrays from this depth on have ended */
} shape_finder;

static hg_status find_shape(void *context, const hg_json_token *token, hg_error *err) {
    shape_finder *finder = context;
    if (token->kind == HG_JSON_OBJECT || (token->kind == HG_JSON_ARRAY && token->depth >= HG_MAX_RANK))
        return hg_fail(err, HG_INVALID, "expected numbers in arrays, at most %d deep", HG_MAX_RANK);
    if (token->kind == HG_JSON_END) {
        finder->closed_depth = (int)hg_min(finder->closed_depth, token->depth);
        return HG_OK;
    }
    if (token->depth > 0 && token->depth <= finder->closed_depth) finder->shape.dims[token->depth - 1]++;
    if (token->kind == HG_JSON_ARRAY && finder->closed_depth == HG_MAX_RANK) finder->shape.rank = token->depth + 1;
    return HG_OK;
}

static hg_status take_element(void *reader, const hg_json_token *token, hg_error *err) {
    return hg_tensor_reader_take(reader, token, err);
}

static hg_status read_json(hg_byte_source text, const json_t *port, hg_arena *arena, hg_tensor *out, hg_error *err) {
    if (!hg_type_parse(hgctl_string(port, "datatype"), &out->type))
        return hg_fail(err, HG_UNSUPPORTED, "its type %s cannot be given as JSON", hgctl_string(port, "datatype"));
    shape_finder finder = {.closed_depth = HG_MAX_RANK};
    HG_TRY(hg_json_scan(text.data, text.bytes, find_shape, &finder, err));
    out->shape = finder.shape;
    if (hg_shape_elements(&out->shape) < 0) return hg_fail(err, HG_INVALID, "its arrays are of uneven lengths");
    hg_tensor_reader reader;
    HG_TRY(hg_tensor_reader_init(&reader, out, text.bytes, arena, err));
    return hg_json_scan(text.data, text.bytes, take_element, &reader, err);
}

static bool looks_like_json(hg_byte_source file) {
    const char *text = hgctl_trim(file.data, &file.bytes), *end = text + file.bytes;
    while (text < end && *text && strchr(" \t\r\n", *text)) text++;
    return text == end || (*text && strchr("[{-0123456789", *text));
}

/* A name may itself hold a `=`, and so may a file's. */
static const json_t *find_port(const json_t *ports, const char **word) {
    for (size_t i = 0; i < json_array_size(ports); i++) {
        const char *name = hgctl_string(json_array_get(ports, i), "name");
        if (strncmp(*word, name, strlen(name)) != 0 || (*word)[strlen(name)] != '=') continue;
        *word += strlen(name) + 1;
        return json_array_get(ports, i);
    }
    const bool is_named = **word != '@' && strchr(*word, '=');
    return json_array_size(ports) == 1 && !is_named ? json_array_get(ports, 0) : NULL;
}

static bool refuse_word(hgctl_session *session, const json_t *ports, const char *word) {
    hg_text names = hgctl_text(session);
    for (size_t i = 0; i < json_array_size(ports); i++)
        hg_text_print(&names, "%s%s", i ? ", " : "", hgctl_string(json_array_get(ports, i), "name"));
    return hgctl_fail(session, HGCTL_USAGE, "'%.60s' is not NAME=VALUE for any of the model's inputs: %.*s", word,
                      (int)names.bytes, names.bytes ? names.data : "");
}

static bool add_picture(hgctl_session *session, helmgemm_call *call, const char *name, hg_byte_source file) {
    hg_text strings = hgctl_text(session);
    const size_t start = hg_wire_strings_open(&strings);
    hg_text_add(&strings, file.data, file.bytes);
    hg_wire_strings_close(&strings, start);
    helmgemm_call_add_input(call, name, "BYTES", 1, (int64_t[]){1}, strings.data, strings.bytes);
    return hgctl_check(session, hg_text_status(&strings));
}

bool hgctl_add_input(hgctl_session *session, helmgemm_call *call, const json_t *ports, const char *word) {
    const json_t *port = find_port(ports, &word);
    if (!port) return refuse_word(session, ports, word);
    const char *name = hgctl_string(port, "name");
    hg_text file = hgctl_text(session);
    const bool is_file = *word == '@';
    if (is_file && !hgctl_read_file(session, word + 1, &file)) return false;
    const hg_byte_source source = {is_file && file.data ? file.data : word,
                                   .bytes = is_file ? file.bytes : strlen(word)};
    const bool is_npy = file.bytes >= 6 && memcmp(source.data, "\x93NUMPY", 6) == 0;
    if (is_file && !is_npy && !looks_like_json(source)) return add_picture(session, call, name, source);

    hg_tensor tensor = {0};
    const hg_status status = is_npy ? hg_npy_read(source, SIZE_MAX, &session->arena, &tensor, &session->error)
                                    : read_json(source, port, &session->arena, &tensor, &session->error);
    if (status != HG_OK)
        return hgctl_fail(session, is_file ? HGCTL_FAILED : HGCTL_USAGE, "input \"%s\": %s", name, session->error.text);
    const int rank =
        (int)hg_min(hg_max(json_array_size(json_object_get(port, "shape")), tensor.shape.rank), HG_MAX_RANK);
    int64_t shape[HG_MAX_RANK];
    for (int axis = 0, added = rank - tensor.shape.rank; axis < rank; axis++)
        shape[axis] = axis < added ? 1 : tensor.shape.dims[axis - added];
    helmgemm_call_add_input(call, name, hg_type_name(tensor.type), rank, shape, tensor.data, hg_tensor_bytes(&tensor));
    return true;
}
