/* Another helmgemm server as a device that runs only layers. It never reports a fault: while the peer is away, stalled
 * or making no sense, the CPU does its steps, and their time is the queue's `host_ns`. */
#pragma once

#include "base/memory_budget.h"
#include "gemm/device.h"
#include "server/remote/peer.h"

/* It is named "remote:NUMBER". The CPU and the budget outlive it. */
HG_MUST_CHECK hg_status hg_remote_open(const hg_remote_address *address, int number, hg_device *cpu,
                                       hg_memory_budget *budget, hg_device **out, hg_error *err);

static inline hg_peer *hg_remote_peer(const hg_device *remote) { return (hg_peer *)remote->meter; }

/* "95 Mbit/s out, compressed; 95 Mbit/s home, compressed", or "away". */
hg_error hg_remote_describe_link(const hg_device *remote);
