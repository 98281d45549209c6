#include "server/metrics/series.h"

#include "base/mix.h"
#include "base/utf8.h"
#include "server/metrics/exposition.h"
#include "store/row.h"

/* From a small tensor model's reply to a long recording's. */
static const struct {
    int64_t us;
    const char *seconds;
} bounds[] = {
    {250, "0.00025"}, {500, "0.0005"},  {1000, "0.001"},    {2500, "0.0025"},    {5000, "0.005"},
    {10000, "0.01"},  {25000, "0.025"}, {50000, "0.05"},    {100000, "0.1"},     {250000, "0.25"},
    {500000, "0.5"},  {1000000, "1"},   {2500000, "2.5"},   {5000000, "5"},      {10000000, "10"},
    {30000000, "30"}, {60000000, "60"}, {300000000, "300"}, {INT64_MAX, "+Inf"},
};

struct hg_series {
    hg_series *next_in_bucket, *older;
    hg_series_key key;
    const char *labels; /* as printed, without the closing brace */
    size_t label_bytes;
    bool is_histogram;
    int64_t sum;
    int64_t counts[]; /* a histogram's: of the observations above one bound and up to the next */
};

typedef struct {
    char text[HG_ROW_MAX_TEXT_BYTES + 1];
    size_t bytes, bucket;
} clean_text;

static void clean(const char *text, clean_text *out) {
    uint64_t hash = 0, all_bits = 0;
    size_t bytes = 0;
    for (; text[bytes] && bytes < HG_ROW_MAX_TEXT_BYTES; bytes++) all_bits |= (unsigned char)text[bytes];
    *(char *)mempcpy(out->text, text, bytes) = '\0';
    if (all_bits & 0x80) hg_utf8_repair(out->text);
    for (size_t i = 0; i < bytes; i++) hash = hash * 33 + (unsigned char)out->text[i];
    out->bytes = bytes;
    out->bucket = hg_mix_bits(hash) % HG_SERIES_BUCKETS;
}

static hg_label *find_label(const hg_series_table *table, const clean_text *wanted) {
    hg_label *label = table->labels[wanted->bucket];
    while (label && strcmp(label->text, wanted->text) != 0) label = label->next_in_bucket;
    return label;
}

hg_label *hg_label_find(const hg_series_table *table, const char *text) {
    clean_text wanted;
    clean(text, &wanted);
    return find_label(table, &wanted);
}

hg_label *hg_label_make(hg_series_table *table, const char *text) {
    clean_text wanted;
    clean(text, &wanted);
    hg_label *label = find_label(table, &wanted);
    if (label) return label;
    hg_error ignored;
    label = hg_arena_array(&table->arena, 1, sizeof *label + wanted.bytes + 1, &ignored);
    if (!label) return NULL;
    memcpy(label->text, wanted.text, wanted.bytes);
    label->next_in_bucket = table->labels[wanted.bucket];
    return table->labels[wanted.bucket] = label;
}

static size_t bucket_of(const hg_series_key *key) {
    uint64_t hash = key->family;
    for (size_t i = 0; i < HG_MAX_LABELS; i++) hash = hash * HG_MIX_STEP + (uintptr_t)key->labels[i];
    return hg_mix_bits(hash) % HG_SERIES_BUCKETS;
}

hg_series *hg_series_find(const hg_series_table *table, const hg_series_key *key) {
    hg_series *series = table->series[bucket_of(key)];
    while (series && memcmp(&series->key, key, sizeof *key) != 0) series = series->next_in_bucket;
    return series;
}

static const char *print_labels(hg_series_table *table, const hg_series_key *key) {
    const hg_family *family = &table->families[key->family];
    hg_arena scratch = {0};
    hg_error ignored;
    hg_text text = {.arena = &scratch, .err = &ignored};
    for (size_t i = 0; i < HG_MAX_LABELS && family->labels[i]; i++) {
        text.has_failed |= !key->labels[i];
        hg_text_print(&text, "%c%s", i ? ',' : '{', family->labels[i]);
        if (key->labels[i]) hg_expose_label(&text, "=", key->labels[i]->text);
    }
    const char *kept = text.has_failed ? NULL : hg_arena_text(&table->arena, text.data, text.bytes, &ignored);
    hg_arena_fini(&scratch);
    return kept;
}

hg_series *hg_series_make(hg_series_table *table, const hg_series_key *key) {
    hg_series *series = hg_series_find(table, key);
    if (series) return series;
    bool is_histogram = table->families[key->family].kind == HG_SERIES_HISTOGRAM;
    size_t bytes = sizeof *series + (is_histogram ? HG_COUNT(bounds) * sizeof *series->counts : 0);
    const char *labels = print_labels(table, key);
    hg_error ignored;
    series = labels ? hg_arena_array(&table->arena, 1, bytes, &ignored) : NULL;
    if (!series) return NULL;
    hg_series **bucket = &table->series[bucket_of(key)], **newest = &table->newest[key->family];
    *series = (hg_series){*bucket, *newest, *key, labels, strlen(labels), is_histogram, .sum = 0};
    return *bucket = *newest = series;
}

void hg_series_add(hg_series *series, int64_t amount) {
    if (!series) return;
    series->sum += hg_max(amount, 0);
    if (!series->is_histogram) return;
    size_t bound = 0;
    while (amount > bounds[bound].us) bound++;
    series->counts[bound]++;
}

static void add_string(hg_text *text, const char *string) { hg_text_add(text, string, strlen(string)); }

static void start_sample(hg_text *text, const char *name, const char *suffix, const hg_series *series,
                         const char *after) {
    add_string(text, name);
    add_string(text, suffix);
    hg_text_add(text, series->labels, series->label_bytes);
    add_string(text, after);
}

static void print_histogram(hg_text *text, const char *name, const hg_series *series) {
    int64_t count = 0;
    for (size_t i = 0; i < HG_COUNT(bounds); i++) {
        start_sample(text, name, "_bucket", series, ",le=\"");
        add_string(text, bounds[i].seconds);
        add_string(text, "\"}");
        hg_expose_count(text, count += series->counts[i]);
    }
    start_sample(text, name, "_sum", series, "}");
    hg_expose_millionths(text, series->sum);
    start_sample(text, name, "_count", series, "}");
    hg_expose_count(text, count);
}

static void print_counter(hg_text *text, const hg_family *family, const hg_series *series) {
    start_sample(text, family->name, "", series, "}");
    (family->kind == HG_SERIES_COUNT ? hg_expose_count : hg_expose_millionths)(text, series->sum);
}

void hg_series_print(hg_series_table *table, hg_text *text) {
    size_t bytes_before = text->bytes;
    hg_text_reserve(text, table->printed_bytes + table->printed_bytes / 16); /* so that it need not be moved */
    for (size_t i = 0; i < table->family_count; i++) {
        const hg_family *family = &table->families[i];
        bool is_histogram = family->kind == HG_SERIES_HISTOGRAM;
        hg_expose_family(text, family->name, is_histogram ? "histogram" : "counter", family->help);
        for (const hg_series *series = table->newest[i]; series; series = series->older)
            is_histogram ? print_histogram(text, family->name, series) : print_counter(text, family, series);
    }
    table->printed_bytes = text->bytes - bytes_before;
}
