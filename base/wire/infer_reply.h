/* The body of an Open Inference Protocol reply. */
#pragma once

#include "base/wire/infer_request.h"
#include "base/wire/text.h"

typedef struct {
    const char *model_name, *model_version;
    const char *id; /* or NULL */
    const hg_wire_tensor *outputs;
} hg_infer_reply;

/* Prints the JSON. The data of the binary outputs goes after it on the wire, in their order and as it lies. */
void hg_infer_reply_print(hg_text *text, const hg_infer_reply *reply);
/* The most that the outputs' data adds to the JSON, but for escapes in strings. */
size_t hg_infer_reply_data_bytes(const hg_infer_reply *reply);
/* `{"name":...,"datatype":...,"shape":[...]`, left open for further fields. */
void hg_print_tensor_start(hg_text *text, const char *name, const char *type, const hg_shape *shape);
/* Its data, as a flat array. */
void hg_wire_tensor_print_json(hg_text *text, const hg_wire_tensor *wire);

static inline const char *hg_wire_type_name(const hg_wire_tensor *wire) {
    return wire->is_strings ? "BYTES" : hg_type_name(wire->tensor.type);
}
