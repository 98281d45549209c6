/* The codes of the small types of base/tensor.h: what they stand for, how numbers round to them, and how files pack
 * them. */
#pragma once

#include "base/tensor.h"

/* A power of two alone, as HG_F8E8M0 is, has three ways of rounding. With the last, a tie goes up. */
typedef enum { HG_ROUND_UP, HG_ROUND_DOWN, HG_ROUND_NEAREST } hg_exponent_rounding;

/* All zeros is what ONNX's Cast does by default. */
typedef struct {
    bool overflows; /* a number out of range becomes an infinity or NaN, if the type has one, and not its largest */
    hg_exponent_rounding exponent;
} hg_small_rounding;

float hg_small_widen(hg_type type, uint8_t code);
/* A float rounds to nearest, ties to even. An integer is cut toward zero and keeps its low bits, and NaN gives 0. */
uint8_t hg_small_narrow(hg_type type, double value, hg_small_rounding rounding);
/* The code that has these low bits. */
uint8_t hg_small_code(hg_type type, unsigned bits);

/* Of a tensor in a file, where its elements' bits follow one another, the lowest first. */
size_t hg_tensor_packed_bytes(const hg_tensor *tensor);
/* Gives each element a byte of its own, in place, if it had fewer bits. */
void hg_tensor_unpack(const hg_tensor *tensor);
