/* Conversions between f32 and the two 16-bit formats. Narrowing rounds to nearest, ties to even, and keeps NaN. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

static inline uint32_t hg_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float hg_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float hg_bf16_widen(uint16_t half) { return hg_bits_float((uint32_t)half << 16); }

static inline uint16_t hg_bf16_narrow(float value) {
    uint32_t bits = hg_float_bits(value);
    if (isnan(value)) return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float hg_f16_widen(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7fff;
    if (rest >= 0x7c00) return hg_bits_float(sign | 0x7f800000 | rest << 13);
    if (rest < 0x400) return hg_bits_float(sign | hg_float_bits((float)rest * 0x1p-24f));
    return hg_bits_float(sign | ((rest << 13) + ((127 - 15) << 23)));
}

static inline uint16_t hg_f16_narrow(float value) {
    uint32_t sign = hg_float_bits(value) >> 16 & 0x8000;
    float size = fabsf(value);
    if (isnan(value)) return (uint16_t)(sign | 0x7e00);
    if (size >= 65520.0f) return (uint16_t)(sign | 0x7c00);
    if (size < 0x1p-14f) return (uint16_t)(sign | (uint32_t)rintf(size * 0x1p24f));
    uint32_t bits = hg_float_bits(size) - ((127 - 15) << 23);
    return (uint16_t)(sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13);
}
