/* A placed trace as a list of things to do, with a place in memory for all that they touch. A buffer has a site on each
 * device that needs it, and a transfer stands only where a step reads what another device holds. */
#pragma once

#include "models/bind/trace.h"
#include "models/engine.h"
#include "models/split/split.h"

typedef enum {
    HG_SITE_WORKSPACE, /* in the runner's memory, which later sites reuse */
    HG_SITE_CONSTANT,  /* in the binding's own memory, filled once from the known buffer */
    HG_SITE_RESIDENT,  /* the engine's, a cache of keys and values, or an input's home */
} hg_site_kind;

typedef struct hg_site {
    hg_site_kind kind;
    const hg_buffer *buffer; /* NULL for scratch */
    size_t device, bytes, offset;
    size_t first_use, last_use; /* inputs arrive at 0, and the actions count from 1 */
    struct hg_site *donor;      /* an earlier site whose memory it takes over, or NULL */
    struct hg_site *next, *next_of_buffer, *next_alive;
} hg_site;

/* Of a step that several devices share. */
typedef struct {
    hg_division division;
    const hg_site *rooms[HG_MAX_DEVICES]; /* for each part */
} hg_shared_step;

/* A step, or else a transfer, of which one end is on the CPU. */
typedef struct hg_action {
    const hg_traced *step;
    const hg_shared_step *shared; /* or NULL */
    const hg_site *from, *to;
    struct hg_action *next;
} hg_action;

typedef struct {
    hg_site *sites; /* by first use, but for the inputs' */
    hg_action *actions;
    size_t action_count;
    size_t workspace_bytes[HG_MAX_DEVICES], constant_bytes[HG_MAX_DEVICES];
} hg_schedule;

/* It lives in the trace's arena. A checked step writes over its residual only if the caller `can_run_again`. */
HG_MUST_CHECK hg_status hg_trace_schedule(hg_trace *trace, const hg_engine *engine, bool can_run_again,
                                          hg_schedule *out, hg_error *err);

/* NULL if the buffer is not on that device. */
hg_site *hg_site_find(const hg_buffer *buffer, size_t device);
