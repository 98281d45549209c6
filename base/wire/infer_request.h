/* The body of an Open Inference Protocol request, with Triton's binary tensors. It knows nothing of models. */
#pragma once

#include "base/tensor.h"
#include "base/wire/strings.h"

/* The header that gives the length of a body's JSON, when binary tensors follow it. */
#define HG_WIRE_JSON_LENGTH_HEADER "Inference-Header-Content-Length"

enum { HG_WIRE_MAX_TENSORS = 4096, HG_WIRE_MAX_STRING_BYTES = 4096 };

/* An input, or a requested output, which has only its name, `is_binary` and `class_count`. */
typedef struct hg_wire_tensor {
    struct hg_wire_tensor *next;
    const char *name;
    bool is_binary;
    hg_tensor tensor;
    bool is_strings; /* its type is BYTES: `tensor` gives only the shape, and `strings` has that many elements */
    hg_wire_strings strings;
    int64_t class_count; /* Triton's `classification`, or 0 */
} hg_wire_tensor;

/* Of its data, in binary. */
static inline size_t hg_wire_tensor_bytes(const hg_wire_tensor *wire) {
    return wire->is_strings ? wire->strings.bytes : hg_tensor_bytes(&wire->tensor);
}

typedef struct {
    const char *id; /* or NULL */
    hg_wire_tensor *inputs;
    hg_wire_tensor *outputs;       /* NULL asks for all */
    bool prefers_binary;           /* for outputs that are not listed */
    uint64_t timeout_us, priority; /* Triton's; 0 if not given */
} hg_infer_request;

/* `body` is `json_bytes` of JSON and then the binary tensors. Those that are aligned stay where they are, so the body
 * must outlive them; all else is in `arena`. A failure names the tensor or field, and leaves in `out->id` any id that
 * came before it. */
HG_MUST_CHECK hg_status hg_infer_request_read(char *body, size_t json_bytes, size_t body_bytes, hg_arena *arena,
                                              hg_infer_request *out, hg_error *err);
