/* The softmax of byte attention in 16-bit lanes, which takes half the instructions and half the cache of floats. A
 * query's lane holds two keys' scores. It needs AVX-512 VNNI, and takes no mask. */
#pragma once

#include "gemm/cpu/steps/attention/panel.h"

#define HAS_SHORT_SCORES

/* A score's distance below the largest is counted in so many steps to a halving, and first in finer ones. A weight has
 * so many bits more than its byte. */
enum { STEP_BITS = 5, FINE_BITS = 11, EXTRA_BITS = 7 };

typedef __m512i shorts;

static HG_INLINE shorts in_both_halves(vf whole) {
    return (shorts)((vbits) __builtin_convertvector(whole, vint) * 0x10001);
}

/* That a sum loses, for any two of one query to differ by less than 2^15. At a depth of 64 they are six, and err an
 * eighth as much as the bytes do. */
static HG_INLINE int dropped_bits(int64_t depth) {
    const int64_t reach = (int64_t)fixed_reach(depth);
    int bits = 0;
    while (2 * reach * reach * depth >> bits >= INT16_MAX) bits++;
    return bits;
}

/* A word's keys 0 and 2 share a vector, and 1 and 3 the next. */
static HG_INLINE void score_in_shorts(query_panel *p, int dropped, shorts *tops, const int vectors) {
    /* A count in each lane takes one instruction, and a single count two. */
    const vint down = (vint)opaque((vf)_mm512_set1_epi32(dropped)), up = 16 - down;
    shorts *scores = (shorts *)p->scores;
    for (int64_t key = 0; key < p->keys; key += PANEL_TILE_ROWS) {
        panel_sums sums;
        multiply_keys(p, key, sums, vectors);
        HG_UNROLL for (int pair = 0; pair < PANEL_TILE_ROWS / 2; pair++) {
            const int r = pair / 2 * WORD_ELEMENTS + pair % 2;
            HG_UNROLL for (int v = 0; v < vectors; v++, scores++) {
                *scores = _mm512_mask_blend_epi16(0xaaaaaaaa, (shorts)((vint)sums[r][v] >> down),
                                                  (shorts)((vbits)sums[r + 2][v] << (vbits)up));
                tops[v] = _mm512_max_epi16(tops[v], *scores);
            }
        }
    }
}

/* Takes scores to steps in two multiplications, as no one factor of 16 bits suits every scale. */
typedef struct {
    shorts top, farthest, whole, fraction;
} distance_rule;

/* Where one unit of a score is over a halving, the bytes' own error is larger still. */
static HG_INLINE distance_rule rule_for(shorts top, vf halvings_per_unit) {
    const vf fine = vf_min(halvings_per_unit, vf_splat(1)) * (float)(1 << FINE_BITS);
    const vf whole = vf_max(vf_floor(fine), vf_splat(1));
    return (distance_rule){top, in_both_halves((float)INT16_MAX / whole), in_both_halves(whole),
                           in_both_halves(fine / whole * (float)(1 << (15 + STEP_BITS - FINE_BITS)) + 0.5f)};
}

static HG_INLINE shorts weigh_shorts(shorts scores, const distance_rule *rule) {
    /* 254 * 2^(EXTRA_BITS - i / 32) */
    static const _Alignas(64) int16_t weights[1 << STEP_BITS] = {
        32512, 31815, 31134, 30466, 29814, 29175, 28550, 27938, 27339, 26753, 26180, 25619, 25070, 24533, 24007, 23493,
        22989, 22497, 22015, 21543, 21081, 20630, 20188, 19755, 19332, 18918, 18512, 18115, 17727, 17347, 16976, 16612};
    const shorts distance = _mm512_min_epu16(_mm512_sub_epi16(rule->top, scores), rule->farthest);
    const shorts steps = _mm512_mulhrs_epi16(_mm512_mullo_epi16(distance, rule->whole), rule->fraction);
    return _mm512_srlv_epi16(_mm512_permutexvar_epi16(steps, _mm512_load_si512(weights)),
                             _mm512_srli_epi16(steps, STEP_BITS));
}

/* Of the word's keys, `count` are real. */
static HG_INLINE void weigh_short_word(vf *scores, int64_t word, const int count, const distance_rule *rules,
                                       vf *totals, const int vectors) {
    HG_UNROLL for (int v = 0; v < vectors; v++) {
        vbits bytes[2];
        HG_UNROLL for (int i = 0; i < 2; i++) {
            const uint32_t real = i + 2 < count ? UINT32_MAX : i < count ? UINT16_MAX : 0;
            const vbits weights = (vbits)weigh_shorts((shorts)scores[(2 * word + i) * vectors + v], &rules[v]) & real;
            totals[v] = multiply_add_words((vf)weights, (vf)_mm512_set1_epi16(1), totals[v]);
            bytes[i] = (vbits)_mm512_mulhrs_epi16((shorts)weights, _mm512_set1_epi16(1 << (15 - EXTRA_BITS)));
        }
        scores[word * vectors + v] = (vf)(bytes[0] | bytes[1] << 8);
    }
}

/* A scale that is NaN reaches the outputs through the largest score. */
static HG_INLINE void weigh_block_in_shorts(query_panel *p, vf *tops, vf *totals, const int vectors) {
    const int dropped = dropped_bits(p->task->depth), rest = (int)(p->keys % WORD_ELEMENTS);
    const int64_t words = p->keys / WORD_ELEMENTS;
    shorts largest[PANEL_VECTORS];
    distance_rule rules[PANEL_VECTORS];
    HG_UNROLL for (int v = 0; v < vectors; v++) largest[v] = _mm512_set1_epi16(INT16_MIN);
    score_in_shorts(p, dropped, largest, vectors);
    HG_UNROLL for (int v = 0; v < vectors; v++) {
        const shorts top = _mm512_max_epi16(largest[v], _mm512_rol_epi32(largest[v], 16));
        const vf unit = vf_load(p->task->buffers.scales + p->first_query + v * VF_LANES) * (float)(1 << dropped);
        rules[v] = rule_for(top, unit);
        tops[v] = vf_from_int((vint)top >> 16) * unit;
        totals[v] = vf_zero();
    }
    for (int64_t word = 0; word < words; word++) {
        fetch_rows(&p->fetcher);
        weigh_short_word(p->scores, word, WORD_ELEMENTS, rules, totals, vectors);
    }
    if (rest) weigh_short_word(p->scores, words, rest, rules, totals, vectors);
    HG_UNROLL for (int v = 0; v < vectors; v++) totals[v] = sum_as_float(totals[v]) / (float)(1 << EXTRA_BITS);
}
