/* One load of one name, in stages. It ends with all of the new versions in service, or none. For the loader.
 *
 *   init -> locate -> place -> equip -> plan -> publish; or, from any stage, abandon */
#pragma once

#include "server/registry/parts.h"

/* A broken model's files are looked at again after this long. After a failure that may pass, it doubles each time. */
#define HG_RETRY_NS UINT64_C(1000000000)

typedef struct {
    hg_registry *registry;
    hg_entry *entry; /* the caller sets it before `place` */
    hg_source_group sources;
    hg_versions versions; /* those that are loaded already, and whose files are untouched, among them */
    uint64_t stamp;       /* of all its files; 0 for a model from the command line */
    uint64_t start_ns;    /* of its placing; or 0 */
    hg_room room;
} hg_load;

/* `present` are the versions in service. After a failure there is nothing to abandon. */
HG_MUST_CHECK hg_status hg_load_init(hg_load *load, hg_registry *registry, hg_source_group sources, hg_versions present,
                                     const char *config_json, hg_error *err);
HG_MUST_CHECK hg_status hg_load_locate(hg_load *load, hg_error *err);
/* Reads the graphs and packs the weights. HG_BUSY if that would need an eviction, and may have none. */
HG_MUST_CHECK hg_status hg_load_place(hg_load *load, bool may_evict, hg_error *err);
/* Adds caches and standbys, from what the weights of all models leave. */
HG_MUST_CHECK hg_status hg_load_equip(hg_load *load, hg_error *err);
/* Gives the versions to the scheduler and the planning. */
HG_MUST_CHECK hg_status hg_load_plan(hg_load *load, hg_error *err);

void hg_load_publish(hg_load *load);
/* Frees what it has loaded. An entry with no version in service then lists the new ones in that state. */
void hg_load_abandon(hg_load *load, hg_model_state state, const char *reason);
/* The same with nothing listed. The load need have no entry. */
void hg_load_discard(hg_load *load);
/* Abandons it, tells why, and sets when it may be tried again. Gives HG_BUSY for memory that others hold for now. */
hg_status hg_load_fail(hg_load *load, hg_status status, hg_error *err);
