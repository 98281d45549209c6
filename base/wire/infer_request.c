/* A table of the protocol's fields drives the reading; unknown and null fields are skipped. A tensor's data is decoded
 * as it streams by, unless it comes before the name, shape or type: a second scan then picks it up. */
#include "base/wire/infer_request.h"

#include <inttypes.h>
#include <string.h>

#include "base/wire/decimal.h"
#include "base/wire/tensor_json.h"

typedef struct {
    hg_wire_tensor wire; /* first, so that the list leads back here */
    bool has_type, has_shape, has_data, is_decoded, has_encoding;
    uint64_t binary_bytes;
} entry;

/* The arrays and objects whose content matters. */
typedef enum {
    IGNORED,
    DOCUMENT,
    REQUEST,
    REQUEST_PARAMETERS,
    INPUTS,
    INPUT,
    SHAPE,
    INPUT_PARAMETERS,
    OUTPUTS,
    OUTPUT,
    OUTPUT_PARAMETERS
} place;

typedef struct field field;

typedef struct {
    hg_infer_request *request;
    hg_arena *arena;
    size_t json_bytes;
    bool is_second_scan;

    place places[HG_JSON_MAX_DEPTH + 1];  /* what holds the tokens of each depth */
    uint32_t seen[HG_JSON_MAX_DEPTH + 1]; /* the fields met so far at each depth */
    const field *keyed;                   /* the field that the last key named, or NULL */
    hg_tensor_reader data;
    hg_text strings; /* in place of `data`, for BYTES */
    int open_string_arrays;

    hg_wire_tensor **link; /* where the next tensor of the open list goes */
    entry *current;        /* the tensor being read, or NULL */
    const char *role;      /* "input" or "output" */
    size_t index;
} reader;

enum { ANY_KIND = -1 };

struct field {
    place within;
    const char *key; /* NULL for an array's items */
    int kind;
    const char *expected;
    hg_status (*take)(reader *, const hg_json_token *, hg_error *);
    place opens;
};

static bool has_text(const hg_json_token *token, const char *text) {
    return token->length == strlen(text) && memcmp(token->text, text, token->length) == 0;
}

static hg_status copy_string(reader *read, const hg_json_token *token, const char **out, hg_error *err) {
    if (token->length > HG_WIRE_MAX_STRING_BYTES || memchr(token->text, 0, token->length))
        return hg_fail(err, HG_INVALID, "\"%s\" must be at most %d bytes, with no NUL", read->keyed->key,
                       HG_WIRE_MAX_STRING_BYTES);
    *out = hg_arena_text(read->arena, token->text, token->length, err);
    return *out ? HG_OK : HG_NO_MEMORY;
}

static bool read_count(const hg_json_token *token, uint64_t *out) {
    bool is_negative;
    return hg_decimal_read_integer(token->text, token->length, &is_negative, out) && !is_negative && *out <= INT64_MAX;
}

static hg_status take_id(reader *read, const hg_json_token *token, hg_error *err) {
    return copy_string(read, token, &read->request->id, err);
}

static hg_status take_name(reader *read, const hg_json_token *token, hg_error *err) {
    return copy_string(read, token, &read->current->wire.name, err);
}

static hg_status take_list(reader *read, const hg_json_token *token, hg_error *err) {
    (void)token, (void)err;
    bool is_inputs = read->keyed->opens == INPUTS;
    read->link = is_inputs ? &read->request->inputs : &read->request->outputs;
    read->role = is_inputs ? "input" : "output";
    read->index = 0;
    return HG_OK;
}

static hg_status take_tensor(reader *read, const hg_json_token *token, hg_error *err) {
    (void)token;
    if (read->index == HG_WIRE_MAX_TENSORS)
        return hg_fail(err, HG_INVALID, "more than %d %ss are listed", HG_WIRE_MAX_TENSORS, read->role);
    if (!*read->link) *read->link = hg_arena_array(read->arena, 1, sizeof(entry), err);
    if (!*read->link) return HG_NO_MEMORY;
    read->current = (entry *)*read->link;
    read->link = &read->current->wire.next;
    return HG_OK;
}

static hg_status take_type(reader *read, const hg_json_token *token, hg_error *err) {
    read->current->has_type = read->current->wire.is_strings = has_text(token, "BYTES");
    if (read->current->has_type) return HG_OK;
    for (hg_type type = 0; type < HG_PLAIN_TYPE_COUNT; type++) {
        if (!has_text(token, hg_type_name(type))) continue;
        read->current->wire.tensor.type = type;
        read->current->has_type = true;
        return HG_OK;
    }
    return hg_fail(err, HG_INVALID,
                   "\"datatype\" is %s: expected BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, FP16, "
                   "BF16, FP32, FP64 or BYTES",
                   hg_json_describe(token).text);
}

static hg_status take_dimension(reader *read, const hg_json_token *token, hg_error *err) {
    hg_shape *shape = &read->current->wire.tensor.shape;
    uint64_t size;
    if (!read_count(token, &size))
        return hg_fail(err, HG_INVALID, "\"shape\" holds %s: expected a whole number, zero or more",
                       hg_json_describe(token).text);
    if (shape->rank == HG_MAX_RANK) return hg_fail(err, HG_INVALID, "\"shape\" has over %d dimensions", HG_MAX_RANK);
    shape->dims[shape->rank++] = (int64_t)size;
    return HG_OK;
}

static hg_status check_string_count(const hg_wire_tensor *input, hg_error *err) {
    hg_wire_strings rest = input->strings;
    const char *element;
    size_t bytes;
    int64_t count = 0;
    while (hg_wire_strings_next(&rest, &element, &bytes)) count++;
    if (rest.bytes)
        return hg_fail(err, HG_INVALID,
                       "element %" PRId64 " is cut short: each is its length in four bytes, and then itself", count);
    if (count == hg_shape_elements(&input->tensor.shape)) return HG_OK;
    return hg_fail(err, HG_INVALID, "it has %" PRId64 " elements, but shape %s needs %" PRId64, count,
                   hg_shape_format(&input->tensor.shape).text, hg_shape_elements(&input->tensor.shape));
}

static hg_status take_string(reader *read, const hg_json_token *token, hg_error *err) {
    if (token->kind == HG_JSON_STRING && read->open_string_arrays) {
        size_t start = hg_wire_strings_open(&read->strings);
        hg_text_add(&read->strings, token->text, token->length);
        hg_wire_strings_close(&read->strings, start);
        return hg_text_status(&read->strings);
    }
    if (token->kind != HG_JSON_ARRAY && token->kind != HG_JSON_END)
        return hg_fail(err, HG_INVALID, "\"data\" has %s: expected an array of strings", hg_json_describe(token).text);
    read->open_string_arrays += token->kind == HG_JSON_ARRAY ? 1 : -1;
    if (read->open_string_arrays) return HG_OK;
    read->current->wire.strings = (hg_wire_strings){read->strings.data, read->strings.bytes};
    return check_string_count(&read->current->wire, err);
}

static hg_status take_data(reader *read, const hg_json_token *token, hg_error *err) {
    entry *input = read->current;
    input->has_data = true;
    if (input->is_decoded || !input->wire.name || !input->has_type || !input->has_shape) return HG_OK;
    input->is_decoded = true;
    if (input->wire.is_strings) {
        read->strings = (hg_text){.arena = read->arena, .err = err};
        return take_string(read, token, err);
    }
    HG_TRY(hg_tensor_reader_init(&read->data, &input->wire.tensor, read->json_bytes, read->arena, err));
    return hg_tensor_reader_take(&read->data, token, err);
}

static hg_status take_binary_size(reader *read, const hg_json_token *token, hg_error *err) {
    read->current->wire.is_binary = true;
    if (read_count(token, &read->current->binary_bytes)) return HG_OK;
    return hg_fail(err, HG_INVALID, "\"binary_data_size\" is %s: expected a number of bytes",
                   hg_json_describe(token).text);
}

static hg_status take_encoding(reader *read, const hg_json_token *token, hg_error *err) {
    (void)err;
    if (read->current) read->current->has_encoding = true;
    *(read->current ? &read->current->wire.is_binary : &read->request->prefers_binary) = has_text(token, "true");
    return HG_OK;
}

static hg_status take_class_count(reader *read, const hg_json_token *token, hg_error *err) {
    uint64_t count;
    if (!read_count(token, &count))
        return hg_fail(err, HG_INVALID, "\"classification\" is %s: expected a number of classes",
                       hg_json_describe(token).text);
    read->current->wire.class_count = (int64_t)count;
    return HG_OK;
}

static hg_status take_urgency(reader *read, const hg_json_token *token, hg_error *err) {
    uint64_t *out = strcmp(read->keyed->key, "timeout") == 0 ? &read->request->timeout_us : &read->request->priority;
    bool is_negative;
    if (hg_decimal_read_integer(token->text, token->length, &is_negative, out) && !is_negative) return HG_OK;
    return hg_fail(err, HG_INVALID, "\"%s\" is %s: expected %s", read->keyed->key, hg_json_describe(token).text,
                   read->keyed->expected);
}

/* To ignore these would change the answer. Zero and the empty string mean that they are off. */
static hg_status refuse_extension(reader *read, const hg_json_token *token, hg_error *err) {
    if (has_text(token, "0") || has_text(token, "")) return HG_OK;
    return hg_fail(err, HG_UNSUPPORTED, "the parameter \"%s\" is not supported", read->keyed->key);
}

static const field fields[] = {
    {DOCUMENT, NULL, HG_JSON_OBJECT, "an object with \"inputs\"", NULL, REQUEST},
    {REQUEST, "id", HG_JSON_STRING, "a string", take_id, IGNORED},
    {REQUEST, "inputs", HG_JSON_ARRAY, "an array of tensors", take_list, INPUTS},
    {REQUEST, "outputs", HG_JSON_ARRAY, "an array of objects", take_list, OUTPUTS},
    {REQUEST, "parameters", HG_JSON_OBJECT, "an object", NULL, REQUEST_PARAMETERS},
    {REQUEST_PARAMETERS, "binary_data_output", HG_JSON_BOOL, "true or false", take_encoding, IGNORED},
    {REQUEST_PARAMETERS, "timeout", HG_JSON_NUMBER, "a whole number of microseconds", take_urgency, IGNORED},
    {REQUEST_PARAMETERS, "priority", HG_JSON_NUMBER, "a whole number, with 1 the highest", take_urgency, IGNORED},
    {REQUEST_PARAMETERS, "sequence_id", ANY_KIND, NULL, refuse_extension, IGNORED},
    {INPUTS, NULL, HG_JSON_OBJECT, "an object with \"name\", \"shape\", \"datatype\" and \"data\"", take_tensor, INPUT},
    {INPUT, "name", HG_JSON_STRING, "a string", take_name, IGNORED},
    {INPUT, "datatype", HG_JSON_STRING, "a string such as \"FP32\"", take_type, IGNORED},
    {INPUT, "shape", HG_JSON_ARRAY, "an array of whole numbers", NULL, SHAPE},
    {INPUT, "data", ANY_KIND, NULL, take_data, IGNORED},
    {INPUT, "parameters", HG_JSON_OBJECT, "an object", NULL, INPUT_PARAMETERS},
    {SHAPE, NULL, HG_JSON_NUMBER, "a whole number", take_dimension, IGNORED},
    {INPUT_PARAMETERS, "binary_data_size", HG_JSON_NUMBER, "a number of bytes", take_binary_size, IGNORED},
    {INPUT_PARAMETERS, "shared_memory_region", ANY_KIND, NULL, refuse_extension, IGNORED},
    {OUTPUTS, NULL, HG_JSON_OBJECT, "an object with \"name\"", take_tensor, OUTPUT},
    {OUTPUT, "name", HG_JSON_STRING, "a string", take_name, IGNORED},
    {OUTPUT, "parameters", HG_JSON_OBJECT, "an object", NULL, OUTPUT_PARAMETERS},
    {OUTPUT_PARAMETERS, "binary_data", HG_JSON_BOOL, "true or false", take_encoding, IGNORED},
    {OUTPUT_PARAMETERS, "classification", HG_JSON_NUMBER, "a number of classes", take_class_count, IGNORED},
    {OUTPUT_PARAMETERS, "shared_memory_region", ANY_KIND, NULL, refuse_extension, IGNORED},
};
_Static_assert(HG_COUNT(fields) <= 32, "`seen` has a bit for each field");

/* The field for a key, or, with no key, that of the place's items. */
static const field *find_field(place within, const hg_json_token *key) {
    for (const field *each = fields; within != IGNORED && each < fields + HG_COUNT(fields); each++)
        if (each->within == within && (key ? has_text(key, each->key) : !each->key)) return each;
    return NULL;
}

static hg_status visit_key(reader *read, const hg_json_token *token, hg_error *err) {
    read->keyed = find_field(read->places[token->depth], token);
    if (!read->keyed) return HG_OK;
    uint32_t bit = UINT32_C(1) << (read->keyed - fields);
    if (read->seen[token->depth] & bit) return hg_fail(err, HG_INVALID, "\"%s\" is given twice", read->keyed->key);
    read->seen[token->depth] |= bit;
    return HG_OK;
}

static hg_status refuse_kind(const field *wanted, const hg_json_token *token, hg_error *err) {
    const hg_json_description found = hg_json_describe(token);
    if (wanted->key)
        return hg_fail(err, HG_INVALID, "\"%s\" is %s: expected %s", wanted->key, found.text, wanted->expected);
    for (const field *list = fields; list < fields + HG_COUNT(fields); list++)
        if (list->opens == wanted->within)
            return hg_fail(err, HG_INVALID, "\"%s\" holds %s: expected %s", list->key, found.text, wanted->expected);
    return hg_fail(err, HG_INVALID, "the body is %s: expected %s", found.text, wanted->expected);
}

static hg_status visit_value(reader *read, const hg_json_token *token, hg_error *err) {
    const field *known = read->keyed ? read->keyed : find_field(read->places[token->depth], NULL);
    if (known && known->key && token->kind == HG_JSON_NULL) known = NULL;
    if (token->kind == HG_JSON_ARRAY || token->kind == HG_JSON_OBJECT) {
        read->places[token->depth + 1] = known ? known->opens : IGNORED;
        read->seen[token->depth + 1] = 0;
    }
    if (known && known->kind != ANY_KIND && known->kind != (int)token->kind) return refuse_kind(known, token, err);
    bool is_due =
        known && known->take && (!read->is_second_scan || known->opens != IGNORED || known->take == take_data);
    hg_status status = is_due ? known->take(read, token, err) : HG_OK;
    read->keyed = NULL;
    return status;
}

static hg_status check_input(const entry *input, hg_error *err) {
    if (!input->has_type) return hg_fail(err, HG_INVALID, "\"datatype\" is missing: expected one such as \"FP32\"");
    if (!input->has_shape) return hg_fail(err, HG_INVALID, "\"shape\" is missing: expected an array of whole numbers");
    if (input->has_data == input->wire.is_binary)
        return hg_fail(err, HG_INVALID, "expected either \"data\" or the parameter \"binary_data_size\", but it has %s",
                       input->has_data ? "both" : "neither");
    const hg_tensor *tensor = &input->wire.tensor;
    if (input->has_data || input->wire.is_strings || input->binary_bytes == hg_tensor_bytes(tensor)) return HG_OK;
    return hg_fail(err, HG_INVALID, "\"binary_data_size\" is %" PRIu64 ", but %s of shape %s needs %zu bytes",
                   input->binary_bytes, hg_type_name(tensor->type), hg_shape_format(&tensor->shape).text,
                   hg_tensor_bytes(tensor));
}

static hg_status visit_end(reader *read, place closed, hg_error *err) {
    entry *current = read->current;
    if (!current) return HG_OK;
    if (closed == SHAPE) {
        const hg_shape *shape = &current->wire.tensor.shape;
        if (hg_shape_elements(shape) < 0)
            return hg_fail(err, HG_INVALID, "\"shape\" %s has over 2^48 elements", hg_shape_format(shape).text);
        current->has_shape = true;
    } else if (closed == INPUT || closed == OUTPUT) {
        if (!current->wire.name) return hg_fail(err, HG_INVALID, "\"name\" is missing");
        if (closed == INPUT) HG_TRY(check_input(current, err));
        read->current = NULL;
        read->index++;
    }
    return HG_OK;
}

static hg_status visit(void *context, const hg_json_token *token, hg_error *err) {
    reader *read = context;
    if (read->data.open_arrays) return hg_tensor_reader_take(&read->data, token, err);
    if (read->open_string_arrays) return take_string(read, token, err);
    if (token->kind == HG_JSON_KEY) return visit_key(read, token, err);
    if (token->kind == HG_JSON_END) return visit_end(read, read->places[token->depth + 1], err);
    return visit_value(read, token, err);
}

static hg_status scan(reader read, const char *json, hg_error *err) {
    hg_status status = hg_json_scan(json, read.json_bytes, visit, &read, err);
    if (status == HG_OK || !read.current) return status;
    if (read.current->wire.name) return hg_context(err, status, "%s \"%s\"", read.role, read.current->wire.name);
    return hg_context(err, status, "%ss[%zu]", read.role, read.index);
}

static hg_status attach_binary(hg_wire_tensor *inputs, char *at, size_t left_bytes, hg_arena *arena, hg_error *err) {
    for (hg_wire_tensor *input = inputs; input; input = input->next) {
        if (!input->is_binary) continue;
        size_t bytes = ((const entry *)input)->binary_bytes;
        if (bytes > left_bytes)
            return hg_fail(err, HG_INVALID,
                           "input \"%s\": expected %zu bytes of binary data, but the body has %zu left after its JSON, "
                           "whose length goes in " HG_WIRE_JSON_LENGTH_HEADER,
                           input->name, bytes, left_bytes);
        input->tensor.data = at;
        if (input->is_strings) {
            input->strings = (hg_wire_strings){at, bytes};
            if (check_string_count(input, err) != HG_OK)
                return hg_context(err, HG_INVALID, "input \"%s\"", input->name);
        } else if ((uintptr_t)at % hg_type_bytes(input->tensor.type)) {
            input->tensor.data = hg_arena_bytes(arena, bytes, err);
            if (!input->tensor.data) return hg_context(err, HG_NO_MEMORY, "input \"%s\"", input->name);
            memcpy(input->tensor.data, at, bytes);
        }
        at += bytes;
        left_bytes -= bytes;
    }
    if (!left_bytes) return HG_OK;
    return hg_fail(err, HG_INVALID, "the body ends with %zu bytes that no input's \"binary_data_size\" accounts for",
                   left_bytes);
}

hg_status hg_infer_request_read(char *body, size_t json_bytes, size_t body_bytes, hg_arena *arena,
                                hg_infer_request *out, hg_error *err) {
    *out = (hg_infer_request){0};
    if (!json_bytes) return hg_fail(err, HG_INVALID, "the body is empty: expected a JSON object with \"inputs\"");
    reader read = {.request = out, .arena = arena, .json_bytes = json_bytes, .places = {DOCUMENT}};
    HG_TRY(scan(read, body, err));
    for (const entry *input = (entry *)out->inputs; input; input = (entry *)input->wire.next)
        read.is_second_scan |= input->has_data && !input->is_decoded;
    if (read.is_second_scan) HG_TRY(scan(read, body, err));
    for (entry *output = (entry *)out->outputs; output; output = (entry *)output->wire.next)
        if (!output->has_encoding) output->wire.is_binary = out->prefers_binary;
    return attach_binary(out->inputs, body + json_bytes, body_bytes - json_bytes, arena, err);
}
