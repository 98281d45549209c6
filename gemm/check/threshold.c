#include "gemm/check/threshold.h"

#include <float.h>

/* Scaling, and folding a vector's lanes, on either side of the comparison. */
enum { OTHER_ROUNDINGS = 32 };

static hg_threshold scale_by_sizes(double unit, int64_t depth, int64_t columns) {
    const double k = (double)depth, n = (double)columns;
    /* Errors grow as the root of the depth: those of x.s in full, and the outputs' less as they are more. MiniLM's
     * outlier channels come to a quarter of this. On its way to either sum, no product passes more roundings than the
     * depth and the columns together. */
    return (hg_threshold){.doubtful = unit * (8 + sqrt(k) / 2 + 2 * sqrt(k / n)),
                          .wrong = expm1(unit * (2 * k + n + OTHER_ROUNDINGS))};
}

hg_threshold hg_threshold_f32(double unit, int64_t depth, int64_t columns, double magnitude) {
    hg_threshold threshold = scale_by_sizes(unit, depth, columns);
    threshold.underflow = 4 * FLT_MIN * ((double)depth * (double)columns + magnitude);
    threshold.largest = FLT_MAX / 4 / (1 + threshold.wrong);
    return threshold;
}

hg_threshold hg_threshold_f64(int64_t depth, int64_t columns) {
    hg_threshold threshold = scale_by_sizes(DBL_EPSILON / 2, depth, columns);
    threshold.underflow = 4 * DBL_MIN * (double)depth * (double)columns;
    threshold.largest = DBL_MAX / 4;
    return threshold;
}
