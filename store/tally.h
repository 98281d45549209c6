/* Adds up terms that share a key, so that a thousand requests cost a table of sums one write. For store/ only. */
#pragma once

#include "store/row.h"
#include "store/sql.h"

enum { HG_TALLY_MAX_KEYS = 128, HG_TALLY_NAMES = 4, HG_TALLY_MAX_SUMS = 15 };

typedef struct {
    int64_t minute_s, run, meter;
    const char *names[HG_TALLY_NAMES]; /* none is NULL, or longer than HG_ROW_MAX_TEXT_BYTES */
} hg_tally_key;

typedef struct {
    int64_t minute_s, run, meter;
    char names[HG_TALLY_NAMES * (HG_ROW_MAX_TEXT_BYTES + 1)]; /* end to end */
} hg_tally_packed_key;

typedef struct {
    hg_sql *sql;
    const char *upsert; /* its parameters are the key's seven parts, and then the sums */
    size_t sum_count, key_count;
    uint64_t hashes[HG_TALLY_MAX_KEYS];
    int64_t sums[HG_TALLY_MAX_KEYS][HG_TALLY_MAX_SUMS];
    hg_tally_packed_key keys[HG_TALLY_MAX_KEYS];
} hg_tally;

/* Flushes first if it is full. */
void hg_tally_add(hg_tally *tally, const hg_tally_key *key, const int64_t *terms);
/* Writes the sums and forgets them. */
void hg_tally_flush(hg_tally *tally);
