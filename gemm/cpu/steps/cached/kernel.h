/* Runs a task of self-attention with a cache: see task.h. Define first what products.h asks for. */
#pragma once

#include <float.h>

#include "gemm/cpu/steps/cached/block.h"

/* A task's queries are [row][head of the group]. */
typedef struct {
    const hg_cached_task *task, *next;
    int64_t group, count;
    float *queries, *wholes;
} task_state;

/* The pages of a task's blocks that it sees. */
typedef struct {
    int64_t first, end;
} page_range;

static HG_INLINE page_range pages_of(const hg_step *step, const hg_cached_task *task) {
    int64_t first = hg_first_seen(step, task->row), end = hg_end_seen(step, task->row + task->rows - 1);
    return (page_range){hg_max(first / HG_PAGE_TOKENS, (int64_t)task->first_block * BLOCK_PAGES),
                        hg_min(hg_divide_up(end, HG_PAGE_TOKENS), (int64_t)task->end_block * BLOCK_PAGES)};
}

/* The nearest page that the task sees stands in for any other. */
static HG_INLINE const float *nearest_share(const page_layout *l, const hg_cached_task *task, page_range pages,
                                            int64_t page) {
    return share_of(l, task->row, task->key_head, hg_min(hg_max(page, pages.first), pages.end - 1) * HG_PAGE_TOKENS);
}

/* Reading a page fetches the one that is a block later, which may be the next task's. */
static void begin_block(const task_state *s, int64_t block, block_tile *tile) {
    const page_layout *l = &tile->pages;
    const page_range own = pages_of(l->step, s->task), next = pages_of(l->step, s->next);
    int64_t later = hg_max(block * BLOCK_PAGES, own.first) + hg_min(BLOCK_PAGES, own.end - own.first);
    for (int64_t i = 0; i < BLOCK_PAGES; i++, later++) {
        tile->shares[i] = nearest_share(l, s->task, own, block * BLOCK_PAGES + i);
        tile->coming[i] = later < own.end ? nearest_share(l, s->task, own, later)
                                          : nearest_share(l, s->next, next, next.first + later - own.end);
    }
    tile->cursor = cursor_at(tile, 0);
    for (int64_t i = 0; i < BLOCK_PAGES && l->is_fixed; i++) {
        const float *scales = tile->shares[i] + l->scales;
        memcpy(tile->key_scales + i * HG_PAGE_TOKENS, scales, HG_PAGE_TOKENS * sizeof *scales);
        memcpy(tile->value_scales + i * HG_PAGE_TOKENS, scales + HG_PAGE_TOKENS, HG_PAGE_TOKENS * sizeof *scales);
        prefetch_words(tile->coming[i] + l->scales, SCALE_WORDS);
    }
}

/* Fills in the next tile from the queries that see some of the block, and says where they start. */
static int64_t gather_tile(const task_state *s, int64_t start, int64_t block, block_tile *tile) {
    const hg_step *step = tile->pages.step;
    const int64_t most = s->task->rows > 1 ? HG_QUERY_TILE : DECODE_TILE, origin = block * HG_CACHE_BLOCK;
    int64_t row = s->task->row + start / s->group, member = start % s->group;
    for (tile->rows = 0; tile->rows < most && start + tile->rows < s->count;) {
        int64_t first = hg_max(hg_first_seen(step, row) - origin, 0);
        int64_t end = hg_min(hg_end_seen(step, row) - origin, HG_CACHE_BLOCK);
        if (first >= HG_CACHE_BLOCK) break;
        tile->firsts[tile->rows] = first;
        tile->ends[tile->rows] = end;
        ++*(end > 0 ? &tile->rows : &start);
        if (++member < s->group) continue;
        member = 0;
        row++;
    }
    return start;
}

/* Heads are short and far apart, which the processor does not foresee. */
static HG_INLINE void prefetch_heads(const hg_operand *x, const hg_cached_task *task, uint32_t group, int64_t first,
                                     const block_tile *tile) {
    for (uint32_t i = first; i < hg_min(first + tile->rows, task->rows * (int64_t)group); i++)
        prefetch_words(head_of(x, task->row + i / group, task->key_head * group + i % group), tile->pages.depth);
}

static void attend_block(const task_state *s, int64_t block, block_tile *tile) {
    const hg_cached_task *task = s->task;
    const hg_step *step = tile->pages.step;
    const int64_t floats = tile->part_floats;
    begin_block(s, block, tile);
    for (int64_t start = 0; start < s->count; start += tile->rows) {
        start = gather_tile(s, start, block, tile);
        if (tile->rows == 0) return;
        tile->queries = s->queries + start * floats;
        tile->parts = task->parts ? task->parts + ((block - task->leader->first_block) * s->count + start) * floats
                                  : s->wholes + s->count * floats;
        if (block == task->first_block) prefetch_heads(&step->in[HG_SELF_Q], s->next, s->group, start, tile);
        make_parts(tile);
        if (block == task->first_block) prefetch_heads(&step->out, task, s->group, start, tile);
        if (!task->parts) merge_parts(tile, s->wholes + start * floats, tile->parts, tile->rows);
    }
}

/* Scores are in powers of two. */
static void begin_task(const task_state *s, const block_tile *tile) {
    const hg_cached_task *task = s->task;
    const hg_step *step = tile->pages.step;
    const int64_t floats = tile->part_floats;
    memset(s->wholes, 0, s->count * floats * sizeof(float));
    for (int64_t row = task->row, i = 0; row < task->row + task->rows; row++)
        for (int64_t head = task->key_head * s->group; head < (task->key_head + 1) * s->group; head++, i++)
            turn_head(step, row, head_of(&step->in[HG_SELF_Q], row, head), s->queries + i * floats,
                      step->self.scale * (float)M_LOG2E);
    for (int64_t i = 0; i < s->count; i++) {
        float *query = s->queries + i * floats;
        if (tile->pages.is_fixed) tail_of(query, 0, floats)->scale = fix_head(query, query, tile->pages.depth);
        tail_of(s->wholes, i, floats)->largest = -FLT_MAX;
    }
}

static void finish_task(const task_state *s, const block_tile *tile) {
    const hg_cached_task *task = s->task;
    const hg_step *step = tile->pages.step;
    const int64_t floats = tile->part_floats, last_block = (hg_end_seen(step, task->row) - 1) / HG_CACHE_BLOCK;
    for (int64_t i = 0; task->parts && task->leader->first_block + i <= last_block; i++)
        merge_parts(tile, s->wholes, task->parts + i * s->count * floats, s->count);
    for (int64_t row = task->row, i = 0; row < task->row + task->rows; row++)
        for (int64_t head = task->key_head * s->group; head < (task->key_head + 1) * s->group; head++, i++)
            scale_channels(s->wholes + i * floats, head_of(&step->out, row, head), tile->pages.depth,
                           1 / tail_of(s->wholes, i, floats)->total);
}

/* No earlier task has fetched them. On Zen 3, loads in order do it faster than prefetches. */
static void touch_first_pages(const page_layout *l, const hg_cached_task *task) {
    const page_range pages = pages_of(l->step, task);
    for (int64_t page = pages.first; page < hg_min(pages.end, pages.first + BLOCK_PAGES); page++) {
        const volatile float *share = nearest_share(l, task, pages, page);
        for (int64_t i = 0; i < l->share; i += HG_WIDEST_VECTOR) (void)share[i];
    }
}

static void attend_cached(const hg_step *step, const hg_cached_task *task, const hg_cached_task *next, float *buffer) {
    block_tile tile;
    tile.pages = lay_out_pages(step);
    tile.part_floats = hg_part_floats(step->self.depth);
    const int64_t group = step->self.heads / step->self.key_heads, count = task->rows * group;
    const task_state s = {task, next, group, count, buffer, buffer + count * tile.part_floats};
    if (task->starts_share) touch_first_pages(&tile.pages, task);
    if (task->stores) store_token(step, task->row, task->key_head, buffer);
    begin_task(&s, &tile);
    for (int64_t block = task->first_block; block < task->end_block; block++) attend_block(&s, block, &tile);
    if (!task->parts || atomic_fetch_sub(&task->leader->pending, 1) == 1) finish_task(&s, &tile);
}
