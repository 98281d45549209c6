/* Runs probes on a device, over and over, as a model would meet them: with inputs just written, and weights that have
 * left the caches. */
#pragma once

#include "base/arena.h"
#include "gemm/device.h"
#include "policy/cost/probes.h"

enum { HG_RIG_ROUNDS = 24 };

typedef struct hg_rig hg_rig;

/* The times of one probe, one for each round. */
typedef struct {
    float ns[HG_RIG_ROUNDS];
} hg_rig_times;

/* `sweep_elements`, a multiple of 1024, are read to empty the caches. Destroy it on failure too. */
HG_MUST_CHECK hg_status hg_rig_create(hg_device *device, int64_t sweep_elements, hg_memory_budget *budget, hg_rig **out,
                                      hg_error *err);
void hg_rig_destroy(hg_rig *rig);

/* Gives the probe what it keeps from run to run, seeded weights or an empty cache, in `precision` or what stands in for
 * it. It sets the step's precision to that. HG_UNSUPPORTED if the device cannot run it. */
HG_MUST_CHECK hg_status hg_rig_equip(hg_rig *rig, hg_probe *probe, hg_precision precision, hg_error *err);
/* Gives the probe what another size of its shape has. False if the device cannot run it. */
bool hg_rig_share(const hg_rig *rig, hg_probe *probe, const hg_probe *equipped);

/* These add to what a round does. Both `times` outlive the rig; a sweep's may be NULL. */
HG_MUST_CHECK hg_status hg_rig_add(hg_rig *rig, const hg_probe *probe, hg_rig_times *times, hg_error *err);
HG_MUST_CHECK hg_status hg_rig_add_sweep(hg_rig *rig, int64_t elements, hg_rig_times *times, hg_error *err);
/* Times an upload and a download of that many elements. */
HG_MUST_CHECK hg_status hg_rig_add_transfers(hg_rig *rig, int64_t elements, hg_rig_times *up, hg_rig_times *down,
                                             hg_error *err);

/* Nothing is added after the first. `threads` is the device's busy time for each unit of elapsed time. */
HG_MUST_CHECK hg_status hg_rig_run(hg_rig *rig, int round, double *threads, hg_error *err);
