/* A card's energy: its hwmon power, integrated over time, or a statement of what it draws while it runs. */
#pragma once

#include <limits.h>

#include "gemm/meter.h"

typedef struct {
    hg_meter base;
    char path[PATH_MAX];
    uint64_t last_uw, last_ns; /* no power: the last reading failed */
    double total_uj;
    _Atomic uint64_t busy_ns; /* the card adds its runs */
} hg_fpga_meter;

/* `folder` is the card's in sysfs. If it has no power file, a model stands in. */
void hg_fpga_meter_init(hg_fpga_meter *meter, const char *folder);
void hg_fpga_meter_init_simulated(hg_fpga_meter *meter);

/* Reads the power file as if at that time. The time between a failed reading and the next good one counts for none. */
HG_MUST_CHECK hg_status hg_fpga_meter_sample(hg_fpga_meter *meter, uint64_t now_ns, uint64_t *total_uj, hg_error *err);
