/* A guard with which damaged bytes are found and mended in place, so that packed weights need no second copy.
 *
 * It is a CRC of each block of 4 KiB, and one parity block for 64. Neighbouring blocks have different parity blocks, so
 * it mends any one block, or a run of up to a 64th of them. It takes 1.7% of what it guards. */
#pragma once

#include <stddef.h>

typedef enum { HG_BYTES_INTACT, HG_BYTES_MENDED, HG_BYTES_LOST } hg_damage;

/* `bytes` is a multiple of 8 above zero, and `data` and `guard` are aligned to 8. */
size_t hg_parity_bytes(size_t bytes);
void hg_parity_write(const void *data, size_t bytes, void *guard);
hg_damage hg_parity_mend(void *data, size_t bytes, void *guard);
