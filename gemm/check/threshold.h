/* How far a row's sum of real products may lie from its checksum.
 *
 * For Y = X W a layer keeps s = W 1 and t = |W| 1. A row x's outputs should add up to x.s, and |x|.t, its size, is the
 * sum of all its products' magnitudes. */
#pragma once

#include <math.h>
#include <stdint.h>

/* The worst of several is the greatest. */
typedef enum { HG_VERDICT_RIGHT, HG_VERDICT_DOUBTFUL, HG_VERDICT_WRONG } hg_row_verdict;

typedef struct {
    double doubtful;  /* times the size: more than real models' rounding makes */
    double wrong;     /* times the size: more than any rounding can make */
    double underflow; /* is added to both */
    double largest;   /* a row whose size is not below this may have overflowed, or is not finite, and is not judged */
} hg_threshold;

/* Of each t, so that the size covers the activations that a kernel flushes to zero. */
#define HG_LEAST_MAGNITUDE 0x1p-70

/* For `depth` products to each of `columns` outputs, summed in f32 with a rounding of `unit`. `magnitude` is the sum
 * of t. */
hg_threshold hg_threshold_f32(double unit, int64_t depth, int64_t columns, double magnitude);
hg_threshold hg_threshold_f64(int64_t depth, int64_t columns);

static inline hg_row_verdict hg_threshold_judge(const hg_threshold *threshold, double difference, double size) {
    if (!(size < threshold->largest) || fabs(difference) <= threshold->doubtful * size + threshold->underflow)
        return HG_VERDICT_RIGHT;
    return fabs(difference) <= threshold->wrong * size + threshold->underflow ? HG_VERDICT_DOUBTFUL : HG_VERDICT_WRONG;
}

static inline hg_row_verdict hg_verdict_worse(hg_row_verdict a, hg_row_verdict b) { return a > b ? a : b; }
