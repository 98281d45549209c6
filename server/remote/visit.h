/* The far side of one message, whatever carried it. Nothing that it is sent is trusted. One thread at a time.
 *
 *   hg_visit_read_... -> [work, on the device's worker] -> hg_visit_fini */
#pragma once

#include <sys/uio.h>

#include "base/arena.h"
#include "models/plan.h"
#include "server/remote/berths.h"
#include "server/remote/protocol.h"

typedef struct hg_visit hg_visit;

/* Set the first group, and zero the rest. */
struct hg_visit {
    const hg_device_list *devices;
    hg_residents *residents;
    hg_berths *berths;
    const char *tenant;
    size_t limit_bytes; /* of the tenant's residents */
    hg_arena *arena;
    const char *body; /* aligned to 16, and there until the end */
    size_t body_bytes;

    /* Set by reading, if there is work to do: */
    hg_status (*work)(hg_visit *visit, uint64_t busy_ns[HG_MAX_DEVICES], hg_error *err);
    size_t device;
    hg_precision precision;

    struct iovec reply[2];
    int refusal_status; /* the HTTP status of a failure that the near side must tell apart; or 0 */

    hg_resident *layer, **pieces; /* held */
    size_t piece_count;
    hg_resident_key key;
    hg_step step;
    hg_layer_reply layer_reply;
    hg_run_reply run_reply;
};

typedef hg_status hg_visit_reader(hg_visit *visit, hg_error *err);
HG_MUST_CHECK hg_visit_reader hg_visit_read_piece, hg_visit_read_layer, hg_visit_read_run;

void hg_visit_fini(hg_visit *visit);

/* One that is itself remote is not lent on, so that no ring of servers can form. */
static inline bool hg_device_is_lent(const hg_device *device) { return !device->is_remote; }
/* For a caller that names none: the first GPU, or else the CPU. */
size_t hg_usual_lent_device(const hg_device_list *devices);
