/* One card, as XRT drives it: its kernel, buffers in its memory, and one run at a time. */
#pragma once

#include <stdatomic.h>

#include "base/memory_budget.h"
#include "fpga/core.h"
#include "fpga/host/xclbin.h"

typedef struct {
    hg_memory_budget *budget;
    int patience_ms;
    double slowest_cycle_ns;             /* of real time */
    const _Atomic uint64_t *deadline_ns; /* as in hg_fpga_options */

    void *device, *kernel, *run;
    hg_core_build build;
    int clock_mhz;
    uint64_t expected_cycles; /* of the run under way */
    /* A run that fails may still be using its buffers, so there is never another. */
    atomic_bool has_failed;
    hg_error failure;
} hg_card;

/* Card memory, and the host's copy of it that XRT keeps. */
typedef struct {
    void *handle;
    char *host;
    size_t bytes;
} hg_card_buffer;

typedef struct {
    const hg_card_buffer *activations, *weights, *results;
    hg_core_mode mode;
    int64_t rows, columns, depth, block;
    uint64_t levels[2];
} hg_card_run;

/* The caller has set the first four members and zeroed the rest. NULL for `address` means the first card. */
HG_MUST_CHECK hg_status hg_card_open(hg_card *card, const char *address, const hg_xclbin *xclbin, hg_error *err);
void hg_card_close(hg_card *card);

/* These four are safe from any thread. The buffer lies where `argument` reaches it, and is charged to the budget. */
HG_MUST_CHECK hg_status hg_card_allocate(hg_card *card, hg_core_argument argument, size_t bytes, hg_card_buffer *out,
                                         hg_error *err);
void hg_card_release(hg_card *card, hg_card_buffer *buffer);
/* Both copy the first `bytes`. */
HG_MUST_CHECK hg_status hg_card_send(const hg_card_buffer *buffer, size_t bytes, hg_error *err);
HG_MUST_CHECK hg_status hg_card_fetch(const hg_card_buffer *buffer, size_t bytes, hg_error *err);

/* HG_DEVICE if a run has ever failed. */
HG_MUST_CHECK hg_status hg_card_check(const hg_card *card, hg_error *err);
/* A start that succeeds is followed by a finish, which adds the run's time by the card's clock. */
HG_MUST_CHECK hg_status hg_card_start(hg_card *card, const hg_card_run *run, hg_error *err);
HG_MUST_CHECK hg_status hg_card_finish(hg_card *card, uint64_t *busy_ns, hg_error *err);
