/* The served models, by name and version. A thread of its own loads, replaces, evicts and frees them, one at a time.
 * Safe from any thread, and no call but create and destroy waits for that one. */
#pragma once

#include "server/planning/planning.h"
#include "server/registry/options.h"

typedef struct hg_registry hg_registry;

/* All of it outlives the registry, but for the lists of models, which are read only at the start. */
typedef struct {
    hg_registry_options options;
    const hg_planning_options *plans; /* the same */
    hg_scheduler_limits limits;
    const hg_device_list *devices;
    hg_memory_budget *budget;
    hg_scheduler *scheduler;
    hg_planning *planning;
    hg_accounts *accounts;
    hg_ledger *ledger;
    hg_metrics *metrics;
} hg_registry_setting;

/* Loads the models that are wanted at the start. One that does not load is listed with its reason. It is a failure if
 * all of them fail, if two share a name, or if an option fits no model. */
HG_MUST_CHECK hg_status hg_registry_create(const hg_registry_setting *setting, hg_registry **out, hg_error *err);
/* Refuses the orders that wait, lets the requests that were submitted end, and frees every model, held or not. */
void hg_registry_destroy(hg_registry *registry);

/* These are the functions of server/service.h with like names. */
const hg_served_model *hg_registry_hold(hg_registry *registry, const char *name, const char *version);
void hg_registry_release(hg_registry *registry, const hg_served_model *model);
HG_MUST_CHECK hg_status hg_registry_hold_all(hg_registry *registry, hg_version_choice versions, hg_arena *arena,
                                             hg_model_list *out, hg_error *err);
hg_load_news hg_registry_load_news(hg_registry *registry, const char *name);
void hg_registry_order(hg_registry *registry, hg_model_order *order);
void hg_registry_withdraw(hg_registry *registry, hg_model_order *demand);
bool hg_registry_may_demand(hg_registry *registry, const char *name);

/* For a model that is held. */
hg_lane *hg_registry_lane(const hg_served_model *model);
/* A request is about to run on it, so it is the last to be evicted. */
void hg_registry_note_use(const hg_served_model *model);
/* A request has failed for lack of memory, which an idle model may give up. */
void hg_registry_note_shortage(hg_registry *registry);
