#include "store/query/usage.h"

#include <fnmatch.h>

#include "store/closing.h"

#define EXACT_PLANS "*-f32"

typedef struct {
    hg_group group;
    hg_usage usage;
} baseline;

static const size_t counts[] = {
    offsetof(hg_usage, requests),      offsetof(hg_usage, failed),    offsetof(hg_usage, ran),
    offsetof(hg_usage, provisional),   offsetof(hg_usage, tokens_in), offsetof(hg_usage, tokens_out),
    offsetof(hg_usage, tokens_cached), offsetof(hg_usage, audio_us),  offsetof(hg_usage, text_uj),
    offsetof(hg_usage, decode_uj),     offsetof(hg_usage, audio_uj),
};

/* The remote one is last. */
static const char *const source_names[] = {HG_SOURCE_MODEL,     "rapl",          "nvml", "hwmon",
                                           HG_SOURCE_SIMULATED, HG_SOURCE_REMOTE};

static int64_t *count_at(const hg_usage *usage, size_t index) { return (int64_t *)((char *)usage + counts[index]); }

hg_usage hg_usage_read(const hg_scan *scan, int first_column) {
    hg_usage usage = {.energy = hg_scan_energy(scan, first_column + (int)HG_COUNT(counts))};
    for (size_t i = 0; i < HG_COUNT(counts); i++) *count_at(&usage, i) = hg_scan_integer(scan, first_column + (int)i);
    const char *sources = usage.energy.uj ? hg_scan_text(scan, first_column + (int)HG_COUNT(counts) + 3) : NULL;
    usage.sources = usage.energy.modelled_uj > 0; /* a counter's gaps are modelled too */
    for (size_t i = 0; sources && i < HG_COUNT(source_names); i++)
        if (strstr(sources, source_names[i])) usage.sources |= 1u << i;
    return usage;
}

const char *hg_usage_name_sources(const hg_usage *usage, char text[HG_ROW_SOURCE_BYTES]) {
    char *end = text;
    for (size_t i = 0; i < HG_COUNT(source_names); i++)
        if (usage->sources >> i & 1) end = stpcpy(stpcpy(end, end > text ? "+" : ""), source_names[i]);
    return end > text ? text : NULL;
}

bool hg_usage_has_remote(const hg_usage *usage) { return usage->sources >> (HG_COUNT(source_names) - 1) & 1; }

void hg_usage_add(hg_usage *sum, const hg_usage *more) {
    for (size_t i = 0; i < HG_COUNT(counts); i++) *count_at(sum, i) += *count_at(more, i);
    hg_energy_add(&sum->energy, more->energy);
    sum->sources |= more->sources;
}

static hg_status read_baselines(hg_baselines *baselines) {
    static const char select[] = "SELECT model, " HG_USAGE_COLUMNS " FROM request_totals WHERE " HG_IN_SUMS
                                 " AND meter = 0 AND plan GLOB '" EXACT_PLANS "' AND simulated_uj = 0";
    hg_fleet *fleet = baselines->fleet;
    baselines->models = hg_fleet_groups(fleet, sizeof(baseline));
    for (hg_scan scan = {fleet, NULL, select, HG_ALL_TIME, .coarsest = HG_GRAIN_DAYS}; hg_scan_next(&scan);) {
        baseline *model;
        HG_TRY(
            hg_groups_add(&baselines->models, &(hg_group_key){.names = {hg_scan_text(&scan, 0)}}, &model, fleet->err));
        const hg_usage usage = hg_usage_read(&scan, 1);
        if (!hg_usage_has_remote(&usage)) hg_usage_add(&model->usage, &usage);
    }
    return HG_OK;
}

static double price(int64_t work, int64_t exact_work, int64_t exact_uj) {
    return !work ? 0 : exact_work > 0 ? (double)exact_uj / exact_work * work : -1;
}

/* A generated token costs many times what one in a prompt does, and a cached one nothing. */
static double estimate(const hg_usage *exact, const hg_usage *usage) {
    if (usage->audio_us) return price(usage->audio_us, exact->audio_us, exact->audio_uj);
    if (!usage->tokens_in && !usage->tokens_out) return price(usage->ran, exact->ran, exact->energy.uj);
    const double prompts_uj = price(usage->tokens_in - usage->tokens_cached, exact->tokens_in - exact->tokens_cached,
                                    exact->text_uj - exact->decode_uj);
    const double generated_uj = price(usage->tokens_out, exact->tokens_out, exact->decode_uj);
    return prompts_uj < 0 || generated_uj < 0 ? -1 : prompts_uj + generated_uj;
}

hg_status hg_baselines_estimate(hg_baselines *baselines, const char *model, const char *plan, const hg_usage *usage,
                                double *exact_uj) {
    *exact_uj = usage->energy.uj;
    if (fnmatch(EXACT_PLANS, plan, 0) == 0) return HG_OK;
    if (!baselines->models.arena) HG_TRY(read_baselines(baselines));
    const baseline *found = hg_groups_find(&baselines->models, &(hg_group_key){.names = {model}});
    *exact_uj = found ? estimate(&found->usage, usage) : -1;
    return HG_OK;
}
