/* What the ledger is told of one request. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "base/compiler.h"

enum {
    HG_ROW_ID_BYTES = 37,
    HG_ROW_SOURCE_BYTES = 40,
    HG_ROW_PLAN_BYTES = 64,
    HG_ROW_MAX_SHARES = 17,
    HG_ROW_MAX_TEXT_BYTES = 256,     /* a longer `tenant`, `model` or `caller_id` is cut */
    HG_ROW_STATUS_HUNG_UP = 499,     /* the caller left before its reply */
    HG_ROW_STATUS_UNAVAILABLE = 503, /* also what a request gets when its row cannot be committed in time */
};

#define HG_DEFAULT_TENANT "default"

/* A request's part of one meter's energy. Each device has one meter. */
typedef struct {
    size_t meter; /* an index into the ledger's meters */
    int64_t busy_ns, energy_uj;
    int64_t modelled_uj; /* the part of `energy_uj` that has the source "model"; the rest has the meter's */
    int64_t remote_uj;   /* what another server drew for it. That one's ledger has it, so `energy_uj` does not */
} hg_share;

typedef struct {
    char id[HG_ROW_ID_BYTES];     /* a version 7 UUID */
    const char *caller_id;        /* the caller's own id for the request, or NULL */
    const char *tenant;           /* a request always has one; the ledger takes NULL for HG_DEFAULT_TENANT */
    const char *route;            /* the route's pattern: "/v2/models/{model}/infer" */
    const char *model;            /* the name asked for, served or not */
    int status;                   /* the reply's HTTP status */
    int64_t started_us;           /* since the Unix epoch */
    char plan[HG_ROW_PLAN_BYTES]; /* "none" if it never ran */
    int64_t queue_us, compute_us;
    int64_t batch_size; /* how many requests ran together; 0 if it never ran */
    int64_t energy_uj;
    int64_t audio_us; /* of a recording, as far as it was read; 0 is NULL in the ledger */
    bool has_tokens;  /* if not, the next four are NULL in the ledger */
    int64_t tokens_in, tokens_out;
    int64_t tokens_cached; /* those of `tokens_in` that were not computed again */
    int64_t decode_uj;     /* the part of `energy_uj` that went on generating; the rest went on the prompt */
    char energy_source[HG_ROW_SOURCE_BYTES]; /* those of the shares, joined by '+' */
    /* They add up to `energy_uj`. With any, the row is provisional until a closing settles it. */
    size_t share_count;
    hg_share shares[HG_ROW_MAX_SHARES];
} hg_ledger_row;

/* Joins it to the others with '+', unless it is among them. */
static inline void hg_sources_add(char sources[HG_ROW_SOURCE_BYTES], const char *source) {
    size_t used = strlen(sources), length = strlen(source);
    if (strstr(sources, source) || used + length + 2 > HG_ROW_SOURCE_BYTES) return;
    if (used) sources[used++] = '+';
    memcpy(sources + used, source, length + 1);
}
