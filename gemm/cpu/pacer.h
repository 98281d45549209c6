/* Lets the owner of a thread pause or end the steps that it runs on the CPU. A pause changes no result. */
#pragma once

#include <stdatomic.h>

#include "gemm/device.h"

typedef struct hg_pacer {
    /* Is called on the paced thread, which meanwhile leaves the CPU to others. It should renew the next two. */
    void (*stop_by)(struct hg_pacer *pacer);
    atomic_bool is_called; /* any thread may set it, for a stop as soon as the pool's items in hand are done */
    uint64_t due_ns;       /* from then on, there is a stop before each step */
    bool is_cancelled;     /* steps that have not begun fail with HG_BUSY, with no stop; long ones may too */
    uint64_t busy_ns;      /* grows as the queues' busy time does */
} hg_pacer;

/* For the calling thread alone, until it gives NULL. */
void hg_cpu_pace(hg_device *cpu, hg_pacer *pacer);
