/* What a number of requests used, and what they would have used under `exact`. For store/query/ only. */
#pragma once

#include "store/query/fleet.h"
#include "store/row.h"

/* The fields of hg_usage, in their order. */
#define HG_USAGE_COLUMNS                                                                                               \
    "requests, failed, ran, provisional, tokens_in, tokens_out, tokens_cached, audio_us, text_uj, decode_uj,"          \
    " audio_uj, energy_uj, modelled_uj, simulated_uj, source"

typedef struct {
    int64_t requests, failed, ran, provisional;
    int64_t tokens_in, tokens_out, tokens_cached, audio_us;
    int64_t text_uj, decode_uj; /* of the requests that have tokens, and the part of that which went on generating */
    int64_t audio_uj;           /* of those that have audio */
    hg_energy energy;
    unsigned sources; /* a bit for each */
} hg_usage;

hg_usage hg_usage_read(const hg_scan *scan, int first_column);
/* Whether other servers did some of the work, so that `energy` is not all that it took. */
bool hg_usage_has_remote(const hg_usage *usage);
void hg_usage_add(hg_usage *sum, const hg_usage *more);
/* Joined by '+'; NULL if it has none. */
const char *hg_usage_name_sources(const hg_usage *usage, char text[HG_ROW_SOURCE_BYTES]);

/* What each model's f32 plans used, in all of the fleet's time. It is read when first needed. Set `fleet`. */
typedef struct {
    hg_fleet *fleet;
    hg_groups models;
} hg_baselines;

/* Negative if the model has no baseline in the same unit of work. */
HG_MUST_CHECK hg_status hg_baselines_estimate(hg_baselines *baselines, const char *model, const char *plan,
                                              const hg_usage *usage, double *exact_uj);
