/* What the kernels cannot leave to the compiler. Given intrinsics for these, GCC 12 copies every integer sum to another
 * register and back in each round of the loop, and runs at a third of the speed. Include a vec header first. */
#pragma once

#ifdef __x86_64__
#define VECTOR_REGISTER "v"
#else
#define VECTOR_REGISTER "w"
#endif

/* Holds a vector in a register and makes the compiler forget its value, at no cost. */
static HG_INLINE vf opaque(vf x) {
    __asm__("" : "+" VECTOR_REGISTER(x));
    return x;
}

/* Makes the compiler believe that a vector is read. */
static HG_INLINE void use_vector(vf x) { __asm__("" : : VECTOR_REGISTER(x)); }

#ifdef __x86_64__

/* AVX-VNNI's instructions have the names of AVX-512's, which the assembler prefers. */
#ifdef __AVXVNNI__
#define VNNI_ENCODING "%{vex%} "
#else
#define VNNI_ENCODING ""
#endif

#ifdef __FMA__
/* vf_fma in the form that leaves the sums in their register. In an unrolled loop GCC 12 picks others, and copies. */
static HG_INLINE vf multiply_add_floats(vf a, vf b, vf sums) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}
#define FMA_IN_PLACE multiply_add_floats
#endif

/* Adds 32-bit lanes. Needs AVX2. */
static HG_INLINE vf add_integers(vf sums, vf terms) {
    __asm__("vpaddd %1, %0, %0" : "+v"(sums) : "v"(terms));
    return sums;
}

/* Adds to each half of a lane its two products, which must not add up to more than 16 bits hold. Needs AVX2. */
static HG_INLINE vf multiply_add_byte_pairs(vf unsigned_bytes, vf signed_bytes, vf sums) {
    vf products;
    __asm__ volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                     : "+v"(sums), "=&v"(products)
                     : "v"(unsigned_bytes), "v"(signed_bytes));
    return sums;
}

/* Adds to each lane its four products. Needs VNNI. */
static HG_INLINE vf multiply_add_bytes(vf unsigned_bytes, vf signed_bytes, vf sums) {
    __asm__ volatile(VNNI_ENCODING "vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
    return sums;
}

/* Adds to each lane the two products of its signed 16-bit halves. Needs VNNI. */
static HG_INLINE vf multiply_add_words(vf a, vf b, vf sums) {
    __asm__(VNNI_ENCODING "vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

#else

#include <arm_neon.h>

/* Adds to each lane the two products of its 16-bit halves, each of which must fit 16 bits. */
static HG_INLINE vf multiply_add_short_words(vf a, vf b, vf sums) {
    vf products;
    __asm__ volatile("mul %1.8h, %2.8h, %3.8h\n\tsadalp %0.4s, %1.8h" : "+w"(sums), "=&w"(products) : "w"(a), "w"(b));
    return sums;
}

/* These two multiply half vectors of signed integers, and add each product to a lane of twice their width. */
static HG_INLINE vf multiply_add_long_bytes(int8x8_t a, int8x8_t b, vf sums) {
    __asm__ volatile("smlal %0.8h, %1.8b, %2.8b" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
}
static HG_INLINE vf multiply_add_long_words(int16x4_t a, int16x4_t b, vf sums) {
    __asm__ volatile("smlal %0.4s, %1.4h, %2.4h" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
}

/* words[lane] * x + sums, with no instruction spent on spreading the lane. */
static HG_INLINE vf multiply_add_lane_floats(vf words, const int lane, vf x, vf sums) {
    switch (lane) {
    case 0: __asm__ volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sums) : "w"(x), "w"(words)); break;
    case 1: __asm__ volatile("fmla %0.4s, %1.4s, %2.s[1]" : "+w"(sums) : "w"(x), "w"(words)); break;
    case 2: __asm__ volatile("fmla %0.4s, %1.4s, %2.s[2]" : "+w"(sums) : "w"(x), "w"(words)); break;
    default: __asm__ volatile("fmla %0.4s, %1.4s, %2.s[3]" : "+w"(sums) : "w"(x), "w"(words)); break;
    }
    return sums;
}

/* Adds to each lane the four products of its signed bytes with those of one lane of `words`. Needs `sdot`. */
static HG_INLINE vf multiply_add_lane_bytes(vf words, const int lane, vf bytes, vf sums) {
    switch (lane) {
    case 0: __asm__ volatile("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sums) : "w"(bytes), "w"(words)); break;
    case 1: __asm__ volatile("sdot %0.4s, %1.16b, %2.4b[1]" : "+w"(sums) : "w"(bytes), "w"(words)); break;
    case 2: __asm__ volatile("sdot %0.4s, %1.16b, %2.4b[2]" : "+w"(sums) : "w"(bytes), "w"(words)); break;
    default: __asm__ volatile("sdot %0.4s, %1.16b, %2.4b[3]" : "+w"(sums) : "w"(bytes), "w"(words)); break;
    }
    return sums;
}

#endif
