/* A card as a device. Its weights are in the card's memory, but its operands are f32 in the host's, since the host
 * rounds them and scales the sums. Work is done by the thread that submits it. */
#pragma once

#include "fpga/host/module.h"
#include "fpga/host/xclbin.h"

/* XRT's driver library is loaded. `folder` is the card's in sysfs, or NULL for the simulated one. */
HG_MUST_CHECK hg_status hg_fpga_device_open(const hg_fpga_options *options, const hg_xclbin *xclbin, const char *folder,
                                            int number, hg_device **out, hg_error *err);
