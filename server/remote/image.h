/* A layer as the near side keeps it: the bytes that it sends, in a mapped temporary file, so that a small machine can
 * place more than its memory holds. From them the layer is sent again, or packed for the CPU. */
#pragma once

#include "base/memory_budget.h"
#include "gemm/device.h"
#include "server/remote/protocol.h"

typedef struct {
    hg_layer_head head;
    hg_image_layout layout;
    const char *data;
} hg_layer_image;

/* `weights` are HG_F32. They are kept in 16 bits if the precision is narrow, or if that loses nothing. */
HG_MUST_CHECK hg_status hg_image_create(const hg_weights *weights, hg_precision precision, const char *device,
                                        hg_layer_image *out, hg_error *err);
/* Of one that was created, or zeroed. */
void hg_image_destroy(hg_layer_image *image);

static inline size_t hg_image_piece_bytes(const hg_image_layout *layout, size_t piece) {
    return hg_min((int64_t)(layout->bytes - piece * HG_PIECE_BYTES), HG_PIECE_BYTES);
}

/* For either side. It checks the moments, and takes f32 if the device lacks the precision. */
HG_MUST_CHECK hg_status hg_image_pack(const hg_layer_image *image, hg_device *device, hg_memory_budget *budget,
                                      hg_packed **out, hg_error *err);
