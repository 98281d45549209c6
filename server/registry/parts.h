/* What the registry is made of. For server/registry/ only. */
#pragma once

#include <sys/queue.h>

#include "server/registry/registry.h"

typedef struct hg_entry hg_entry;

/* One version of a model, loaded or only listed. */
typedef struct hg_version {
    hg_lane lane;      /* first, so that a route's pointer leads here */
    size_t hold_count; /* under the mutex. Its entry, or the load that makes it, has one */
    _Atomic uint64_t used_ns;

    /* The loader's. */
    uint64_t stamp;   /* of the files that it was loaded from */
    hg_entry *entry;  /* NULL once it is out of service */
    bool is_resident; /* it counts against the memory, so only the loader frees it */
    bool is_scheduled, is_being_replaced;
    size_t weight_bytes[HG_MAX_DEVICES]; /* an estimate until it is placed */
    LIST_ENTRY(hg_version) link;
} hg_version;

/* The lowest first. All are in one state. */
typedef struct {
    hg_version **items;
    size_t count;
} hg_versions;

/* A name. It is under the mutex, but while it has orders only the loader changes its versions. */
struct hg_entry {
    char name[HG_MAX_NAME_BYTES + 1]; /* first, for the index */
    TAILQ_ENTRY(hg_entry) link;
    hg_versions versions;
    size_t order_count, load_count, demand_count; /* waiting or under way; each is a part of the one before */
    bool is_listed;                               /* by the refresh that is under way */

    hg_error failure;  /* of the last load; or empty */
    uint64_t retry_ns; /* until when no demand tries again */

    /* The loader's. */
    char *location;        /* from the command line; NULL in a repository */
    char *config_json;     /* of the last explicit load; or NULL */
    uint64_t failed_stamp; /* of files that would only fail again; or 0 */
    unsigned strike_count; /* failures in a row that may pass */
};

struct hg_registry {
    hg_registry_setting setting;
    pthread_t loader;
    bool has_loader;
    LIST_HEAD(, hg_version) residents; /* the loader's */

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t has_work;
    TAILQ_HEAD(, hg_entry) entries;
    void *index; /* of the entries, for tsearch */
    hg_model_order *orders;
    bool has_unheld, is_short_of_memory, is_stopping;
};

static inline bool hg_registry_loads_on_demand(const hg_registry *registry) {
    return registry->setting.options.mode == HG_CONTROL_AUTO || registry->setting.options.mode == HG_CONTROL_ON_DEMAND;
}

/* For an entry with no version, as for one that was unloaded. */
static inline hg_model_state hg_entry_state(const hg_entry *entry) {
    return entry->versions.count ? entry->versions.items[0]->lane.served.state : HG_MODEL_UNLOADED;
}

/* catalog.c. These need no mutex. */

/* One name's sources, the highest version first. */
typedef struct {
    const hg_source *items;
    size_t count;
} hg_source_group;

hg_source_group hg_source_group_at(const hg_sources *sources, size_t first);
/* Not loaded, and held once. NULL if there is no memory. */
hg_version *hg_version_create(const hg_registry *registry, const char *name, const char *number);
/* For one that is not loaded, before anybody sees it. */
void hg_version_mark(hg_version *version, hg_model_state state, const char *reason);

/* catalog.c. These are called with the mutex. */

hg_entry *hg_catalog_find(const hg_registry *registry, const char *name);
/* With no versions. NULL if there is no memory. */
hg_entry *hg_catalog_add(hg_registry *registry, const char *name);
/* Takes the versions, and releases those that it had. */
void hg_catalog_publish(hg_registry *registry, hg_entry *entry, hg_versions versions);
void hg_catalog_release_versions(hg_registry *registry, hg_versions versions);
/* Frees an entry that has neither versions nor orders. */
void hg_catalog_drop_if_unused(hg_registry *registry, hg_entry *entry);
const hg_served_model *hg_catalog_hold(hg_entry *entry, const char *number);

/* listing.c. These read the repositories, and are called without the mutex. */

HG_MUST_CHECK hg_status hg_listing_refresh(hg_registry *registry, hg_error *err);
/* Lists the name if a repository has it. */
HG_MUST_CHECK hg_status hg_listing_discover(hg_registry *registry, const char *name, hg_error *err);
/* With the mutex. Shows what the sources say of an entry that is not loaded. */
HG_MUST_CHECK hg_status hg_listing_show(hg_registry *registry, hg_entry *entry, hg_source_group group, hg_error *err);

/* The rest is for the loader, or for before it starts. None is called with the mutex. */

/* orders.c */
void *hg_loader_run(void *context); /* the registry */

/* changes.c */

/* Brings the entry up to date with its files. If that fails, what was loaded stays. Unless it is `by_order`, files
 * that have failed are not tried again. HG_BUSY if a later try may fare better. */
HG_MUST_CHECK hg_status hg_entry_load(hg_registry *registry, hg_entry *entry, bool by_order, const char *config_json,
                                      hg_error *err);
/* Leaves it HG_MODEL_UNLOADED or HG_MODEL_ON_DEMAND. */
HG_MUST_CHECK hg_status hg_entry_unload(hg_registry *registry, hg_entry *entry, hg_model_state state,
                                        const char *reason, hg_error *err);
/* The same for one that is no longer in a repository, which then has no versions. False if it is still there. */
bool hg_entry_forget_if_gone(hg_registry *registry, hg_entry *entry);
/* Tells of a version that its entry is about to give up, and ends its planning. `kind` is the event's. */
void hg_version_retire(hg_registry *registry, hg_version *version, const char *kind, const char *reason);

/* residence.c */

void hg_residence_add(hg_registry *registry, hg_version *version);
/* Frees all that the version has loaded. */
void hg_residence_remove(hg_registry *registry, hg_version *version);
/* Frees those that nobody holds any more. */
void hg_residence_reap(hg_registry *registry);
/* With the weights of all residents but `placing`, which may be NULL. */
hg_machine hg_residence_machine(const hg_registry *registry, const hg_version *placing);
/* For a decoder that is placed. */
HG_MUST_CHECK hg_status hg_residence_add_cache(hg_registry *registry, hg_version *version, hg_error *err);
/* Deals what the weights leave to the decoders' caches and the queues. */
void hg_residence_share_out(hg_registry *registry);

/* eviction.c */

typedef enum {
    HG_ROOM_ENOUGH,
    HG_ROOM_TAKEN,    /* by models that could be evicted */
    HG_ROOM_TOO_SMALL /* even without them */
} hg_room;

/* For the entry's resident versions that are not placed yet, and that take `extra_bytes` more while they are. */
hg_room hg_eviction_judge(const hg_registry *registry, const hg_entry *entry, size_t extra_bytes);
bool hg_eviction_has_candidate(const hg_registry *registry, const hg_entry *for_entry);
/* Evicts until there is room, and waits a while for `peak_bytes` to be free. */
void hg_eviction_make_room(hg_registry *registry, const hg_entry *entry, size_t extra_bytes, size_t peak_bytes);
/* The same for just one more model, after a load has lacked memory all the same. False if there is none. */
bool hg_eviction_evict_another(hg_registry *registry, const hg_entry *entry, size_t peak_bytes);
/* Evicts and frees the idle model that was used least recently, if there is one. */
bool hg_eviction_evict_idle(hg_registry *registry, const hg_entry *for_entry);
/* After a request lacked memory. */
void hg_eviction_relieve(hg_registry *registry);
