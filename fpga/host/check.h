/* Checking a run's sums on the host, against the rows that were sent and the checksums of its band. */
#pragma once

#include "fpga/host/rows.h"

/* `results` are as the card gave them. The range's rows are still where they were written. */
hg_row_verdict hg_fpga_judge(const hg_fpga_layer *layer, const hg_row_range *range, int64_t band, const void *results);
