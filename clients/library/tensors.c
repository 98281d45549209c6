/* Binary tensors, to the server and back. */
#include <stdlib.h>

#include "base/wire/infer_request.h"
#include "clients/library/parts.h"

helmgemm_call *helmgemm_call_create_infer(helmgemm_client *client, const char *model, const char *version) {
    const char *path = version ? "/v2/models/%s/versions/%s/infer" : "/v2/models/%s/infer";
    helmgemm_call *call = helmgemm_call_create(client, "POST", path, model, version);
    hg_call_use_body(call, HG_BODY_TENSORS);
    return call;
}

/* False unless the bytes are just the elements of that type and shape. */
static bool is_whole(const char *datatype, const hg_shape *shape, const void *data, size_t bytes) {
    int64_t count = hg_shape_elements(shape);
    hg_type type;
    if (hg_type_parse(datatype, &type)) return count >= 0 && bytes == count * hg_type_bytes(type);
    if (strcmp(datatype, "BYTES") != 0 || count < 0) return false;
    hg_wire_strings rest = {data, bytes};
    const char *element;
    for (size_t length; hg_wire_strings_next(&rest, &element, &length);) count--;
    return count == 0 && rest.bytes == 0;
}

void helmgemm_call_add_input(helmgemm_call *call, const char *name, const char *datatype, int rank,
                             const int64_t *shape, const void *data, size_t bytes) {
    if (!hg_call_use_body(call, HG_BODY_TENSORS)) return;
    if (!name || !datatype || rank < 0 || rank > HG_MAX_RANK || (rank && !shape) || (bytes && !data)) {
        hg_call_fail(call, HELMGEMM_INVALID, "an input needs a name, a datatype, up to %d dimensions, and its data",
                     HG_MAX_RANK);
        return;
    }
    hg_shape sizes = {.rank = rank};
    for (int axis = 0; axis < rank; axis++) sizes.dims[axis] = shape[axis];
    if (!is_whole(datatype, &sizes, data, bytes)) {
        hg_call_fail(call, HELMGEMM_INVALID, "input \"%s\": %zu bytes are not a tensor of type %s and shape %s", name,
                     bytes, datatype, hg_shape_format(&sizes).text);
        return;
    }
    hg_text_quote(&call->inputs, call->inputs.bytes ? ",{\"name\":" : "{\"name\":", name);
    hg_text_print(&call->inputs, ",\"datatype\":\"%s\",\"shape\":%s", datatype, hg_shape_format(&sizes).text);
    hg_text_print(&call->inputs, ",\"parameters\":{\"binary_data_size\":%zu}}", bytes);
    hg_call_add_piece(call, data, bytes);
}

void helmgemm_call_ask_output(helmgemm_call *call, const char *name, int class_count) {
    if (!hg_call_use_body(call, HG_BODY_TENSORS)) return;
    if (!name || class_count < 0) {
        hg_call_fail(call, HELMGEMM_INVALID, "an output needs a name, and a count of classes that is not negative");
        return;
    }
    hg_text *text = &call->asked_outputs;
    hg_text_quote(text, text->bytes ? ",{\"name\":" : "],\"outputs\":[{\"name\":", name);
    hg_text_print(text, ",\"parameters\":{\"binary_data\":true");
    if (class_count) hg_text_print(text, ",\"classification\":%d", class_count);
    hg_text_print(text, "}}");
}

void hg_call_finish_inputs(helmgemm_call *call) {
    hg_text json = {.arena = &call->arena, .err = &call->memory_error};
    hg_text_print(&json, "{\"parameters\":{\"binary_data_output\":true},\"inputs\":[");
    if (call->inputs.bytes) hg_text_add(&json, call->inputs.data, call->inputs.bytes);
    if (call->asked_outputs.bytes) hg_text_add(&json, call->asked_outputs.data, call->asked_outputs.bytes);
    hg_text_print(&json, "]}");
    if (json.has_failed || call->inputs.has_failed || call->asked_outputs.has_failed) hg_call_has_memory(call, NULL);
    call->first_piece.data = json.data;
    call->first_piece.bytes = json.bytes;
    call->body_bytes += (int64_t)json.bytes;
    char length[24];
    snprintf(length, sizeof length, "%zu", json.bytes);
    helmgemm_call_add_header(call, HG_WIRE_JSON_LENGTH_HEADER, length);
    helmgemm_call_add_header(call, "Content-Type", "application/octet-stream");
}

static bool read_shape(const json_t *list, hg_shape *shape) {
    if (!json_is_array(list) || json_array_size(list) > HG_MAX_RANK) return false;
    for (; (size_t)shape->rank < json_array_size(list); shape->rank++) {
        const json_t *size = json_array_get(list, shape->rank);
        shape->dims[shape->rank] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    return true;
}

/* Takes its data off the front of `rest`. */
static bool read_output(helmgemm_call *call, json_t *entry, hg_wire_strings *rest, hg_reply_output *out) {
    const char *name, *datatype;
    json_t *shape;
    json_int_t bytes;
    if (json_unpack(entry, "{ss ss so s{sI}}", "name", &name, "datatype", &datatype, "shape", &shape, "parameters",
                    "binary_data_size", &bytes) != 0 ||
        !read_shape(shape, &out->shape) || (size_t)bytes > rest->bytes ||
        !is_whole(datatype, &out->shape, rest->data, bytes))
        return false;
    out->name = hg_call_copy(call, name, strlen(name));
    out->datatype = hg_call_copy(call, datatype, strlen(datatype));
    out->data = (uintptr_t)rest->data % sizeof(double) ? hg_call_copy(call, rest->data, bytes) : rest->data;
    out->bytes = bytes;
    *rest = (hg_wire_strings){rest->data + bytes, rest->bytes - bytes};
    return call->status == HELMGEMM_OK;
}

void hg_call_read_outputs(helmgemm_call *call) {
    size_t bytes;
    const char *body = helmgemm_call_body(call, &bytes);
    const char *length = helmgemm_call_header(call, HG_WIRE_JSON_LENGTH_HEADER);
    const size_t stated_bytes = length ? strtoull(length, NULL, 10) : bytes;
    const size_t json_bytes = stated_bytes <= bytes ? stated_bytes : 0;
    json_t *document = json_loadb(body, json_bytes, 0, NULL), *list = json_object_get(document, "outputs");
    const size_t count = json_array_size(list);
    call->outputs = hg_arena_array(&call->arena, count, sizeof *call->outputs, &call->memory_error);
    hg_wire_strings rest = {body + json_bytes, bytes - json_bytes};
    bool is_sound = hg_call_has_memory(call, call->outputs) && json_is_array(list);
    for (size_t i = 0; is_sound && i < count; i++)
        is_sound = read_output(call, json_array_get(list, i), &rest, &call->outputs[i]);
    if (is_sound && !rest.bytes)
        call->output_count = count;
    else
        hg_call_fail(call, HELMGEMM_BAD_REPLY, "the reply is not a list of binary outputs that fill it");
    json_decref(document);
}

size_t helmgemm_call_output_count(const helmgemm_call *call) { return call ? call->output_count : 0; }

static const hg_reply_output *find_output(const helmgemm_call *call, size_t index) {
    static const hg_reply_output none;
    return index < helmgemm_call_output_count(call) ? &call->outputs[index] : &none;
}

const char *helmgemm_call_output_name(const helmgemm_call *call, size_t index) {
    return find_output(call, index)->name;
}

const char *helmgemm_call_output_datatype(const helmgemm_call *call, size_t index) {
    return find_output(call, index)->datatype;
}

const int64_t *helmgemm_call_output_shape(const helmgemm_call *call, size_t index, int *rank) {
    const hg_reply_output *output = find_output(call, index);
    if (rank) *rank = output->shape.rank;
    return output->name ? output->shape.dims : NULL;
}

const void *helmgemm_call_output_data(const helmgemm_call *call, size_t index, size_t *bytes) {
    if (bytes) *bytes = find_output(call, index)->bytes;
    return find_output(call, index)->data;
}
