/* Tensors as they travel between servers: rounded to a layer's precision, and then perhaps compressed. */
#pragma once

#include "base/status.h"
#include "base/tensor.h"
#include "gemm/precision.h"

/* A matrix of f32 on the wire, little-endian. In HG_U8, each block of a row has its own range, which includes zero: the
 * codes are followed by each block's step, in f32, and then by each block's code for zero. A block with a NaN or an
 * infinity arrives as all NaN. */
typedef struct {
    hg_type type; /* HG_F32, HG_F16, HG_BF16 or HG_U8 */
    int64_t rows, columns, block;
    /* Both NULL, or one for each column. A narrow type then holds (x - offset) / length, so that neither a bias nor a
     * column of large weights takes the steps that the others need. A zero stays exactly zero. */
    const float *offsets, *lengths;
} hg_wire_form;

/* For the activations of a layer in that precision. */
hg_wire_form hg_wire_form_of(hg_precision precision, int64_t rows, int64_t columns);
size_t hg_wire_form_bytes(const hg_wire_form *form);

/* `wire` is aligned for the type. Any bytes can be decoded. */
void hg_wire_encode(const hg_wire_form *form, const float *from, int64_t stride, void *wire);
void hg_wire_decode(const hg_wire_form *form, const void *wire, float *to, int64_t stride);

/* Parts elements of `width` bytes into planes, and compresses each with zstd. `planes` and `out` have room for `bytes`,
 * a multiple of the width. Gives the size, or 0 if it would be no smaller. */
size_t hg_squeeze(const void *data, size_t bytes, size_t width, void *planes, void *out);
/* HG_INVALID unless it comes to exactly `bytes`. It never writes, or allocates, more. */
HG_MUST_CHECK hg_status hg_unsqueeze(const void *squeezed, size_t squeezed_bytes, size_t width, void *planes, void *out,
                                     size_t bytes, hg_error *err);
