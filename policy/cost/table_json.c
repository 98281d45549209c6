/* A cost table as JSON. Under "kinds", a precision has its rates, or else the name of the one that it runs in. */
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "policy/cost/table.h"

enum { VERSION = 1, SPOT_NUMBERS = HG_AMOUNT_FETCHED + 1 };

/* Jansson's calls take NULL for any value, so running out of memory is noted once, at the end. */
static json_t *write_rates(const hg_rates *rates, int *failed) {
    json_t *ns = json_object(), *spots = json_array();
    for (hg_amount i = 0; i < HG_AMOUNT_COUNT; i++)
        if (i == 0 || rates->ns[i] > 0) *failed |= json_object_set_new(ns, hg_amount_name(i), json_real(rates->ns[i]));
    for (const hg_cost_spot *spot = rates->spots; spot < rates->spots + rates->spot_count; spot++) {
        json_t *numbers = json_array();
        for (int i = 0; i < SPOT_NUMBERS; i++)
            *failed |= json_array_append_new(numbers, json_real(i ? spot->amounts[i - 1] : spot->factor));
        *failed |= json_array_append_new(spots, numbers);
    }
    return json_pack("{s:o, s:f, s:f, s:o}", "ns", ns, "weight_bytes", rates->weight_bytes, "watts", rates->watts,
                     "spots", spots);
}

static json_t *write_kind(const hg_rates *all, int *failed) {
    json_t *kind = json_object();
    for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++) {
        if (!all[p].is_known) continue;
        json_t *entry =
            all[p].runs_in == p ? write_rates(&all[p], failed) : json_string(hg_precision_name(all[p].runs_in));
        *failed |= json_object_set_new(kind, hg_precision_name(p), entry);
    }
    return kind;
}

hg_status hg_cost_table_write(const hg_cost_table *table, hg_arena *arena, const char **json, size_t *bytes,
                              hg_error *err) {
    const size_t flags = JSON_COMPACT | JSON_REAL_PRECISION(7);
    int failed = 0;
    json_t *kinds = json_object();
    for (hg_work_kind kind = 0; kind < HG_WORK_KIND_COUNT; kind++)
        if (table->kinds >> kind & 1)
            failed |= json_object_set_new(kinds, hg_work_kind_name(kind), write_kind(table->rates[kind], &failed));
    json_t *root =
        json_pack("{s:i, s:s, s:s, s:f, s:f, s:f, s:f, s:o}", "version", VERSION, "key", table->key.text, "source",
                  hg_cost_source_name(table->source), "threads", table->threads, "watts", table->watts, "cache_bytes",
                  table->cache_bytes, "disturbed", table->disturbed, "kinds", kinds);
    *bytes = root && !failed ? json_dumpb(root, NULL, 0, flags) : 0;
    char *text = *bytes ? hg_arena_array(arena, *bytes + 1, 1, err) : NULL;
    const bool is_written = text && json_dumpb(root, text, *bytes, flags) == *bytes;
    json_decref(root);
    *json = text;
    return is_written ? HG_OK : hg_fail(err, HG_NO_MEMORY, "no memory to write a cost table");
}

/* The bound keeps every sum of products finite. */
static hg_status read_number(const json_t *value, const char *name, double *out, hg_error *err) {
    *out = json_number_value(value);
    if (!value || (json_is_number(value) && *out >= 0 && *out <= 1e30)) return HG_OK;
    return hg_fail(err, HG_INVALID, "%s is not a number from 0 to 1e30", name);
}

static hg_status read_member(const json_t *object, const char *name, double *out, hg_error *err) {
    return read_number(json_object_get(object, name), name, out, err);
}

static hg_status read_spot(const json_t *numbers, hg_cost_spot *spot, hg_error *err) {
    for (size_t i = 0; i < SPOT_NUMBERS; i++) {
        double number;
        HG_TRY(read_number(json_array_get(numbers, i), "part of a spot", &number, err));
        *(i ? &spot->amounts[i - 1] : &spot->factor) = (float)number;
    }
    if (json_array_size(numbers) == SPOT_NUMBERS && spot->factor > 0) return HG_OK;
    return hg_fail(err, HG_INVALID, "a spot is not a factor and %d amounts", SPOT_NUMBERS - 1);
}

static hg_status read_rates(const json_t *entry, hg_precision precision, hg_rates *rates, hg_error *err) {
    *rates = (hg_rates){.is_known = true, .runs_in = precision};
    if (json_is_string(entry))
        return hg_precision_parse(json_string_value(entry), &rates->runs_in)
                   ? HG_OK
                   : hg_fail(err, HG_INVALID, "%s is no precision", json_string_value(entry));
    const json_t *ns = json_object_get(entry, "ns"), *spots = json_object_get(entry, "spots");
    size_t named = 0;
    for (hg_amount i = 0; i < HG_AMOUNT_COUNT; i++) {
        HG_TRY(read_member(ns, hg_amount_name(i), &rates->ns[i], err));
        named += json_object_get(ns, hg_amount_name(i)) != NULL;
    }
    if (named == 0 || named != json_object_size(ns))
        return hg_fail(err, HG_INVALID, "ns is not a time for each amount");
    HG_TRY(read_member(entry, "weight_bytes", &rates->weight_bytes, err));
    HG_TRY(read_member(entry, "watts", &rates->watts, err));
    rates->spot_count = hg_min(json_array_size(spots), HG_COST_SPOTS);
    for (size_t i = 0; i < rates->spot_count; i++) HG_TRY(read_spot(json_array_get(spots, i), &rates->spots[i], err));
    return HG_OK;
}

static hg_status read_kind(const json_t *kind, hg_rates *all, hg_error *err) {
    size_t named = 0;
    for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++) {
        const json_t *entry = json_object_get(kind, hg_precision_name(p));
        const hg_status status = entry ? read_rates(entry, p, &all[p], err) : HG_OK;
        if (status != HG_OK) return hg_context(err, status, "%s", hg_precision_name(p));
        named += entry != NULL;
    }
    if (!json_is_object(kind) || named != json_object_size(kind))
        return hg_fail(err, HG_INVALID, "it is not an object of precisions");
    for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++) {
        const hg_precision target = all[p].runs_in;
        if (all[p].is_known && !json_is_object(json_object_get(kind, hg_precision_name(target))))
            return hg_fail(err, HG_INVALID, "%s runs in %s, which has no rates", hg_precision_name(p),
                           hg_precision_name(target));
    }
    return HG_OK;
}

static hg_status read_head(const json_t *root, hg_cost_table *table, hg_error *err) {
    const json_t *version = json_object_get(root, "version");
    if (!json_is_integer(version)) return hg_fail(err, HG_INVALID, "it has no version");
    if (json_integer_value(version) != VERSION)
        return hg_fail(err, HG_UNSUPPORTED, "its version is %lld, not %d", json_integer_value(version), VERSION);
    const char *key = json_string_value(json_object_get(root, "key"));
    const char *source = json_string_value(json_object_get(root, "source"));
    if (!key || strlen(key) >= sizeof table->key.text)
        return hg_fail(err, HG_INVALID, "its key is missing or too long");
    snprintf(table->key.text, sizeof table->key.text, "%s", key);
    while (!source || strcmp(source, hg_cost_source_name(table->source)) != 0)
        if (table->source++ == HG_COST_SIMULATED)
            return hg_fail(err, HG_INVALID, "its source is not measured, modelled or simulated");
    HG_TRY(read_member(root, "threads", &table->threads, err));
    HG_TRY(read_member(root, "watts", &table->watts, err));
    HG_TRY(read_member(root, "cache_bytes", &table->cache_bytes, err));
    table->threads = fmax(table->threads, 1);
    return read_member(root, "disturbed", &table->disturbed, err);
}

static hg_status read_kinds(const json_t *kinds, hg_cost_table *table, hg_error *err) {
    for (hg_work_kind i = 0; i < HG_WORK_KIND_COUNT; i++) {
        const json_t *kind = json_object_get(kinds, hg_work_kind_name(i));
        const hg_status status = kind ? read_kind(kind, table->rates[i], err) : HG_OK;
        if (status != HG_OK) return hg_context(err, status, "%s", hg_work_kind_name(i));
        table->kinds |= (uint32_t)(kind != NULL) << i;
    }
    if (json_is_object(kinds) && (size_t)__builtin_popcount(table->kinds) == json_object_size(kinds)) return HG_OK;
    return hg_fail(err, HG_INVALID, "kinds is not an object of kinds of work");
}

hg_status hg_cost_table_read(hg_cost_table *table, const char *json, size_t bytes, hg_error *err) {
    memset(table, 0, sizeof *table);
    json_error_t failure;
    json_t *root = json_loadb(json, bytes, 0, &failure);
    hg_status status =
        root ? read_head(root, table, err) : hg_fail(err, HG_INVALID, "line %d: %s", failure.line, failure.text);
    if (status == HG_OK) status = read_kinds(json_object_get(root, "kinds"), table, err);
    json_decref(root);
    if (status == HG_OK) return HG_OK;
    memset(table, 0, sizeof *table);
    return hg_context(err, status, "the cost table");
}
