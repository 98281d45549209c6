/* Queues and memory that outlast a call, since on a card making them takes longer than a chunk does. Ready when zeroed.
 * Safe from any thread. */
#pragma once

#include "gemm/device.h"

enum { HG_BERTHS = 2 }; /* as many as a card has workers */

typedef struct {
    struct hg_berth *_Atomic idle[HG_MAX_DEVICES][HG_BERTHS];
} hg_berths;

/* Runs a layer's step whose operands are in host memory, and adds to `busy_ns`, which goes by the device list. */
HG_MUST_CHECK hg_status hg_berths_run(hg_berths *berths, hg_device *device, size_t index, const hg_step *step,
                                      uint64_t *busy_ns, hg_error *err);
/* Frees those that are idle. */
void hg_berths_clear(hg_berths *berths);
