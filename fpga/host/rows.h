/* Activations on their way to the card: rounded by the CPU's own code, and laid out in the core's strips. A
 * convolution's rows are gathered from their taps, a run's worth at a time. */
#pragma once

#include "fpga/host/layer.h"
#include "gemm/cpu/gemm/input.h"

enum { HG_RUN_ROWS = 1024 };

/* What the host keeps of a run's rows, to finish their results. Each byte that it sent is 128 less than a step. */
typedef struct {
    hg_quantum quanta[HG_RUN_ROWS];
    float offsets[HG_RUN_ROWS]; /* of a centred layer */
} hg_row_notes;

typedef struct {
    const hg_fpga_layer *layer;
    const hg_step *step;
    hg_input input; /* unless the layer is blocked */
    size_t scratch_bytes;
} hg_row_source;

hg_row_source hg_rows_describe(const hg_fpga_layer *layer, const hg_step *step);

/* Does whatever must see the whole input first. */
void hg_rows_begin(const hg_row_source *source, hg_pool *pool);

typedef struct {
    int64_t group, pass, first, count;
    hg_core_layout layout;
    char *to;
    hg_row_notes *notes;
} hg_row_range;

void hg_rows_write(const hg_row_source *source, const hg_row_range *range);
