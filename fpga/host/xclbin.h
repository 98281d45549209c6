/* Reading and checking an xclbin. XRT trusts the sizes in one, so it sees none that has not passed. */
#pragma once

#include "base/status.h"

typedef struct {
    const void *data;
    size_t bytes;
    unsigned char uuid[16];
    char platform[65];
    size_t memory_bytes; /* of the bank that holds the weights */
    int clock_mhz;
} hg_xclbin;

/* Fills the rest from `data`, which is aligned to 8, and `bytes`. Fails unless it holds our kernel. */
HG_MUST_CHECK hg_status hg_xclbin_check(hg_xclbin *xclbin, hg_error *err);

/* Maps the file, and checks it. */
HG_MUST_CHECK hg_status hg_xclbin_open(hg_xclbin *xclbin, const char *path, hg_error *err);
void hg_xclbin_close(hg_xclbin *xclbin);
