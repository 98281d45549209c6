/* Counters and histograms, found by their labels. Nothing is ever removed. One thread at a time. */
#pragma once

#include "base/wire/text.h"

enum { HG_MAX_LABELS = 4, HG_MAX_FAMILIES = 16, HG_SERIES_BUCKETS = 4096 };

/* A label's value. There is one for each text, so its address stands for it. */
typedef struct hg_label {
    struct hg_label *next_in_bucket;
    bool is_tenant, is_model; /* the user's marks */
    char text[];
} hg_label;

typedef enum { HG_SERIES_COUNT, HG_SERIES_MILLIONTHS, HG_SERIES_HISTOGRAM /* of microseconds */ } hg_series_kind;

typedef struct {
    const char *name, *help;
    hg_series_kind kind;
    const char *labels[HG_MAX_LABELS];
} hg_family;

typedef struct {
    size_t family;
    const hg_label *labels[HG_MAX_LABELS]; /* as many as the family has */
} hg_series_key;

typedef struct hg_series hg_series;

/* Ready when zeroed but for the first two fields. Finishing the arena frees it. */
typedef struct {
    const hg_family *families;
    size_t family_count;
    hg_arena arena;
    hg_label *labels[HG_SERIES_BUCKETS];
    hg_series *series[HG_SERIES_BUCKETS], *newest[HG_MAX_FAMILIES];
    size_t printed_bytes;
} hg_series_table;

/* A text is cut to the length that the ledger keeps, and made UTF-8. These four give NULL for what is absent, or for
 * lack of memory; so do the last two if a label that they need is NULL. */
hg_label *hg_label_find(const hg_series_table *table, const char *text);
hg_label *hg_label_make(hg_series_table *table, const char *text);
hg_series *hg_series_find(const hg_series_table *table, const hg_series_key *key);
hg_series *hg_series_make(hg_series_table *table, const hg_series_key *key);

/* Adds to a counter, or gives a histogram one observation. A negative amount counts as zero. `series` may be NULL. */
void hg_series_add(hg_series *series, int64_t amount);

void hg_series_print(hg_series_table *table, hg_text *text);
