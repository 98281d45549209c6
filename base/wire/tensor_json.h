/* A tensor's elements as JSON. */
#pragma once

#include "base/tensor.h"
#include "base/wire/json_scan.h"
#include "base/wire/text.h"

/* Fills a tensor from the tokens of one value: a flat array, or arrays nested in a way that agrees with its shape. */
typedef struct {
    const hg_tensor *tensor;
    int64_t room;  /* elements that `tensor->data` holds; further ones are only counted */
    int64_t count; /* elements seen */
    int open_arrays;
    int64_t array_starts[HG_JSON_MAX_DEPTH]; /* `count` when each open array began */
} hg_tensor_reader;

/* Allocates the data of a tensor whose type and valid shape are set. The JSON is `json_bytes` long at most, and so a
 * shape that lies costs no more memory than that much text could fill. */
HG_MUST_CHECK hg_status hg_tensor_reader_init(hg_tensor_reader *reader, hg_tensor *tensor, size_t json_bytes,
                                              hg_arena *arena, hg_error *err);
/* When this leaves `open_arrays` at zero, the value has ended and the tensor is whole. */
HG_MUST_CHECK hg_status hg_tensor_reader_take(hg_tensor_reader *reader, const hg_json_token *token, hg_error *err);

/* The room that hg_tensor_print_json asks of its text. */
size_t hg_tensor_json_bytes(const hg_tensor *tensor);
/* A flat array, whose numbers read back as the same values. */
void hg_tensor_print_json(hg_text *text, const hg_tensor *tensor);
