/* Interpolation. A filter has 1 << filter taps. */
#pragma once

#include <math.h>

enum { HG_NEAREST, HG_LINEAR, HG_CUBIC };

/* Of a linear or a cubic filter. The latter is Keys's, with his coefficient a. */
static inline double hg_filter_weight(int filter, double a, double distance) {
    const double d = fabs(distance);
    if (filter == HG_LINEAR) return d < 1 ? 1 - d : 0;
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}
