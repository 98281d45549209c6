/* Stands in for the kernels' header of the same name, in plain C. */
#pragma once

static inline vf opaque(vf x) { return x; }
static inline void use_vector(vf x) { (void)x; }
static inline vf add_integers(vf sums, vf terms) { return (vf)((vbits)sums + (vbits)terms); }

static inline vf multiply_add_bytes(vf activation, vf weights, vf sums) {
    typedef uint8_t unsigned_bytes __attribute__((vector_size(sizeof(vf))));
    typedef int8_t signed_bytes __attribute__((vector_size(sizeof(vf))));
    vbits out = (vbits)sums;
    for (int i = 0; i < 4 * VF_LANES; i++) out[i / 4] += ((unsigned_bytes)activation)[i] * ((signed_bytes)weights)[i];
    return (vf)out;
}
