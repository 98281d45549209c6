/* The CPU's pages, and putting tokens in them. Include a vec header first.
 *
 * A page has a share for each key head: values as [token][depth], keys as [depth][token], then the keys' scales and the
 * values'. A 16-bit cache is in fixed point, with two tokens' values or two channels of a key to a word. Each head is
 * scaled to a length just under 2^15. Its error is then about that of f16 or less, and no sum of products can overflow.
 */
#pragma once

#include <math.h>

#include "gemm/cpu/gemm/words.h"
#include "gemm/cpu/steps/cached/task.h"

enum { FIXED_LENGTH = 32700, SCALE_WORDS = 2 * HG_PAGE_TOKENS };

/* Sizes are in words, and `keys` and `scales` are offsets into a share. */
typedef struct {
    const hg_step *step;
    bool is_fixed;
    int64_t depth, depth_words, keys, scales, share, stride;
} page_layout;

static HG_INLINE page_layout lay_out_pages(const hg_step *step) {
    const hg_operand *cache = &step->in[HG_SELF_CACHE];
    const bool is_fixed = cache->type == HG_F16;
    const int64_t depth = step->self.depth, depth_words = (depth + is_fixed) >> is_fixed;
    const int64_t keys = HG_PAGE_TOKENS * depth >> is_fixed;
    return (page_layout){step,
                         is_fixed,
                         depth,
                         depth_words,
                         keys,
                         keys + HG_PAGE_TOKENS * depth_words,
                         hg_page_elements(1, depth) >> is_fixed,
                         cache->strides[0] >> is_fixed};
}

/* A key head's share of the page that has a position of the row's sequence. */
static HG_INLINE float *share_of(const page_layout *l, int64_t row, int64_t key_head, uint64_t position) {
    const int32_t *pages = (const int32_t *)l->step->in[HG_SELF_PAGES].data + hg_places_of(l->step)[row].table;
    return (float *)l->step->in[HG_SELF_CACHE].data + pages[position / HG_PAGE_TOKENS] * l->stride +
           key_head * l->share;
}

static HG_INLINE float *head_of(const hg_operand *x, int64_t row, int64_t head) {
    return (float *)x->data + row * x->strides[0] + head * x->strides[1];
}

static HG_INLINE void scale_channels(const float *from, float *to, int64_t count, float factor) {
    for (int64_t i = 0; i < count; i += VF_LANES)
        vf_store_upto(to + i, vf_load_upto(from + i, count - i) * factor, count - i);
}

static void turn_head(const hg_step *step, int64_t row, const float *from, float *to, float factor) {
    int64_t pairs = step->self.pairs;
    scale_channels(from + 2 * pairs, to + 2 * pairs, step->self.depth - 2 * pairs, factor);
    if (pairs == 0) return;
    const float *cosines = (const float *)step->in[HG_SELF_TURNS].data + 2 * row * pairs, *sines = cosines + pairs;
    for (int64_t i = 0; i < pairs && step->self.is_interleaved; i++) {
        to[2 * i] = (from[2 * i] * cosines[i] - from[2 * i + 1] * sines[i]) * factor;
        to[2 * i + 1] = (from[2 * i + 1] * cosines[i] + from[2 * i] * sines[i]) * factor;
    }
    for (int64_t i = 0, left = pairs; left > 0 && !step->self.is_interleaved; i += VF_LANES, left -= VF_LANES) {
        vf x = vf_load_upto(from + i, left), y = vf_load_upto(from + pairs + i, left);
        vf cosine = vf_load_upto(cosines + i, left), sine = vf_load_upto(sines + i, left);
        vf_store_upto(to + i, (x * cosine - y * sine) * factor, left);
        vf_store_upto(to + pairs + i, (y * cosine + x * sine) * factor, left);
    }
}

/* Rounds each lane of x * factor to 16 bits. */
static HG_INLINE void store_fixed(void *to, vf x, float factor) {
    store_narrowed(to, (vbits)vf_fma(x, vf_splat(factor), vf_splat(HG_ROUNDER)), sizeof(int16_t), VF_LANES);
}

static HG_INLINE vf load_whole(const float *from) { return vf_from_int((vint)vf_load(from)); }

static HG_INLINE vf load_saturated(const float *from, int64_t left) {
    return vf_min(vf_splat(HG_LARGEST_F16), vf_max(vf_splat(-HG_LARGEST_F16), vf_load_upto(from, left)));
}

/* Writes whole vectors of 16-bit integers, and gives their scale. That is NaN if any channel is. `to` may be `from`. */
static float fix_head(const float *from, void *to, int64_t depth) {
    vf squares = vf_zero();
    for (int64_t i = 0; i < depth; i += VF_LANES) {
        vf x = load_saturated(from + i, depth - i);
        squares = vf_fma(x, x, squares);
    }
    /* The addition covers squares that were too small for a float. */
    const float length = sqrtf(vf_sum(squares)) + 1e-12f, factor = FIXED_LENGTH / length;
    for (int64_t i = 0; i < depth; i += VF_LANES)
        store_fixed((uint16_t *)to + i, load_saturated(from + i, depth - i), factor);
    return length * (1.0f / FIXED_LENGTH);
}

/* It must be inlined: GCC drops calls of a function that only prefetches. */
static HG_INLINE void prefetch_words(const float *first, int64_t count) {
    for (int64_t i = 0; i < count; i += HG_WIDEST_VECTOR) __builtin_prefetch(first + i, 0, 2);
}

/* In a chunk, each token asks for the row that comes a page later, and for a part of that page. */
static HG_INLINE void prefetch_later_token(const page_layout *l, int64_t row, int64_t key_head) {
    if (row >= l->step->self.rows || hg_places_of(l->step)[row].position < 0) return;
    const int64_t position = hg_places_of(l->step)[row].position, part = l->share / HG_PAGE_TOKENS;
    prefetch_words(head_of(&l->step->in[HG_SELF_K], row, key_head), l->depth);
    prefetch_words(head_of(&l->step->in[HG_SELF_V], row, key_head), l->depth);
    prefetch_words(share_of(l, row, key_head, position) + position % HG_PAGE_TOKENS * part, part);
}

static void store_token(const hg_step *step, int64_t row, int64_t key_head, float *buffer) {
    const page_layout l = lay_out_pages(step);
    const int64_t position = hg_places_of(step)[row].position, slot = position % HG_PAGE_TOKENS;
    const float *value = head_of(&step->in[HG_SELF_V], row, key_head);
    float *share = share_of(&l, row, key_head, position);
    prefetch_later_token(&l, row + HG_PAGE_TOKENS, key_head);
    turn_head(step, row, head_of(&step->in[HG_SELF_K], row, key_head), buffer, 1);
    if (l.is_fixed) share[l.scales + slot] = fix_head(buffer, buffer, l.depth);
    for (int64_t i = 0; i < l.depth_words; i++)
        memcpy(share + l.keys + i * HG_PAGE_TOKENS + slot, buffer + i, sizeof *buffer);
    if (!l.is_fixed) {
        memcpy(share + slot * l.depth, value, l.depth * sizeof *value);
        return;
    }
    share[l.scales + HG_PAGE_TOKENS + slot] = fix_head(value, buffer, l.depth);
    char *halves = (char *)(share + slot / 2 * l.depth) + slot % 2 * sizeof(int16_t);
    for (int64_t i = 0; i < l.depth; i++)
        memcpy(halves + i * sizeof *share, (char *)buffer + i * sizeof(int16_t), sizeof(int16_t));
}
