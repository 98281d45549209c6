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
/* The most that the outputs' data adds to the JSON. */
size_t hg_infer_reply_data_bytes(const hg_infer_reply *reply);
/* `{"name":...,"datatype":...,"shape":[...]`, left open for further fields. */
void hg_print_tensor_start(hg_text *text, const char *name, hg_type type, const hg_shape *shape);
