/* The products of tiles.h, for an instruction that cannot take whole unsigned bytes. First define
 *   vbits nibble_products(vbits nibbles, vf signed_bytes)    the sum of each lane's four */
#pragma once

#include <stdbool.h>

static HG_INLINE vf add_products(vf unsigned_bytes, vf signed_bytes, vf sums, const bool are_nibbles) {
    const vbits bytes = (vbits)unsigned_bytes;
    if (are_nibbles) return (vf)((vbits)sums + nibble_products(bytes, signed_bytes));
    const vbits high = nibble_products(bytes >> 4 & 0x0f0f0f0f, signed_bytes);
    return (vf)((vbits)sums + nibble_products(bytes & 0x0f0f0f0f, signed_bytes) + (high << 4));
}
