/* The operands of attention's products are 32-bit words. Here a word is a float; bf16_words.h defines the same names.
 */
#pragma once

enum { WORD_ELEMENTS = 1 };

/* Adds to each lane the products of the elements of its two words. */
static HG_INLINE vf add_word_products(vf a, vf b, vf sums) { return vf_fma(a, b, sums); }

/* Words of neighbouring elements, from WORD_ELEMENTS vectors that follow one another. */
static HG_INLINE vf words_along(const vf *parts) { return parts[0]; }

/* Words of the elements in the same lane of WORD_ELEMENTS vectors. */
static HG_INLINE vf words_across(const vf *parts) { return parts[0]; }
