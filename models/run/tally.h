/* How an engine's work has fallen on its layers: busy nanoseconds on the CPU, and operations on any other device, whose
 * steps are not timed one by one. Safe from any thread. */
#pragma once

#include <stdatomic.h>

#include "base/status.h"
#include "gemm/precision.h"

typedef struct hg_tally hg_tally;

/* One layer in one placement. It lives as long as the tally. */
typedef struct hg_tally_line {
    _Atomic uint64_t work;
    size_t number; /* lines count from 0, as they are made */
    int32_t layer; /* -1 for the steps that belong to none */
    size_t device;
    hg_precision precision;
    struct hg_tally_line *older, *next_of_layer;
} hg_tally_line;

HG_MUST_CHECK hg_status hg_tally_create(size_t layer_count, hg_tally **out, hg_error *err);
void hg_tally_destroy(hg_tally *tally);

/* Makes the line if it is new. NULL if there is no memory. */
hg_tally_line *hg_tally_find(hg_tally *tally, int32_t layer, size_t device, hg_precision precision);
/* The others follow through `older`. */
hg_tally_line *hg_tally_newest(hg_tally *tally);
