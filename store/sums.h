/* Adds up terms that share a key, so that a thousand requests cost a table of sums one write. For store/ only. */
#pragma once

#include "store/row.h"
#include "store/sql.h"

enum { HG_SUMS_MAX_KEYS = 128, HG_SUMS_NAMES = 4, HG_SUMS_MAX_TERMS = 15 };

typedef struct {
    int64_t minute_s, run, meter;
    const char *names[HG_SUMS_NAMES]; /* none is NULL, or longer than HG_ROW_MAX_TEXT_BYTES */
} hg_sums_key;

typedef struct {
    int64_t minute_s, run, meter;
    char names[HG_SUMS_NAMES * (HG_ROW_MAX_TEXT_BYTES + 1)]; /* end to end */
} hg_sums_packed_key;

typedef struct {
    hg_sql *sql;
    const char *upsert; /* its parameters are the key's seven parts, and then the sums */
    size_t sum_count, key_count;
    uint64_t hashes[HG_SUMS_MAX_KEYS];
    int64_t sums[HG_SUMS_MAX_KEYS][HG_SUMS_MAX_TERMS];
    hg_sums_packed_key keys[HG_SUMS_MAX_KEYS];
} hg_sums;

/* Flushes unless that many new keys would fit. */
void hg_sums_make_room(hg_sums *buffer, size_t key_count);
/* Flushes first if it is full. */
void hg_sums_add(hg_sums *buffer, const hg_sums_key *key, const int64_t *terms);
/* Writes the sums and forgets them. */
void hg_sums_flush(hg_sums *buffer);
