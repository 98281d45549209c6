/* NumPy's .npy files, of any version, byte order and layout, whose elements are numbers or booleans. */
#pragma once

#include "base/byte_source.h"
#include "base/tensor.h"
#include "base/wire/text.h"

/* Of a file above `max_bytes` it reads as much of the first axis as fits. */
HG_MUST_CHECK hg_status hg_npy_read(hg_byte_source file, size_t max_bytes, hg_arena *arena, hg_tensor *out,
                                    hg_error *err);
/* What goes before the tensor's data in a file. False if NumPy lacks its type. */
bool hg_npy_print_header(hg_text *text, const hg_tensor *tensor);
