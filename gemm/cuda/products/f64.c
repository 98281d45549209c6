#include "gemm/cuda/products/f64.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void write_checksums(const hg_weights *w, double *s) {
    for (int64_t output = 0; output < w->outputs; output++) {
        for (int64_t k = 0; k < w->channels; k++) {
            const double weight = ((const double *)w->data)[output * w->output_stride + k * w->channel_stride];
            s[k] += weight, s[w->channels + k] += fabs(weight);
        }
    }
}

static hg_status upload(const hg_cuda_f64_weights *packed, const hg_weights *w, hg_error *err) {
    const int64_t pitch = packed->base.row_pitch, rows = packed->is_depth_major ? w->channels : w->outputs;
    const int64_t stride = packed->is_depth_major ? w->channel_stride : w->output_stride;
    double *image = NULL;
    if (stride != pitch || packed->base.checksums) {
        image = calloc(1, packed->base.base.bytes);
        if (!image) return hg_fail(err, HG_NO_MEMORY, "no memory to pack %zu bytes", packed->base.base.bytes);
        for (int64_t row = 0; row < rows; row++)
            memcpy(image + row * pitch, (const double *)w->data + row * stride, pitch * sizeof *image);
        if (packed->base.checksums) write_checksums(w, image + rows * pitch);
    }
    const hg_status status = hg_cuda_copy_weights(&packed->base, image ? image : w->data, err);
    free(image);
    return status;
}

hg_status hg_cuda_pack_f64(hg_device *device, const hg_weights *weights, hg_packed **out, hg_error *err) {
    hg_cuda_f64_weights *packed = calloc(1, sizeof *packed);
    if (!packed) return hg_fail(err, HG_NO_MEMORY, "no memory to pack a layer");
    hg_packed *base = &packed->base.base;
    const int64_t values = weights->outputs * weights->channels;
    *base =
        (hg_packed){.bytes = (values + (device->checks ? 2 * weights->channels : 0)) * sizeof(double), .is_f64 = true};
    packed->is_depth_major = weights->output_stride == 1;
    packed->base.row_pitch = packed->is_depth_major ? weights->outputs : weights->channels;
    hg_status status = device->ops->allocate(device, base->bytes, &packed->base.values, err);
    if (status == HG_OK && device->checks) packed->base.checksums = (double *)packed->base.values + values;
    if (status == HG_OK) status = upload(packed, weights, err);
    if (status == HG_OK)
        *out = base;
    else
        hg_cuda_release_packed(device, base);
    return status;
}
