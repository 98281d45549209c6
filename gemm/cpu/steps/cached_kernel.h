/* Self-attention with a cache: see cached_attention.h. A query's sums take in only the keys that it sees, not even
 * others with no weight, so what those hold cannot reach it. Include a vec header first. */
#pragma once

#include <float.h>
#include <string.h>

#include "gemm/cpu/steps/cached_products.h"
#include "gemm/cpu/vec/math.h"

enum { CACHE_LINE = 64, BLOCK_PAGES = HG_CACHE_BLOCK / HG_PAGE_TOKENS, SCORE_STRIDE = HG_CACHE_BLOCK + WIDE_VECTORS * VF_LANES };

static HG_INLINE float *head_of(const hg_operand *x, int64_t row, int64_t head) {
    return (float *)x->data + row * x->strides[0] + head * x->strides[1];
}

static HG_INLINE bool has_halves(const hg_step *step) { return step->in[HG_SELF_CACHE].type == HG_F16; }
static HG_INLINE int64_t element_bytes(const hg_step *step) { return has_halves(step) ? 2 : 4; }
static HG_INLINE int64_t values_bytes(const hg_step *step) {
    return HG_PAGE_TOKENS * step->self.depth * element_bytes(step);
}

/* A key head's share of the page that has a position of the row's sequence. */
static HG_INLINE char *page_of(const hg_step *step, int64_t row, int64_t key_head, int64_t position) {
    const hg_operand *cache = &step->in[HG_SELF_CACHE];
    const int32_t *pages = (const int32_t *)step->in[HG_SELF_PAGES].data + hg_places_of(step)[row].table;
    return (char *)cache->data + pages[position / HG_PAGE_TOKENS] * cache->strides[0] * element_bytes(step) +
           key_head * 2 * values_bytes(step);
}

static void turn_head(const hg_step *step, int64_t row, const float *from, float *to, float factor) {
    int64_t pairs = step->self.pairs, depth = step->self.depth;
    for (int64_t i = 2 * pairs; i < depth; i += VF_LANES)
        vf_store_upto(to + i, vf_load_upto(from + i, depth - i) * factor, depth - i);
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

static HG_INLINE void store_elements(void *to, const int64_t stride, const float *from, int64_t count, bool is_half) {
    for (int64_t i = 0; i < count && !is_half; i++) ((float *)to)[i * stride] = from[i];
    for (int64_t at = 0; at < count && is_half; at += VF_LANES) {
        uint16_t halves[VF_LANES], *first = (uint16_t *)to + at * stride;
        vf x = vf_min(vf_splat(HG_LARGEST_F16), vf_max(vf_splat(-HG_LARGEST_F16), vf_load_upto(from + at, count - at)));
        bool is_whole = stride == 1 && at + VF_LANES <= count;
        vf_store_f16(is_whole ? first : halves, x);
        for (int64_t i = 0; i < hg_min(VF_LANES, count - at) && !is_whole; i++) first[i * stride] = halves[i];
    }
}

/* It must be inlined: GCC drops calls of a function that only prefetches. */
static HG_INLINE void prefetch_bytes(const void *first, int64_t bytes) {
    for (int64_t i = 0; i < bytes; i += CACHE_LINE) __builtin_prefetch((const char *)first + i, 0, 2);
}

/* In a chunk, each token asks for the row and for its share of the page that come a page later. */
static HG_INLINE void prefetch_later_token(const hg_step *step, int64_t row, int64_t key_head) {
    if (row >= step->self.rows || hg_places_of(step)[row].position < 0) return;
    int64_t position = hg_places_of(step)[row].position, share = 2 * step->self.depth * element_bytes(step);
    prefetch_bytes(head_of(&step->in[HG_SELF_K], row, key_head), step->self.depth * (int64_t)sizeof(float));
    prefetch_bytes(head_of(&step->in[HG_SELF_V], row, key_head), step->self.depth * (int64_t)sizeof(float));
    prefetch_bytes(page_of(step, row, key_head, position) + position % HG_PAGE_TOKENS * share, share);
}

static void store_token(const hg_step *step, int64_t row, int64_t key_head, float *buffer) {
    int64_t position = hg_places_of(step)[row].position, depth = step->self.depth;
    int64_t slot_bytes = position % HG_PAGE_TOKENS * element_bytes(step);
    char *page = page_of(step, row, key_head, position);
    prefetch_later_token(step, row + HG_PAGE_TOKENS, key_head);
    store_elements(page + slot_bytes * depth, 1, head_of(&step->in[HG_SELF_V], row, key_head), depth, has_halves(step));
    turn_head(step, row, head_of(&step->in[HG_SELF_K], row, key_head), buffer, 1);
    store_elements(page + values_bytes(step) + slot_bytes, HG_PAGE_TOKENS, buffer, depth, has_halves(step));
}

/* Gives `within` bytes into each page of a block. The nearest page that the task sees stands in for any other. */
static void list_pages(const hg_step *step, const hg_cached_task *task, int64_t block, int64_t within,
                       const char *pages[BLOCK_PAGES]) {
    int64_t position = hg_places_of(step)[task->row].position;
    int64_t first = hg_first_seen(&step->self, position), last = position + task->rows - 1;
    for (int64_t i = 0, at = block * HG_CACHE_BLOCK; i < BLOCK_PAGES; i++, at += HG_PAGE_TOKENS)
        pages[i] = page_of(step, task->row, task->key_head, hg_min(hg_max(at, first), last)) + within;
}

/* Some queries against one block. Query r sees the block's keys from firsts[r] to ends[r], which both rise with r. */
typedef struct {
    const hg_step *step;
    const char *values[BLOCK_PAGES], *next_keys[BLOCK_PAGES];
    int64_t rows, firsts[HG_QUERY_TILE], ends[HG_QUERY_TILE], part_floats;
    const float *queries;
    float *parts;
    _Alignas(64) float scores[HG_QUERY_TILE][SCORE_STRIDE];
} block_tile;

static void score_block(block_tile *tile) {
    const hg_step *step = tile->step;
    const char *keys = tile->values[0] + values_bytes(step);
    int64_t bytes = element_bytes(step), end = tile->ends[tile->rows - 1];
    page_product p = {.a = tile->queries,
                      .a_stride = tile->part_floats,
                      .c_stride = SCORE_STRIDE,
                      .end = step->self.depth,
                      .run_length = step->self.depth,
                      .b_stride = HG_PAGE_TOKENS * bytes,
                      .runs = &keys,
                      .coming = tile->values};
    for (int64_t key = tile->firsts[0] / VF_LANES * VF_LANES; key < end;) {
        int vectors = tile_vectors(tile->rows, end - key);
        p.c = &tile->scores[0][key];
        for (int v = 0; v < vectors; v++, key += VF_LANES) {
            uint64_t at = hg_min(key, HG_CACHE_BLOCK - VF_LANES);
            p.offsets[v] = tile->values[at / HG_PAGE_TOKENS] - tile->values[0] + (int64_t)(at % HG_PAGE_TOKENS) * bytes;
        }
        multiply_pages(&p, tile->rows, vectors, has_halves(step));
    }
}

/* 2^lowered, but never so small that its products would be subnormal. That floor changes no total. */
static HG_INLINE vf power_of(vf lowered) { return vf_exp2_normal(vf_max(vf_splat(-90), lowered)); }

static HG_INLINE float *largest_in(float *part, int64_t part_floats) { return part + part_floats - 2; }
static HG_INLINE float *total_in(float *part, int64_t part_floats) { return part + part_floats - 1; }

static void weigh_block(block_tile *tile) {
    const vf hidden = vf_splat(-INFINITY);
    for (int64_t r = 0; r < tile->rows; r++) {
        float *scores = tile->scores[r];
        int64_t first = tile->firsts[r] & -VF_LANES, last = (tile->ends[r] - 1) & -VF_LANES;
        if (first < tile->firsts[r])
            vf_store(scores + first, vf_select(vmask_first(tile->firsts[r] - first), hidden, vf_load(scores + first)));
        vf top = vf_select(vmask_first(tile->ends[r] - last), vf_load(scores + last), hidden);
        vf_store(scores + last, top);
        for (int64_t at = first; at < last; at += VF_LANES) top = vf_max(vf_load(scores + at), top);
        *largest_in(tile->parts + r * tile->part_floats, tile->part_floats) = vf_largest(top);
    }
    for (int64_t r = 0; r < tile->rows; r++) {
        float *scores = tile->scores[r], *part = tile->parts + r * tile->part_floats;
        vf largest = vf_splat(*largest_in(part, tile->part_floats)), total = vf_zero();
        for (int64_t at = tile->firsts[r] & -VF_LANES, end = tile->ends[r]; at < end; at += VF_LANES) {
            vf weight = power_of(vf_load(scores + at) - largest);
            vf_store(scores + at, weight);
            total += weight;
        }
        *total_in(part, tile->part_floats) = vf_sum(total);
    }
}

/* A value's last vector may reach into what follows it in the page. Those lanes end in the part's spare room. */
static void add_span(block_tile *tile, int64_t row, int64_t rows, int64_t first, int64_t end) {
    const hg_step *step = tile->step;
    int64_t depth = step->self.depth, bytes = element_bytes(step);
    page_product p = {.a = tile->scores[row],
                      .a_stride = SCORE_STRIDE,
                      .c_stride = tile->part_floats,
                      .first = first,
                      .end = end,
                      .run_length = HG_PAGE_TOKENS,
                      .b_stride = depth * bytes,
                      .runs = tile->values,
                      .coming = tile->next_keys,
                      .accumulates = first > tile->firsts[row]};
    for (int64_t column = 0; column < depth;) {
        int vectors = tile_vectors(rows, depth - column);
        p.c = tile->parts + row * tile->part_floats + column;
        for (int v = 0; v < vectors; v++, column += VF_LANES) p.offsets[v] = column < depth ? column * bytes : 0;
        multiply_pages(&p, rows, vectors, has_halves(step));
    }
}

/* Cuts the keys into spans that the same queries see: one for all, and short ones at a diagonal or a window's edge. */
static void add_block_values(block_tile *tile) {
    int64_t begun = 0, ended = 0;
    for (int64_t key = tile->firsts[0], end; ended < tile->rows; key = end) {
        while (begun < tile->rows && tile->firsts[begun] <= key) begun++;
        end = begun < tile->rows ? hg_min(tile->firsts[begun], tile->ends[ended]) : tile->ends[ended];
        int64_t fresh = ended;
        while (fresh < begun && tile->firsts[fresh] < key) fresh++;
        if (fresh > ended) add_span(tile, ended, fresh - ended, key, end);
        if (begun > fresh) add_span(tile, fresh, begun - fresh, key, end);
        while (ended < begun && tile->ends[ended] == end) ended++;
    }
}

static HG_INLINE void merge_part(float *whole, float *part, int64_t depth, int64_t part_floats) {
    float *largest = largest_in(whole, part_floats), *total = total_in(whole, part_floats);
    float own = *largest_in(part, part_floats), both = own > *largest ? own : *largest;
    vf powers = power_of(vf_select(vmask_first(1), vf_splat(*largest), vf_splat(own)) - both);
    float decay = powers[0], weight = powers[1];
    for (int64_t i = 0; i < depth; i += VF_LANES)
        vf_store(whole + i, vf_fma(vf_load(part + i), vf_splat(weight), vf_load(whole + i) * decay));
    *total = *total * decay + *total_in(part, part_floats) * weight;
    *largest = both;
}

/* A task's queries are [row][head of the group]. */
typedef struct {
    const hg_cached_task *task, *next;
    int64_t group, count;
    float *queries, *wholes;
} task_state;

/* Fills in the next tile from the queries that see some of the block, and says where they start. */
static int64_t gather_tile(const task_state *s, int64_t start, int64_t block, block_tile *tile) {
    int64_t left = s->count - start, most = left > HG_QUERY_TILE + 2 ? HG_QUERY_TILE : left > HG_QUERY_TILE ? 4 : left;
    int64_t position = hg_places_of(tile->step)[s->task->row].position + start / s->group, member = start % s->group;
    int64_t origin = block * HG_CACHE_BLOCK;
    for (tile->rows = 0; tile->rows < most && start + tile->rows < s->count;) {
        int64_t first = hg_max(hg_first_seen(&tile->step->self, position) - origin, 0);
        int64_t end = hg_min(position + 1 - origin, HG_CACHE_BLOCK);
        if (first >= HG_CACHE_BLOCK) break;
        tile->firsts[tile->rows] = first;
        tile->ends[tile->rows] = end;
        ++*(end > 0 ? &tile->rows : &start);
        if (++member < s->group) continue;
        member = 0;
        position++;
    }
    return start;
}

/* Heads are short and far apart, which the processor does not foresee. */
static HG_INLINE void prefetch_heads(const hg_operand *x, const hg_cached_task *task, int64_t group, int64_t first,
                                     int64_t end, int64_t depth) {
    for (uint32_t i = first; i < hg_min(end, task->rows * group); i++)
        prefetch_bytes(head_of(x, task->row + i / (uint32_t)group, task->key_head * group + i % (uint32_t)group),
                       depth * (int64_t)sizeof(float));
}

static void attend_block(const task_state *s, int64_t block, block_tile *tile) {
    const hg_cached_task *task = s->task;
    int64_t floats = tile->part_floats;
    for (int64_t start = 0; start < s->count; start += tile->rows) {
        start = gather_tile(s, start, block, tile);
        if (tile->rows == 0) return;
        tile->queries = s->queries + start * floats;
        tile->parts = task->parts ? task->parts + ((block - task->leader->first_block) * s->count + start) * floats
                                  : s->wholes + s->count * floats;
        const hg_step *step = tile->step;
        bool is_first = block == task->first_block;
        if (is_first) prefetch_heads(&step->in[HG_SELF_Q], s->next, s->group, start, start + tile->rows, step->self.depth);
        score_block(tile);
        weigh_block(tile);
        if (is_first) prefetch_heads(&step->out, task, s->group, start, start + tile->rows, step->self.depth);
        add_block_values(tile);
        for (int64_t r = 0; r < tile->rows && !task->parts; r++)
            merge_part(s->wholes + (start + r) * floats, tile->parts + r * floats, tile->step->self.depth, floats);
    }
}

static void begin_task(const hg_step *step, const task_state *s, int64_t part_floats) {
    const hg_cached_task *task = s->task;
    memset(s->wholes, 0, s->count * part_floats * sizeof(float));
    for (int64_t row = task->row, at = 0; row < task->row + task->rows; row++) {
        for (int64_t head = task->key_head * s->group; head < (task->key_head + 1) * s->group; head++) {
            turn_head(step, row, head_of(&step->in[HG_SELF_Q], row, head), s->queries + at,
                      step->self.scale * (float)M_LOG2E);
            *largest_in(s->wholes + at, part_floats) = -FLT_MAX;
            at += part_floats;
        }
    }
}

static void finish_task(const hg_step *step, const task_state *s, int64_t part_floats) {
    const hg_cached_task *task = s->task;
    int64_t depth = step->self.depth, last_block = hg_places_of(step)[task->row].position / HG_CACHE_BLOCK;
    float *part = task->parts, *whole = s->wholes;
    for (int64_t block = part ? task->leader->first_block : INT32_MAX; block <= last_block; block++)
        for (int64_t i = 0; i < s->count; i++, part += part_floats)
            merge_part(s->wholes + i * part_floats, part, depth, part_floats);
    for (int64_t row = task->row; row < task->row + task->rows; row++) {
        for (int64_t head = task->key_head * s->group; head < (task->key_head + 1) * s->group; head++) {
            float *out = head_of(&step->out, row, head), share = 1 / *total_in(whole, part_floats);
            for (int64_t i = 0; i < depth; i += VF_LANES) vf_store_upto(out + i, vf_load(whole + i) * share, depth - i);
            whole += part_floats;
        }
    }
}

static void attend_cached(const hg_step *step, const hg_cached_task *task, const hg_cached_task *next, float *buffer) {
    block_tile tile;
    tile.step = step;
    tile.part_floats = hg_part_floats(step->self.depth);
    int64_t group = step->self.heads / step->self.key_heads, count = task->rows * group;
    const task_state s = {task, next, group, count, buffer, buffer + count * tile.part_floats};
    if (task->stores) store_token(step, task->row, task->key_head, buffer);
    begin_task(step, &s, tile.part_floats);
    for (int64_t block = task->first_block; block < task->end_block; block++) {
        bool is_last = block + 1 == task->end_block;
        list_pages(step, task, block, 0, tile.values);
        list_pages(step, is_last ? next : task, is_last ? next->first_block : block + 1, values_bytes(step),
                   tile.next_keys);
        attend_block(&s, block, &tile);
    }
    if (!task->parts || atomic_fetch_sub(&task->leader->pending, 1) == 1) finish_task(step, &s, tile.part_floats);
}
