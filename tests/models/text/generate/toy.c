#include "tests/models/text/generate/toy.h"

#include <math.h>

#include "tests/check.h"

struct hg_forward {
    hg_engine *engine;
    size_t max_pages;
    int32_t cache[TOY_PAGES][HG_PAGE_TOKENS];
    float rows[TOY_STEP_TOKENS][TOY_TOKENS];
};

void toy_logits(const int32_t *tokens, size_t count, float logits[TOY_TOKENS]) {
    uint64_t hash = 1;
    for (size_t i = 0; i < count + TOY_TOKENS; i++) {
        hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15 + (i < count ? tokens[i] + 2 : 1);
        if (i >= count) logits[i - count] = (float)(hash >> 40) * 0x1p-22f;
    }
}

hg_status hg_forward_create(hg_engine *engine, size_t max_pages, int64_t max_positions, hg_forward **out,
                            hg_error *err) {
    assert_in_range(max_positions, 1, max_pages * HG_PAGE_TOKENS);
    assert_in_range(max_pages, 1, TOY_PAGES);
    *out = malloc(sizeof **out);
    if (!*out) return hg_fail(err, HG_NO_MEMORY, "no memory");
    (*out)->engine = engine;
    (*out)->max_pages = max_pages;
    return HG_OK;
}

const hg_plan *hg_engine_plan(const hg_engine *engine) { return &engine->plan; }
void hg_forward_page_bytes(const hg_engine *engine, size_t bytes[HG_MAX_DEVICES]) { bytes[0] = engine->page_bytes; }
void hg_forward_destroy(hg_forward *forward) { free(forward); }
void hg_forward_trim(hg_forward *forward) { (void)forward; }

hg_status hg_forward_resize(hg_forward *forward, size_t page_count, hg_error *err) {
    hg_engine *engine = forward->engine;
    assert_true(page_count <= forward->max_pages);
    if (engine->affordable_pages && page_count > engine->affordable_pages)
        return hg_fail(err, HG_NO_MEMORY, "no memory for a page");
    if (page_count > engine->page_count)
        HG_TRY(hg_memory_reserve(engine->budget, (page_count - engine->page_count) * engine->page_bytes, err));
    else
        hg_memory_release(engine->budget, (engine->page_count - page_count) * engine->page_bytes);
    for (size_t page = engine->page_count; page < page_count; page++)
        memset(forward->cache[page], 0xff, sizeof forward->cache[page]);
    engine->page_count = page_count;
    engine->most_pages = hg_max(engine->most_pages, page_count);
    return HG_OK;
}

static int32_t *slot(hg_forward *forward, const hg_piece *piece, int32_t position) {
    int32_t page = piece->pages[position / HG_PAGE_TOKENS];
    assert_true((size_t)page < forward->engine->page_count);
    return &forward->cache[page][position % HG_PAGE_TOKENS];
}

hg_status hg_forward_run(hg_forward *forward, const hg_piece *pieces, size_t count, hg_forward_result *out,
                         hg_error *err) {
    hg_engine *engine = forward->engine;
    size_t token_count = 0, row = 0;
    for (size_t i = 0; i < count; i++) token_count += pieces[i].count;
    assert_in_range(token_count, 1, TOY_STEP_TOKENS);
    if (engine->is_broken) return hg_fail(err, HG_DEVICE, "broken");
    if (engine->affordable_tokens && token_count > engine->affordable_tokens)
        return hg_fail(err, HG_NO_MEMORY, "no memory for activations");
    HG_TRY(hg_memory_reserve(engine->budget, engine->activation_bytes, err));
    hg_memory_release(engine->budget, engine->activation_bytes);
    engine->computed_tokens += token_count;
    engine->most_pieces = hg_max(engine->most_pieces, count);
    for (const hg_piece *piece = pieces; piece < pieces + count; piece++)
        for (int32_t i = 0; i < piece->count; i++)
            *slot(forward, piece, piece->first_position + i) = toy_key(engine, piece->tokens[i], piece->phase);
    for (const hg_piece *piece = pieces; piece < pieces + count; piece++) {
        int32_t seen[TOY_MAX_LENGTH] = {0}, end = piece->first_position + piece->count;
        assert_in_range(piece->count, hg_max(piece->wanted_count, 1), TOY_STEP_TOKENS);
        for (int32_t i = 0; i < end; i++) seen[i] = *slot(forward, piece, i);
        for (int32_t i = end - piece->wanted_count; i < end; i++) toy_logits(seen, i + 1, forward->rows[row++]);
    }
    *out = (hg_forward_result){.rows = forward->rows[0]};
    return HG_OK;
}

struct hg_matcher {
    size_t left;
};

hg_status hg_text_model_token_index(const hg_text_model *text, const hg_token_index **out, hg_error *err) {
    (void)text, (void)err;
    *out = NULL;
    return HG_OK;
}

hg_status hg_matcher_create(const hg_grammar *grammar, const hg_token_index *index, hg_memory_budget *budget,
                            hg_matcher **out, hg_error *err) {
    (void)index, (void)budget;
    *out = malloc(sizeof **out);
    if (!*out) return hg_fail(err, HG_NO_MEMORY, "no memory");
    (*out)->left = grammar->length;
    return HG_OK;
}

void hg_matcher_destroy(hg_matcher *matcher) { free(matcher); }
bool hg_matcher_is_complete(const hg_matcher *matcher) { return matcher->left == 0; }

hg_status hg_matcher_mask(hg_matcher *matcher, float *logits, size_t count, hg_error *err) {
    (void)err;
    for (size_t id = 0; id < count; id++)
        if (id % 2 || !matcher->left) logits[id] = -INFINITY;
    return HG_OK;
}

hg_status hg_matcher_accept(hg_matcher *matcher, int32_t id, hg_error *err) {
    if (id % 2 || !matcher->left) return hg_fail(err, HG_INVALID, "token %d was masked", id);
    matcher->left--;
    return HG_OK;
}
