/* Texts and token ids that a request gives, checked against its model. All lives in the request's arena. */
#pragma once

#include "server/api/openai/call.h"

enum { HG_OPENAI_MAX_TOKENS = 1 << 20 }; /* in all of a request's prompts */

typedef struct {
    size_t max_count;  /* of prompts */
    size_t max_tokens; /* in each */
    bool truncates;    /* a longer one is cut, not refused */
    bool truncates_start;
    bool omits_template; /* see hg_encode_request */
} hg_prompt_rules;

typedef struct {
    const int32_t *ids;
    const uint8_t *type_ids; /* NULL if it came as ids */
    size_t count;            /* 0 if the text gives none */
    hg_span text;            /* `data` is NULL if it came as ids, and is gone with the JSON */
} hg_prompt;

/* A required field in any of the four forms: a string, an array of strings, an array of ids, or an array of those. */
HG_MUST_CHECK hg_status hg_openai_read_prompts(hg_openai_call *call, hg_fields *body, const char *name,
                                               const hg_prompt_rules *rules, hg_prompt **out, size_t *count);
/* One text, or a pair of them unless `pair.data` is NULL. `param` names it in a refusal. */
HG_MUST_CHECK hg_status hg_openai_encode(hg_openai_call *call, const char *param, hg_span text, hg_span pair,
                                         const hg_prompt_rules *rules, hg_prompt *out);

static inline hg_span hg_openai_span(const json_t *string) {
    return (hg_span){json_string_value(string), json_string_length(string)};
}
