/* Integer lanes, and narrowing them. Include a vec header first. */
#pragma once

#include <string.h>

typedef int32_t vint __attribute__((vector_size(sizeof(vf))));
typedef uint16_t vhalves __attribute__((vector_size(sizeof(vf) / 2)));
typedef uint8_t vbytes __attribute__((vector_size(sizeof(vf) / 4)));

/* A float near this one holds a whole number in its low bits. */
#define HG_ROUNDER 0x1.8p23f

static HG_INLINE vf load_words(const char *weights) { return vf_load((const float *)weights); }

static HG_INLINE vf spread_word(const char *word) {
    float bits;
    memcpy(&bits, word, sizeof bits);
    return vf_splat(bits);
}

static HG_INLINE vf vf_from_int(vint x) { return __builtin_convertvector(x, vf); }

/* Stores the low `lane_bytes` (1, 2 or 4) of the first `count` lanes. */
static HG_INLINE void store_narrowed(char *to, vbits x, const int64_t lane_bytes, int64_t count) {
    if (lane_bytes == 4) {
        memcpy(to, &x, 4 * count);
    } else if (lane_bytes == 2) {
        vhalves halves = __builtin_convertvector(x, vhalves);
        memcpy(to, &halves, 2 * count);
    } else {
        /* GCC 12 would do a single conversion lane by lane. */
        vbytes bytes = __builtin_convertvector(__builtin_convertvector(x, vhalves), vbytes);
        memcpy(to, &bytes, count);
    }
}

/* To nearest, ties to even, in each lane's low half. NaN stays NaN. */
static HG_INLINE vbits round_to_bf16(vf x) {
    vbits bits = (vbits)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (vbits)vf_select(vf_is_nan(x), (vf)(bits | 0x400000), (vf)rounded) >> 16;
}
