/* SplitMix64: a counter that rises by HG_MIX_STEP, and is then mixed, gives random bits and repeats no value. */
#pragma once

#include <stdint.h>

#define HG_MIX_STEP UINT64_C(0x9e3779b97f4a7c15)

static inline uint64_t hg_mix_bits(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}
