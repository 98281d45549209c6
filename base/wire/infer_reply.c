#include "base/wire/infer_reply.h"

#include <string.h>

#include "base/wire/tensor_json.h"

void hg_print_tensor_start(hg_text *text, const char *name, const char *type, const hg_shape *shape) {
    hg_text_quote(text, "{\"name\":", name);
    hg_text_print(text, ",\"datatype\":\"%s\",\"shape\":%s", type, hg_shape_format(shape).text);
}

size_t hg_infer_reply_data_bytes(const hg_infer_reply *reply) {
    size_t bytes = 0;
    for (const hg_wire_tensor *output = reply->outputs; output; output = output->next)
        if (!output->is_binary)
            bytes += output->is_strings ? output->strings.bytes : hg_tensor_json_bytes(&output->tensor);
    return bytes;
}

void hg_wire_tensor_print_json(hg_text *text, const hg_wire_tensor *wire) {
    if (!wire->is_strings) {
        hg_tensor_print_json(text, &wire->tensor);
        return;
    }
    hg_text_print(text, "[");
    hg_wire_strings rest = wire->strings;
    const char *element;
    size_t bytes;
    for (const char *comma = ""; hg_wire_strings_next(&rest, &element, &bytes); comma = ",")
        hg_text_quote_bytes(text, comma, element, bytes);
    hg_text_print(text, "]");
}

void hg_infer_reply_print(hg_text *text, const hg_infer_reply *reply) {
    enum { FIELD_BYTES = 128 + sizeof(hg_shape_text), ESCAPED_BYTES = 6 };
    hg_text_quote(text, "{\"model_name\":", reply->model_name);
    hg_text_quote(text, ",\"model_version\":", reply->model_version);
    if (reply->id) hg_text_quote(text, ",\"id\":", reply->id);
    hg_text_print(text, ",\"outputs\":[");

    /* All at once, so that no large text is moved. */
    size_t bytes = hg_infer_reply_data_bytes(reply);
    for (const hg_wire_tensor *output = reply->outputs; output; output = output->next)
        bytes += FIELD_BYTES + ESCAPED_BYTES * strlen(output->name);
    hg_text_reserve(text, bytes);

    for (const hg_wire_tensor *output = reply->outputs; output; output = output->next) {
        hg_print_tensor_start(text, output->name, hg_wire_type_name(output), &output->tensor.shape);
        if (output->is_binary) {
            hg_text_print(text, ",\"parameters\":{\"binary_data_size\":%zu}", hg_wire_tensor_bytes(output));
        } else {
            hg_text_print(text, ",\"data\":");
            hg_wire_tensor_print_json(text, output);
        }
        hg_text_print(text, "}%s", output->next ? "," : "");
    }
    hg_text_print(text, "]}");
}
