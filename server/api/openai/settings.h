/* The fields that all routes which generate have in common. */
#pragma once

#include "server/api/openai/call.h"
#include "server/api/openai/stops.h"

enum { HG_OPENAI_MAX_N = 128, HG_OPENAI_MAX_CHOICES = 1024 };

typedef struct {
    hg_sequence sequence; /* what all choices share; the route adds the grammar, and what it wants of logprobs */
    hg_stops stops;
    size_t n;
    bool includes_usage;
    const char *max_tokens_field; /* NULL if none was given, and `sequence.max_tokens` gives way to the context */
} hg_generation_settings;

/* A failure goes into the call's fault. `max_tokens_fields` ends with NULL, and the first that is given counts. */
void hg_openai_read_settings(hg_openai_call *call, hg_fields *body, const char *const *max_tokens_fields,
                             size_t default_max_tokens, hg_generation_settings *out);
/* `seed`, or a random one. */
uint64_t hg_openai_read_seed(hg_fields *body);
