/* Parses a protobuf file without its bulk. protobuf-c copies every `bytes` field and recurses without limit, so it is
 * given an outline of the file: only the fields that the reader uses, with tensors' bytes replaced by their places.
 * Container types come out present but empty, and the depth of subgraphs is limited, so nothing nests deeply. */
#pragma once

#include <onnx.pb-c.h>

#include "base/arena.h"
#include "models/weight_file.h"

/* Tensors of up to this size are read into memory at once. */
enum { HG_ONNX_SMALL_BYTES = 4096 };

/* What a tensor's `raw_data` holds after parsing. Long runs of float_data and double_data, which are the same bytes on
 * the wire, arrive this way too. */
typedef struct {
    uint64_t offset, bytes;
    int64_t data_type; /* that the bytes were written as; 0 for true raw_data */
} hg_onnx_span;

/* The message lives in `arena`. */
HG_MUST_CHECK hg_status hg_onnx_parse(const hg_weight_file *file, const ProtobufCMessageDescriptor *type,
                                      hg_arena *arena, ProtobufCMessage **out, hg_error *err);
