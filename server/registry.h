/* The served models, loaded once at the start. */
#pragma once

#include "server/lane.h"
#include "server/sources.h"
#include "store/ledger.h"

typedef struct {
    hg_source_options sources;
    hg_pins pins;
    size_t max_cache_bytes;         /* of each decoder's keys and values; 0 for a share of the memory that is left */
    size_t max_sequences;           /* that a decoder runs at once; the service sets it. With 0 no cache is made */
    hg_download_progress *progress; /* or NULL */
    void *progress_context;
    hg_accounts *accounts; /* the service sets these two */
    hg_ledger *ledger;
} hg_registry_options;

typedef struct {
    hg_lane *lanes;
    size_t count;
    hg_ledger *ledger; /* for events; or NULL */
} hg_registry;

/* Logs where each model runs. One that does not load is listed with its reason. It is a failure if none loads, if two
 * share a name, or if a pin matches no layer of any. The caller finishes the registry, on failure too. */
HG_MUST_CHECK hg_status hg_registry_load(hg_registry *registry, const hg_registry_options *options,
                                         const hg_device_list *devices, hg_memory_budget *budget, hg_error *err);
void hg_registry_fini(hg_registry *registry);

/* Gives each model that is on a card a second engine, on the CPU. Made only once a card has failed, that engine
 * might find the model's file changed. */
void hg_registry_add_standbys(hg_registry *registry, hg_memory_budget *budget);

hg_lane *hg_registry_find(const hg_registry *registry, const char *name);
