/* Cases of self-attention. A case with a cache is a history of runs, whose rows lie one after another. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "tests/gemm/conformance/trial.h"

enum { MOST_SEQUENCES = 9, MOST_FILLERS = 8, MOST_READERS = 24 };

typedef struct {
    int64_t count, lengths[MOST_SEQUENCES], table_width;
    int64_t shared; /* tokens at the start of the second sequence that are in the first one's pages */
} sequences;

static void draw_heads(trial *t, hg_self_attention_step *a) {
    static const int64_t usual[] = {16, 32, 64, 64, 80, 128};
    a->key_heads = draw_between(t, 1, t->is_full ? 3 : 2);
    a->heads = a->key_heads * draw_size(t, 4, 9);
    a->depth = draw_one_in(t, 2) ? usual[draw_between(t, 0, t->is_full ? 5 : 2)] : draw_size(t, 24, 136);
    /* Few enough to leave time for long sequences; very many to a key head; the usual depths, and a rare one. */
    static const int64_t rare[][2] = {{3, 8}, {71, 8}, {2, 64}, {1, 128}, {2, 256}};
    if (t->number < (int)HG_COUNT(rare) || t->number % 3 == 0) {
        const int64_t *sizes =
            t->number < (int)HG_COUNT(rare) ? rare[t->number] : (int64_t[]){draw_between(t, 1, 2), 8};
        *a = (hg_self_attention_step){.heads = sizes[0], .key_heads = 1, .depth = sizes[1]};
    }
    a->scale = 1 / sqrtf((float)a->depth);
}

static sequences draw_sequences(trial *t) {
    const hg_self_attention_step *a = &t->step.self;
    int64_t longest = (int64_t)sqrt((t->is_full ? 0x1p22 : 0x1p20) / (double)(a->heads * a->depth));
    sequences s = {.count = draw_between(t, 1, draw_one_in(t, 4) ? MOST_SEQUENCES : 3)};
    for (int64_t i = 0; i < s.count; i++) s.lengths[i] = draw_size(t, longest / 2, longest / 2);
    s.lengths[0] = draw_between(t, longest * 2 / 3, longest);
    s.table_width = hg_divide_up(longest, HG_PAGE_TOKENS);
    return s;
}

static hg_token_place *blank_places(trial *t, const sequences *s) {
    int64_t rows = MOST_FILLERS;
    for (int64_t i = 0; i < s->count; i++) rows += s->lengths[i] + MOST_READERS;
    t->run_ends = trial_array(t, rows, sizeof *t->run_ends);
    return trial_array(t, rows, sizeof(hg_token_place));
}

static void maybe_add_filler(trial *t, hg_token_place *places, int *fillers) {
    if (*fillers == MOST_FILLERS || !draw_one_in(t, 5)) return;
    places[t->step.self.rows++] = (hg_token_place){.position = -1};
    ++*fillers;
}

/* In each run a sequence rests, decodes one token, or takes a chunk. */
static hg_token_place *draw_history(trial *t, sequences *s) {
    hg_token_place *places = blank_places(t, s);
    int64_t done[MOST_SEQUENCES] = {0}, *rows = &t->step.self.rows, left = s->count;
    if (s->count > 1 && draw_one_in(t, 2)) s->shared = done[1] = (s->lengths[1] - 1) / HG_PAGE_TOKENS * HG_PAGE_TOKENS;
    for (int fillers = 0; left > 0;) {
        int64_t first_row = *rows;
        bool may_share = done[0] >= s->shared, is_decoding = draw_one_in(t, 2);
        for (int64_t i = 0; i < s->count; i++) {
            if (done[i] == s->lengths[i] || (i == 1 && !may_share) || draw_one_in(t, 6)) continue;
            int64_t count = is_decoding || draw_one_in(t, 3) ? 1 : draw_size(t, s->lengths[i], s->lengths[i]);
            for (int64_t end = hg_min(done[i] + count, hg_max(done[i] + 1, s->lengths[i] - 2)); done[i] < end;)
                places[(*rows)++] = (hg_token_place){(int32_t)done[i]++, 0, (int32_t)(i * s->table_width)};
            left -= done[i] == s->lengths[i];
            maybe_add_filler(t, places, &fillers);
        }
        if (*rows > first_row) t->run_ends[t->run_count++] = *rows;
    }
    return places;
}

static hg_token_place *pack_whole(trial *t, const sequences *s) {
    hg_token_place *places = blank_places(t, s);
    for (int i = 0, fillers = 0; i < s->count; i++) {
        for (int32_t position = 0; position < s->lengths[i]; position++)
            places[t->step.self.rows++] = (hg_token_place){position, (int32_t)s->lengths[i], 0};
        maybe_add_filler(t, places, &fillers);
    }
    t->run_ends[t->run_count++] = t->step.self.rows;
    return places;
}

static void add_heads(trial *t, int which, hg_type type, int64_t heads, double size) {
    hg_shape shape = {3, {t->step.self.rows, heads, t->step.self.depth}};
    int64_t strides[3];
    draw_strides(t, &shape, strides);
    trial_add(t, which, type, shape, strides);
    if (which != TRIAL_OUT) trial_fill(t, which, 0, size);
}

static void add_rows(trial *t, const sequences *s, const hg_token_place *places, hg_type type, double value_size) {
    hg_self_attention_step *a = &t->step.self;
    a->max_positions = s->lengths[0] + (draw_one_in(t, 2) ? 0 : draw_between(t, 0, 5000));
    trial_add_dense(t, HG_SELF_PLACES, HG_I32, a->rows * (int64_t)(sizeof *places / sizeof(int32_t)));
    memcpy(t->step.in[HG_SELF_PLACES].data, places, a->rows * sizeof *places);
    add_heads(t, HG_SELF_Q, type, a->heads, 6);
    add_heads(t, HG_SELF_K, type, a->key_heads, 1);
    add_heads(t, HG_SELF_V, type, a->key_heads, value_size);
    add_heads(t, TRIAL_OUT, type, a->heads, 0);
    trial_describe(t, "%" PRId64 " sequences to %" PRId64 " heads %" PRId64 "/%" PRId64 " depth %" PRId64 " %s",
                   s->count, s->lengths[0], a->heads, a->key_heads, a->depth, hg_type_name(type));
}

static void add_turns(trial *t) {
    hg_self_attention_step *a = &t->step.self;
    a->pairs = draw_one_in(t, 2) ? a->depth / 2 : draw_one_in(t, 2) ? 0 : draw_between(t, 0, a->depth / 2);
    a->is_interleaved = draw_one_in(t, 3);
    if (a->pairs == 0) return;
    trial_add_dense(t, HG_SELF_TURNS, HG_F32, a->rows * 2 * a->pairs);
    trial_fill(t, HG_SELF_TURNS, 0, 1);
}

/* Deals the pages out in a new order, and fills the cache with NaN. */
static void deal_pages(trial *t, const sequences *s) {
    int32_t *table = t->step.in[HG_SELF_PAGES].data;
    for (int32_t i = 0; i < s->count * s->table_width; i++) {
        int64_t other = draw_between(t, 0, i);
        table[i] = table[other];
        table[other] = i;
    }
    memcpy(table + s->table_width, table, s->shared / HG_PAGE_TOKENS * sizeof *table);
    const trial_buffer *cache = &t->buffers[HG_SELF_CACHE];
    memset(cache->bytes, 0xff, cache->count * hg_type_bytes(t->step.in[HG_SELF_CACHE].type));
}

static void add_cache(trial *t, const sequences *s, hg_type type) {
    const hg_self_attention_step *a = &t->step.self;
    int64_t pages = s->count * s->table_width, elements = hg_page_elements(a->key_heads, a->depth);
    trial_add_dense(t, HG_SELF_PAGES, HG_I32, pages);
    trial_add(t, HG_SELF_CACHE, type, (hg_shape){2, {pages, elements}},
              (int64_t[]){elements + 32 * draw_between(t, 0, 3), 1});
    deal_pages(t, s);
    trial_describe(t, "cache %s pairs %" PRId64 "%s window %" PRId64 " shared %" PRId64 " runs %" PRId64,
                   hg_type_name(type), a->pairs, a->is_interleaved ? " interleaved" : "", a->window, s->shared,
                   t->run_count);
}

/* Cuts the runs further: at every row that may start one, or at some. */
static void cut_runs(trial *t, int64_t one_in) {
    const hg_token_place *places = t->step.in[HG_SELF_PLACES].data;
    const int64_t *old_end = t->run_ends;
    t->run_ends = trial_array(t, t->step.self.rows, sizeof *t->run_ends);
    t->run_count = 0;
    for (int64_t row = 1; row <= t->step.self.rows; row++) {
        bool is_old = row == *old_end;
        old_end += is_old;
        if (is_old || ((t->step.in[HG_SELF_CACHE].data || places[row].position <= 0) && draw_one_in(t, one_in)))
            t->run_ends[t->run_count++] = row;
    }
}

static double cached_slack(const trial *t, hg_type cache_type) {
    return 4e-6 + 6 * precision_rounding(t->precision) + 4 * type_rounding(cache_type);
}

void case_cached_attention(trial *t) {
    t->step = (hg_step){.kind = HG_STEP_SELF_ATTENTION, .precision = t->precision};
    hg_self_attention_step *a = &t->step.self;
    draw_heads(t, a);
    sequences s = draw_sequences(t);
    if (draw_one_in(t, 3)) a->window = draw_size(t, s.lengths[0], s.lengths[0]);
    hg_type cache_type = draw_one_in(t, 2) ? HG_F16 : HG_F32;
    bool overflows = cache_type == HG_F16 && draw_one_in(t, 4);
    double value_size = overflows ? 2 * HG_LARGEST_F16 : 1;
    const hg_token_place *places = draw_history(t, &s);
    add_rows(t, &s, places, overflows ? HG_F32 : draw_real_type(t), value_size);
    add_turns(t);
    add_cache(t, &s, cache_type);
    if (!trial_run(t)) return;
    trial_judge(t, value_size * cached_slack(t, cache_type), 0);
    deal_pages(t, &s);
    cut_runs(t, 20);
    trial_judge_again(t, t->twin, "in other pages and runs, on one thread");
    cut_runs(t, 1);
    trial_judge_again(t, t->device, "decoded alone");
}

/* What a token stores may be NaN, and must not reach the tokens before it or those whose window has left it.
 * A card multiplies whole tiles of one sequence's tokens, and promises that only of slots that no row of a tile sees.
 */
void case_hidden_tokens(trial *t) {
    t->step = (hg_step){.kind = HG_STEP_SELF_ATTENTION, .precision = t->precision};
    hg_self_attention_step *a = &t->step.self;
    draw_heads(t, a);
    sequences s = draw_sequences(t);
    a->window = draw_between(t, 1, 12);
    const hg_token_place *places = draw_history(t, &s);
    add_rows(t, &s, places, HG_F32, 1);
    if (t->device->is_host) trial_sprinkle(t, HG_SELF_K, 40 * a->key_heads * a->depth, NAN);
    for (int64_t row = draw_between(t, 0, 20); row < a->rows && t->device->is_host; row += draw_between(t, 1, 40))
        for (int64_t i = 0; i < a->depth; i++) trial_set(t, HG_SELF_V, row * t->step.in[HG_SELF_V].strides[0] + i, NAN);
    hg_type cache_type = draw_one_in(t, 2) ? HG_F16 : HG_F32;
    add_cache(t, &s, cache_type);
    if (trial_run(t)) trial_judge(t, cached_slack(t, cache_type), 0);
}

/* Once the pages are filled, each sequence's are read by one row or by several. */
void case_cross_attention(trial *t) {
    t->step = (hg_step){.kind = HG_STEP_SELF_ATTENTION, .precision = t->precision};
    hg_self_attention_step *a = &t->step.self;
    draw_heads(t, a);
    sequences s = draw_sequences(t);
    hg_token_place *places = draw_history(t, &s);
    t->first_reader = a->rows;
    for (int i = 0; i < s.count; i++) {
        int32_t first = (int32_t)draw_between(t, 0, 3),
                count = draw_one_in(t, 2) ? 1 : (int32_t)draw_between(t, 2, MOST_READERS - 1);
        for (int32_t position = first; position < first + count; position++)
            places[a->rows++] = (hg_token_place){position, (int32_t)s.lengths[i], (int32_t)(i * s.table_width)};
        maybe_add_filler(t, places, &(int){0});
    }
    t->run_ends[t->run_count++] = a->rows;
    add_rows(t, &s, places, draw_real_type(t), 1);
    hg_type cache_type = draw_one_in(t, 2) ? HG_F16 : HG_F32;
    add_cache(t, &s, cache_type);
    if (!trial_run(t)) return;
    trial_judge(t, cached_slack(t, cache_type), 0);
    deal_pages(t, &s);
    cut_runs(t, 1);
    trial_judge_again(t, t->twin, "alone, on one thread");
}

void case_packed_attention(trial *t) {
    t->step = (hg_step){.kind = HG_STEP_SELF_ATTENTION, .precision = t->precision};
    draw_heads(t, &t->step.self);
    const sequences s = draw_sequences(t);
    const hg_token_place *places = pack_whole(t, &s);
    add_rows(t, &s, places, draw_real_type(t), 1);
    if (!trial_run(t)) return;
    trial_judge(t, 4e-6 + 6 * precision_rounding(t->precision), 0);
    cut_runs(t, 1);
    trial_judge_again(t, t->twin, "alone, on one thread");
}
