/* Workloads built by hand or by chance, with an error for each layer and precision. */
#pragma once

#include "policy/solve/frontier.h"

typedef struct {
    hg_arena arena;
    hg_workload workload;
    int64_t rows[HG_PHASE_COUNT];
    int64_t *widths; /* of each tensor */
    double (*errors)[HG_PHASE_COUNT][HG_PRECISION_COUNT];
    uint64_t state;
} sketch;

/* Tensor 0 is the input. With `decode_runs` there is a second phase, of one row. */
void sketch_init(sketch *s, size_t most_layers, int64_t rows, int64_t width, double decode_runs, uint64_t seed);
void sketch_fini(sketch *s);
/* From 0 up to 1. */
double sketch_chance(sketch *s);

/* Each gives the tensor that it writes. `residual` may be -1. */
int32_t sketch_dense(sketch *s, int32_t input, int64_t outputs, int32_t residual);
int32_t sketch_attention(sketch *s, int32_t input);
int32_t sketch_add(sketch *s, int32_t first, int32_t second);
/* Makes the last tensor the output, and prices the workload on the first so many frozen tables. */
const hg_costs *sketch_costs(sketch *s, size_t device_count);

/* An hg_error_source, whose context is the sketch. */
double sketch_error(const void *context, hg_phase phase, size_t layer, hg_placement placement);
