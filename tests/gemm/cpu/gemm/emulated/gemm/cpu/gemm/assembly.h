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

static inline vf multiply_add_byte_pairs(vf first, vf second, vf sums) {
    typedef uint8_t unsigned_bytes __attribute__((vector_size(sizeof(vf))));
    typedef int8_t signed_bytes __attribute__((vector_size(sizeof(vf))));
    uint16_t __attribute__((vector_size(sizeof(vf)))) out = (__typeof__(out))sums;
    const unsigned_bytes a = (unsigned_bytes)first;
    const signed_bytes b = (signed_bytes)second;
    for (int i = 0; i < 4 * VF_LANES; i += 2)
        out[i / 2] += hg_max(INT16_MIN, hg_min(a[i] * b[i] + a[i + 1] * b[i + 1], INT16_MAX));
    return (vf)out;
}

static HG_INLINE vf multiply_add_words(vf a, vf b, vf sums) {
    typedef int16_t halves __attribute__((vector_size(sizeof(vf))));
    vbits out = (vbits)sums;
    for (int i = 0; i < 2 * VF_LANES; i++) out[i / 2] += ((halves)a)[i] * ((halves)b)[i];
    return (vf)out;
}
