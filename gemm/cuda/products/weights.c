/* Packs a layer on the host, one output at a time, and uploads it as one allocation. */
#include "gemm/cuda/products/weights.h"

#include <float.h>
#include <stdlib.h>

#include "base/half.h"
#include "gemm/check/threshold.h"
#include "gemm/cuda/products/f64.h"

/* The most products of 127 by 127 that an int32 can hold. */
enum { INT8_MAX_DEPTH = INT32_MAX / (HG_CUDA_INT8_RANGE * HG_CUDA_INT8_RANGE) };

/* Offsets in bytes. The values come first. */
typedef struct {
    size_t scales, bias, half_bias, checksums, end;
} sections;

static hg_precision precision_taken(const hg_device *device, const hg_weights *weights, hg_precision wanted) {
    if (wanted == HG_PRECISION_INT8 && weights->kernel[0] * weights->kernel[1] * weights->channels > INT8_MAX_DEPTH)
        return hg_cuda_half_precision(device);
    if ((wanted == HG_PRECISION_FP8 || hg_cuda_is_blocked(wanted)) && weights->is_windowed)
        return hg_cuda_half_precision(device);
    return wanted;
}

/* The elements that one row of the kernel takes. */
static int64_t folded_width(const hg_weights *weights, int64_t fold, hg_precision precision) {
    int64_t width = weights->kernel[1];
    return hg_divide_up(width, fold) * hg_cuda_whole_chunks(hg_min(fold, width) * weights->channels, precision);
}

static int64_t choose_fold(const hg_weights *weights, hg_precision precision) {
    if (weights->groups > 1 || weights->dilation[1] > 1) return 1;
    if (weights->channels == hg_cuda_whole_chunks(weights->channels, precision)) return 1;
    int64_t stride = weights->stride[1];
    return folded_width(weights, stride, precision) < folded_width(weights, 1, precision) ? stride : 1;
}

static sections lay_out(hg_cuda_weights *packed, const hg_device *device, const hg_weights *weights) {
    const hg_precision precision = packed->base.precision;
    const hg_precision products = hg_cuda_is_blocked(precision) ? hg_cuda_half_precision(device) : precision;
    const int64_t element_bytes = hg_cuda_element_bytes(products);
    packed->groups = weights->groups;
    packed->outputs = weights->outputs;
    packed->channels = weights->channels;
    packed->fold = choose_fold(weights, products);
    packed->taps_across = hg_divide_up(weights->kernel[1], packed->fold);
    const int64_t width = folded_width(weights, packed->fold, products);
    packed->cell_pitch = width / packed->taps_across;
    packed->row_pitch = hg_round_up(weights->kernel[0] * width, HG_CUDA_SLAB_BYTES / element_bytes);
    const int64_t rows = packed->padded_outputs = hg_round_up(weights->groups * weights->outputs, HG_CUDA_UNIT_OUTPUTS);

    int64_t value_bytes = rows * packed->row_pitch * element_bytes;
    int64_t scale_bytes = hg_cuda_is_quantised(precision) ? rows * (int64_t)sizeof(float) : 0;
    if (hg_cuda_is_blocked(precision)) {
        packed->blocks = (hg_cuda_blocks){.bits = precision == HG_PRECISION_W8 ? 8 : 4,
                                          .precision = products,
                                          .outputs = weights->outputs,
                                          .units = packed->row_pitch / HG_CUDA_UNIT_DEPTH};
        value_bytes = rows * packed->row_pitch * packed->blocks.bits / 8;
        scale_bytes = rows * packed->row_pitch / HG_CUDA_BLOCK * (int64_t)sizeof(uint16_t);
    }
    const int64_t biases = weights->bias ? rows : 0;
    sections at = {.scales = hg_round_up(value_bytes, HG_DEVICE_ALIGNMENT)};
    at.bias = at.scales + hg_round_up(scale_bytes, HG_DEVICE_ALIGNMENT);
    at.half_bias = at.bias + hg_round_up(biases * (int64_t)sizeof(float), HG_DEVICE_ALIGNMENT);
    at.end = at.half_bias + biases * sizeof(uint16_t);
    if (!device->checks) return at;
    at.checksums = hg_round_up(at.end, HG_DEVICE_ALIGNMENT);
    at.end = at.checksums + 2 * weights->groups * packed->row_pitch * sizeof(double);
    return at;
}

static float weight_at(const hg_weights *weights, int64_t at) {
    if (weights->type == HG_F32) return ((const float *)weights->data)[at];
    const uint16_t half = ((const uint16_t *)weights->data)[at];
    return weights->type == HG_F16 ? hg_f16_widen(half) : hg_bf16_widen(half);
}

/* Leaves the row's padding as it is. */
static void gather_row(const hg_cuda_weights *packed, const hg_weights *weights, int64_t output, float *row) {
    for (int64_t tap = 0; tap < weights->kernel[0] * weights->kernel[1]; tap++) {
        int64_t y = tap / weights->kernel[1], x = tap % weights->kernel[1];
        float *to = row + (y * packed->taps_across + x / packed->fold) * packed->cell_pitch +
                    x % packed->fold * weights->channels;
        const int64_t first = output * weights->output_stride + tap * weights->tap_stride;
        for (int64_t c = 0; c < weights->channels; c++) to[c] = weight_at(weights, first + c * weights->channel_stride);
    }
}

static uint16_t narrow(hg_precision precision, float value) {
    return precision == HG_PRECISION_F16 ? hg_f16_narrow(value) : hg_bf16_narrow(value);
}

/* Tensor cores would cut off the 13 bits that tf32 lacks. */
static float round_to_tf32(float value) {
    return isfinite(value) ? hg_bits_float((hg_float_bits(value) + 0x1000) & ~0x1fffu) : value;
}

static void encode_reals(hg_precision precision, const float *row, int64_t count, void *to) {
    if (precision == HG_PRECISION_F32)
        memcpy(to, row, count * sizeof *row);
    else if (precision == HG_PRECISION_TF32)
        for (int64_t i = 0; i < count; i++) ((float *)to)[i] = round_to_tf32(row[i]);
    else
        for (int64_t i = 0; i < count; i++) ((uint16_t *)to)[i] = narrow(precision, row[i]);
}

/* The scale that takes the largest element to `range`. It is NaN if one is not finite, and then so is the output. */
static float scale_for(const float *values, int64_t count, float range) {
    uint32_t largest = 0;
    for (int64_t i = 0; i < count; i++) largest = hg_max(largest, hg_float_bits(values[i]) & 0x7fffffff);
    return isfinite(hg_bits_float(largest)) ? fmaxf(hg_bits_float(largest) / range, FLT_MIN) : NAN;
}

/* E4M3 has 3 bits of fraction and an exponent offset by 7. The value is at most its largest, 448. */
static uint8_t encode_fp8(float value) {
    uint32_t sign = hg_float_bits(value) >> 24 & 0x80;
    if (fabsf(value) < 0x1p-6f) return (uint8_t)(sign | lrintf(fabsf(value) * 0x1p9f));
    uint32_t bits = hg_float_bits(fabsf(value)) - ((127 - 7) << 23);
    return (uint8_t)(sign | (bits + 0x7ffff + (bits >> 20 & 1)) >> 20);
}

static float encode_bytes(hg_precision precision, const float *row, int64_t count, uint8_t *to) {
    const bool is_integer = precision == HG_PRECISION_INT8;
    const float scale = scale_for(row, count, is_integer ? HG_CUDA_INT8_RANGE : HG_CUDA_FP8_RANGE);
    if (isnan(scale)) return scale;
    for (int64_t i = 0; i < count; i++)
        to[i] = is_integer ? (uint8_t)lrintf(row[i] / scale) : encode_fp8(row[i] / scale);
    return scale;
}

static void encode_blocks(const hg_cuda_blocks *blocks, const float *row, int64_t output, uint8_t *values,
                          uint16_t *scales) {
    const int middle = 1 << (blocks->bits - 1);
    for (int64_t first = 0; first < blocks->units * HG_CUDA_UNIT_DEPTH; first += HG_CUDA_BLOCK) {
        /* Rounding the scale up keeps every value in range. */
        const uint16_t stored =
            (hg_float_bits(scale_for(row + first, HG_CUDA_BLOCK, (float)(middle - 1))) + 0xffff) >> 16;
        scales[hg_cuda_place_in_blocks(blocks, output, first).scale] = stored;
        const float scale = hg_bf16_widen(stored);
        for (int64_t run = first; run < first + HG_CUDA_BLOCK && !isnan(scale); run += 8) {
            const hg_cuda_block_place at = hg_cuda_place_in_blocks(blocks, output, run);
            for (int64_t k = 0; k < 8; k++)
                values[at.byte + k] |= (uint8_t)((lrintf(row[run + k] / scale) + middle) << at.shift);
        }
    }
}

static float decode_fp8(uint8_t bits) {
    const int exponent = bits >> 3 & 15, fraction = bits & 7;
    return (bits & 0x80 ? -1.0f : 1.0f) * (exponent ? ldexpf(8 + fraction, exponent - 10) : ldexpf(fraction, -9));
}

/* As blocks.cu widens it, overflow included. */
static float decode_block(const hg_cuda_blocks *blocks, const char *image, sections at, int64_t output, int64_t k) {
    const hg_cuda_block_place place = hg_cuda_place_in_blocks(blocks, output, k);
    const float scale = hg_bf16_widen(((const uint16_t *)(image + at.scales))[place.scale]);
    const int code = (uint8_t)image[place.byte] >> place.shift & ((1 << blocks->bits) - 1);
    const uint16_t half =
        narrow(blocks->precision, fmaf(32768.0f + code, scale, -(32768.0f + (1 << (blocks->bits - 1))) * scale));
    return blocks->precision == HG_PRECISION_F16 ? hg_f16_widen(half) : hg_bf16_widen(half);
}

/* A weight as the products see it. */
static float decode(const hg_cuda_weights *packed, const char *image, sections at, int64_t output, int64_t k) {
    const hg_precision precision = packed->base.precision;
    const int64_t index = output * packed->row_pitch + k;
    if (hg_cuda_is_blocked(precision)) return decode_block(&packed->blocks, image, at, output, k);
    if (precision == HG_PRECISION_INT8) return (int8_t)image[index];
    if (precision == HG_PRECISION_FP8) return decode_fp8(image[index]);
    return weight_at(&(hg_weights){image, .type = hg_cuda_real_type(precision)}, index);
}

static void add_to_checksums(const hg_cuda_weights *packed, char *image, sections at, int64_t output) {
    double *s = (double *)(image + at.checksums) + 2 * (output / packed->outputs) * packed->row_pitch;
    for (int64_t k = 0; k < packed->row_pitch; k++) {
        const double weight = decode(packed, image, at, output, k);
        s[k] += weight, s[packed->row_pitch + k] += fabs(weight) + HG_LEAST_MAGNITUDE;
    }
}

/* `image` and `row` start zeroed. */
static void encode(const hg_cuda_weights *packed, const hg_weights *weights, sections at, char *image, float *row) {
    const hg_precision precision = packed->base.precision;
    for (int64_t output = 0; output < weights->groups * weights->outputs; output++) {
        gather_row(packed, weights, output, row);
        if (hg_cuda_is_blocked(precision))
            encode_blocks(&packed->blocks, row, output, (uint8_t *)image, (uint16_t *)(image + at.scales));
        else if (hg_cuda_is_quantised(precision))
            ((float *)(image + at.scales))[output] =
                encode_bytes(precision, row, packed->row_pitch, (uint8_t *)image + output * packed->row_pitch);
        else
            encode_reals(precision, row, packed->row_pitch,
                         image + output * packed->row_pitch * hg_cuda_element_bytes(precision));
        if (at.checksums) add_to_checksums(packed, image, at, output);
        if (!weights->bias) continue;
        ((float *)(image + at.bias))[output] = weights->bias[output];
        ((uint16_t *)(image + at.half_bias))[output] =
            narrow(hg_cuda_is_blocked(precision) ? packed->blocks.precision : precision, weights->bias[output]);
    }
}

hg_status hg_cuda_copy_weights(const hg_cuda_weights *packed, const void *image, hg_error *err) {
    cudaError_t result =
        cudaMemcpyAsync(packed->values, image, packed->base.bytes, cudaMemcpyHostToDevice, cudaStreamPerThread);
    if (result == cudaSuccess) result = cudaStreamSynchronize(cudaStreamPerThread);
    return hg_cuda_check(result, "copying weights to the card", err);
}

static hg_status fill(hg_cuda_weights *packed, const hg_weights *weights, sections at, hg_error *err) {
    char *image = calloc(1, at.end);
    float *row = calloc(packed->row_pitch, sizeof *row);
    hg_status status = image && row ? HG_OK : hg_fail(err, HG_NO_MEMORY, "no memory to pack %zu bytes", at.end);
    if (status == HG_OK) {
        encode(packed, weights, at, image, row);
        status = hg_cuda_copy_weights(packed, image, err);
    }
    free(row);
    free(image);
    return status;
}

hg_status hg_cuda_pack(hg_device *device, const hg_weights *weights, hg_precision precision, hg_packed **out,
                       hg_error *err) {
    *out = NULL;
    if (weights->type == HG_F64) return hg_cuda_pack_f64(device, weights, out, err);
    hg_cuda_weights *packed = calloc(1, sizeof *packed);
    if (!packed) return hg_fail(err, HG_NO_MEMORY, "no memory to pack a layer");
    packed->base.precision = precision_taken(device, weights, precision);
    const sections at = lay_out(packed, device, weights);
    packed->base.bytes = at.end;
    hg_status status = device->ops->allocate(device, at.end, &packed->values, err);
    if (status == HG_OK) status = fill(packed, weights, at, err);
    if (status != HG_OK) {
        hg_cuda_release_packed(device, &packed->base);
        return status;
    }
    const char *memory = packed->values;
    if (at.checksums) packed->checksums = (double *)(memory + at.checksums);
    packed->blocks.values = memory;
    packed->blocks.scales = memory + at.scales;
    if (hg_cuda_is_quantised(packed->base.precision)) packed->scales = (const float *)(memory + at.scales);
    if (weights->bias) {
        packed->bias = (const float *)(memory + at.bias);
        packed->half_bias = memory + at.half_bias;
    }
    *out = &packed->base;
    return HG_OK;
}

void hg_cuda_release_packed(hg_device *device, hg_packed *packed) {
    if (!packed) return;
    device->ops->release(device, ((hg_cuda_weights *)packed)->values, packed->bytes);
    free(packed);
}

hg_cuda_table hg_cuda_table_of(const hg_packed *packed) {
    const hg_cuda_weights *weights = (const hg_cuda_weights *)packed;
    return (hg_cuda_table){packed->precision,  hg_cuda_real_type(packed->precision),
                           weights->values,    weights->scales,
                           weights->row_pitch, weights->blocks};
}
