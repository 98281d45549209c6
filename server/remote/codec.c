#include "server/remote/codec.h"

#include <zstd.h>

#include "base/half.h"

enum {
    SCALED_BLOCK = 64, /* as in the kernels of w8 and w4 */
    BLOCK_TAIL_BYTES = sizeof(float) + 1,
    STRIP = 256,
    ZSTD_LEVEL = 1,
    INFINITY_BITS = 0x7f800000,
    /* With offsets, these stand for zero itself. The first would otherwise be -0. */
    DEAD_HALF = 0x8000,
    DEAD_CODE = 0,
};

hg_wire_form hg_wire_form_of(hg_precision precision, int64_t rows, int64_t columns) {
    static const hg_type types[HG_PRECISION_COUNT] = {
        [HG_PRECISION_F32] = HG_F32,   [HG_PRECISION_TF32] = HG_F32, [HG_PRECISION_F16] = HG_F16,
        [HG_PRECISION_BF16] = HG_BF16, [HG_PRECISION_FP8] = HG_U8,   [HG_PRECISION_INT8] = HG_U8,
        [HG_PRECISION_W8] = HG_U8,     [HG_PRECISION_W4] = HG_U8};
    const bool has_blocks = precision == HG_PRECISION_W8 || precision == HG_PRECISION_W4;
    return (hg_wire_form){types[precision], rows, columns, .block = has_blocks ? SCALED_BLOCK : columns};
}

static int64_t block_count(const hg_wire_form *form) {
    return form->type == HG_U8 ? form->rows * hg_divide_up(form->columns, form->block) : 0;
}

size_t hg_wire_form_bytes(const hg_wire_form *form) {
    return form->rows * form->columns * hg_type_bytes(form->type) + block_count(form) * BLOCK_TAIL_BYTES;
}

/* Part of a row. */
typedef struct {
    const hg_wire_form *form;
    int64_t first, count;
} stretch;

static stretch strip_of(stretch whole, int64_t done) {
    return (stretch){whole.form, whole.first + done, hg_min(whole.count - done, STRIP)};
}

/* A strip's values as the wire holds them. Masks in place of branches let the loops here become vectors. */
static const float *normalise(stretch strip, const float *restrict row, float *restrict room) {
    const float *x = row + strip.first;
    if (!strip.form->offsets) return x;
    const float *offsets = strip.form->offsets + strip.first, *lengths = strip.form->lengths + strip.first;
    for (int64_t i = 0; i < strip.count; i++)
        room[i] = hg_bits_float(hg_float_bits((x[i] - offsets[i]) / lengths[i]) & -(uint32_t)(x[i] != 0));
    return room;
}

/* A block's range. Among floats of one sign, the larger has the larger bits. */
static float choose_step(stretch block, const float *row, int steps, float *low) {
    int32_t highest = 0, lowest = 0;
    float room[STRIP];
    for (int64_t done = 0; done < block.count; done += STRIP) {
        const stretch strip = strip_of(block, done);
        const float *values = normalise(strip, row, room);
        for (int64_t i = 0; i < strip.count; i++) {
            const int32_t bits = (int32_t)hg_float_bits(values[i]), negated = bits ^ INT32_MIN;
            highest = bits > highest ? bits : highest;
            lowest = negated > lowest ? negated : lowest;
        }
    }
    *low = -hg_bits_float(lowest);
    if (highest >= INFINITY_BITS || lowest >= INFINITY_BITS) return NAN;
    const float step = (hg_bits_float(highest) * 0.5f - *low * 0.5f) / ((float)steps * 0.5f);
    return step < 0x1p-120f ? 0 : step;
}

static void encode_block(stretch block, const float *row, uint8_t *restrict codes, char *step_at, uint8_t *zero_at) {
    const int least = block.form->offsets != NULL;
    float low, room[STRIP];
    const float step = choose_step(block, row, UINT8_MAX - least, &low), inverse = step > 0 ? 1 / step : 0;
    const int zero = least + (step > 0 ? (int)hg_min(lrintf(-low * inverse), UINT8_MAX - least) : 0);
    memcpy(step_at, &step, sizeof step);
    *zero_at = (uint8_t)zero;
    if (isnan(step)) {
        memset(codes + block.first, zero, block.count);
        return;
    }
    for (int64_t done = 0; done < block.count; done += STRIP) {
        const stretch strip = strip_of(block, done);
        const float *values = normalise(strip, row, room), *x = row + strip.first;
        for (int64_t i = 0; i < strip.count; i++) {
            const int code = (int)(values[i] * inverse + ((float)zero + 0.5f));
            const int clamped = code < least ? least : code > UINT8_MAX ? UINT8_MAX : code;
            codes[strip.first + i] = (uint8_t)((least & (x[i] == 0)) ? DEAD_CODE : clamped);
        }
    }
}

static void decode_block(stretch block, const uint8_t *restrict codes, const char *step_at, int zero,
                         float *restrict row) {
    const float *offsets = block.form->offsets, *lengths = block.form->lengths;
    const int64_t end = block.first + block.count;
    float step;
    memcpy(&step, step_at, sizeof step);
    for (int64_t i = block.first; i < end; i++) row[i] = (float)(codes[i] - zero) * step;
    for (int64_t i = block.first; offsets && i < end; i++)
        row[i] = hg_bits_float(hg_float_bits(row[i] * lengths[i] + offsets[i]) & -(uint32_t)(codes[i] != DEAD_CODE));
}

static void encode_halves(const hg_wire_form *form, const float *row, uint16_t *restrict halves) {
    float room[STRIP];
    for (int64_t done = 0; done < form->columns; done += STRIP) {
        const stretch strip = strip_of((stretch){form, 0, form->columns}, done);
        const float *values = normalise(strip, row, room);
        if (form->type == HG_BF16)
            for (int64_t i = 0; i < strip.count; i++) halves[done + i] = hg_bf16_narrow(values[i]);
        else
            for (int64_t i = 0; i < strip.count; i++) halves[done + i] = hg_f16_narrow(values[i]);
    }
    for (int64_t i = 0; form->offsets && i < form->columns; i++)
        halves[i] = row[i] == 0 ? DEAD_HALF : halves[i] == DEAD_HALF ? 0 : halves[i];
}

static void decode_halves(const hg_wire_form *form, const uint16_t *restrict halves, float *restrict row) {
    if (form->type == HG_BF16)
        for (int64_t i = 0; i < form->columns; i++) row[i] = hg_bf16_widen(halves[i]);
    else
        for (int64_t i = 0; i < form->columns; i++) row[i] = hg_f16_widen(halves[i]);
    for (int64_t i = 0; form->offsets && i < form->columns; i++)
        row[i] = hg_bits_float(hg_float_bits(row[i] * form->lengths[i] + form->offsets[i]) &
                               -(uint32_t)(halves[i] != DEAD_HALF));
}

static stretch block_of(const hg_wire_form *form, int64_t first) {
    return (stretch){form, first, hg_min(form->columns - first, form->block)};
}

void hg_wire_encode(const hg_wire_form *form, const float *from, int64_t stride, void *wire) {
    const size_t row_bytes = form->columns * hg_type_bytes(form->type);
    char *step_at = (char *)wire + form->rows * row_bytes;
    uint8_t *zero_at = (uint8_t *)step_at + block_count(form) * sizeof(float);
    for (int64_t r = 0; r < form->rows; r++) {
        void *to = (char *)wire + r * row_bytes;
        const float *row = from + r * stride;
        if (form->type == HG_F32)
            memcpy(to, row, row_bytes);
        else if (form->type != HG_U8)
            encode_halves(form, row, to);
        else
            for (int64_t first = 0; first < form->columns; first += form->block, step_at += sizeof(float))
                encode_block(block_of(form, first), row, to, step_at, zero_at++);
    }
}

void hg_wire_decode(const hg_wire_form *form, const void *wire, float *to, int64_t stride) {
    const size_t row_bytes = form->columns * hg_type_bytes(form->type);
    const char *step_at = (const char *)wire + form->rows * row_bytes;
    const uint8_t *zero_at = (const uint8_t *)step_at + block_count(form) * sizeof(float);
    for (int64_t r = 0; r < form->rows; r++) {
        const void *from = (const char *)wire + r * row_bytes;
        float *row = to + r * stride;
        if (form->type == HG_F32)
            memcpy(row, from, row_bytes);
        else if (form->type != HG_U8)
            decode_halves(form, from, row);
        else
            for (int64_t first = 0; first < form->columns; first += form->block, step_at += sizeof(float))
                decode_block(block_of(form, first), from, step_at, *zero_at++, row);
    }
}

static HG_INLINE void transpose(const uint8_t *restrict from, uint8_t *restrict to, size_t count, const size_t width,
                                const bool to_planes) {
    for (size_t i = 0; i < count; i++) HG_UNROLL for (size_t plane = 0; plane < width; plane++) {
            const size_t joined = i * width + plane, parted = plane * count + i;
            to[to_planes ? parted : joined] = from[to_planes ? joined : parted];
        }
}

size_t hg_squeeze(const void *data, size_t bytes, size_t width, void *planes, void *out) {
    const size_t count = bytes / width;
    if (width == 2) transpose(data, planes, count, 2, true);
    if (width == 4) transpose(data, planes, count, 4, true);
    const char *parted = width == 1 ? data : planes;
    size_t used = 0;
    /* A frame for each plane, since their bytes are so unlike. */
    for (size_t plane = 0; plane < width; plane++) {
        const size_t added = ZSTD_compress((char *)out + used, bytes - used, parted + plane * count, count, ZSTD_LEVEL);
        if (ZSTD_isError(added)) return 0;
        used += added;
    }
    return used < bytes ? used : 0;
}

hg_status hg_unsqueeze(const void *squeezed, size_t squeezed_bytes, size_t width, void *planes, void *out, size_t bytes,
                       hg_error *err) {
    const size_t found = ZSTD_decompress(width == 1 ? out : planes, bytes, squeezed, squeezed_bytes);
    if (ZSTD_isError(found))
        return hg_fail(err, HG_INVALID, "it does not decompress to %zu bytes: %s", bytes, ZSTD_getErrorName(found));
    if (found != bytes) return hg_fail(err, HG_INVALID, "it decompresses to %zu bytes, not %zu", found, bytes);
    if (width == 2) transpose(planes, out, bytes / 2, 2, false);
    if (width == 4) transpose(planes, out, bytes / 4, 4, false);
    return HG_OK;
}
