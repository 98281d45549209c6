/* What the operator has said about the models to serve. */
#pragma once

#include "models/hub/locate.h"
#include "policy/pins.h"
#include "server/sources.h"

/* When the repositories' models are loaded. Those on the command line are loaded at the start, and never evicted. */
typedef enum {
    HG_CONTROL_AUTO,      /* at the start while they fit, by order and on demand; evicted to make room */
    HG_CONTROL_ON_DEMAND, /* the same, but only `first_loads` at the start */
    HG_CONTROL_EXPLICIT,  /* `first_loads` at the start, and the rest by order */
    HG_CONTROL_NONE,      /* at the start, and never again */
    HG_CONTROL_POLL,      /* at the start, and whenever their files change */
    HG_CONTROL_MODES,
} hg_control_mode;

static inline const char *hg_control_mode_name(hg_control_mode mode) {
    static const char *const names[HG_CONTROL_MODES] = {"auto", "on-demand", "explicit", "none", "poll"};
    return names[mode];
}

typedef struct {
    hg_source_options sources;
    hg_pins pins;
    size_t max_cache_bytes;         /* of each decoder's keys and values; 0 for a share of the memory that is left */
    hg_download_progress *progress; /* or NULL */
    void *progress_context;

    hg_control_mode mode;
    const char **first_loads; /* names, or "*" for all. With any, HG_CONTROL_AUTO too loads no others at the start */
    size_t first_load_count;
    uint64_t poll_ns;
} hg_registry_options;
