/* Made-up steps to time. Each kind has a few shapes, and each shape runs at a few sizes, with the same weights. */
#pragma once

#include "policy/cost/work.h"

enum { HG_PROBE_SHAPES = 6, HG_PROBE_SIZES = 4 };

/* About the most that a probe may have. */
typedef struct {
    double operations, elements, weights;
} hg_probe_reach;

typedef struct {
    hg_step step; /* each `data` only says whether the operand is present */
    hg_step_setting setting;
    int64_t input_elements; /* of its first input */
    int64_t most_elements;  /* of any real operand but a cache */
} hg_probe;

/* Not for a transfer. A cached attention's `max_positions` is the same at every size. */
hg_probe hg_probe_make(hg_work_kind kind, int shape, int size, hg_probe_reach reach);
hg_probe hg_probe_dense(int64_t rows, int64_t outputs, int64_t channels);
hg_probe hg_probe_copy(int64_t elements);
/* Reads all of its input, which is a whole number of 1024s, and does little else. */
hg_probe hg_probe_sweep(int64_t elements);

/* Of a packed probe, with no data. */
hg_weights hg_probe_weights(const hg_probe *probe);
