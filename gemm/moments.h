/* What a layer's real inputs are like, in little space. It suits any precision and any kernel.
 *
 * An input is one tap of one channel, and they are numbered tap * channels + channel. The mean product of inputs i and
 * j is taken to be sizes[i] * sizes[j] * (the dot product of their rows of loadings), and that of i with itself is
 * sizes[i] squared. So the loadings are the few directions in which the inputs move together most. */
#pragma once

#include <stdint.h>

enum { HG_MOST_DIRECTIONS = 128 };
#define HG_LARGEST_INPUT_SIZE 1e12

typedef struct {
    int64_t channels, taps, directions; /* all zero if nothing is known */
    const float *sizes;                 /* for each input: its root mean square, up to the largest above */
    const float *steps;                 /* for each direction: what one of its loadings counts in */
    const int8_t *loadings;             /* [input][direction] */
} hg_moments;

/* The share of an input's mean square that the directions do not explain. */
static inline double hg_moments_rest(const hg_moments *moments, int64_t input) {
    double rest = 1;
    for (int64_t d = 0; d < moments->directions; d++) {
        const double loading = moments->loadings[input * moments->directions + d] * (double)moments->steps[d];
        rest -= loading * loading;
    }
    return rest > 0 ? rest : 0;
}
