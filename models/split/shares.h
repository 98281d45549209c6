/* How to share a GEMM's rows among devices so that all finish together. Pure. */
#pragma once

#include "gemm/device.h"

/* A device's elapsed time for one layer, transfers included, is `start_ns` and `row_ns` for each row. */
typedef struct {
    double start_ns, row_ns; /* the second is 0 for a device that takes no part */
    double host_row_ns;      /* by which each of its rows delays the CPU's own */
} hg_pace;

/* Both arrays have an entry for each device, and the CPU, which is the first, takes part. Gives the predicted time.
 * One device gets all the rows unless sharing them saves a tenth of its time. */
double hg_share_rows(const hg_pace paces[HG_MAX_DEVICES], double rows, double shares[HG_MAX_DEVICES]);
/* Of the last device to finish. */
double hg_shares_time_ns(const hg_pace paces[HG_MAX_DEVICES], const double shares[HG_MAX_DEVICES]);
