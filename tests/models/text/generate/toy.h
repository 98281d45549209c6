/* A toy decoder behind models/text/forward.h. Its logits are a hash of all the tokens that it finds in a sequence's
 * pages, so any page that is wrong, stale or missing changes the answer. */
#pragma once

#include "models/text/text_model.h"

enum { TOY_TOKENS = 24, TOY_END = 23, TOY_PAGES = 512, TOY_STEP_TOKENS = 512, TOY_MAX_LENGTH = 1200 };

struct hg_engine {
    hg_plan plan;
    size_t affordable_pages, affordable_tokens; /* more than so many is HG_NO_MEMORY; 0 for no limit */
    bool is_broken;
    hg_memory_budget *budget;
    size_t page_bytes, activation_bytes;
    size_t page_count, most_pages, computed_tokens, most_pieces;
};

/* The toy's grammar takes `length` even tokens, and no more. */
struct hg_grammar {
    size_t length;
};

/* What the cache holds for a token. If the plan places decoding apart, that depends on the phase too. */
static inline int32_t toy_key(const hg_engine *engine, int32_t token, hg_phase phase) {
    return token + (engine->plan.decode_layers && phase == HG_PHASE_DECODE ? TOY_TOKENS : 0);
}

void toy_logits(const int32_t *tokens, size_t count, float logits[TOY_TOKENS]);
