#include "models/text/generate/logits.h"

#include "gemm/cpu/vec/portable.h"

#include "gemm/cpu/vec/math.h"

enum { VECTORS = 4, RUN = VECTORS * VF_LANES, FLOAT_SUM_LENGTH = 256 };

float hg_logits_largest(const float *logits, size_t count) {
    vf largest[VECTORS];
    vmask is_sound = vmask_first(VF_LANES);
    HG_UNROLL for (int v = 0; v < VECTORS; v++) largest[v] = vf_splat(-INFINITY);
    size_t at = 0;
    for (; at + RUN <= count; at += RUN) {
        HG_UNROLL for (int v = 0; v < VECTORS; v++) {
            vf x = vf_load(logits + at + v * VF_LANES);
            largest[v] = vf_max(largest[v], x);
            is_sound &= vf_equal(x, x);
        }
    }
    float result = vf_largest(vf_max(vf_max(largest[0], largest[1]), vf_max(largest[2], largest[3])));
    for (; at < count; at++)
        if (logits[at] > result || isnan(logits[at])) result = logits[at];
    return vmask_all(is_sound) ? result : NAN;
}

size_t hg_logits_find(const float *logits, size_t first, size_t count, float floor) {
    if (first < count && logits[first] >= floor) return first;
    for (; first + RUN <= count; first += RUN) {
        vmask is_below = vmask_first(VF_LANES);
        HG_UNROLL for (int v = 0; v < VECTORS; v++) is_below &=
            vf_less(vf_load(logits + first + v * VF_LANES), vf_splat(floor));
        if (!vmask_all(is_below)) break;
    }
    while (first < count && logits[first] < floor) first++;
    return first;
}

double hg_logits_weigh(const float *logits, size_t count, float largest, float factor, float *weights) {
    double total = 0;
    for (int64_t first = 0; first < (int64_t)count; first += FLOAT_SUM_LENGTH) {
        int64_t end = hg_min(first + FLOAT_SUM_LENGTH, (int64_t)count);
        vf sum = vf_zero();
        for (int64_t at = first; at < end; at += VF_LANES) {
            vf weight = vf_exp_negative((vf_load_upto(logits + at, end - at) - largest) * factor);
            vf_store_upto(weights + at, weight, end - at);
            sum += end - at >= VF_LANES ? weight : vf_select(vmask_first(end - at), weight, vf_zero());
        }
        total += vf_sum(sum);
    }
    return total;
}

static void insert(hg_token_value *sorted, int last, hg_token_value token) {
    for (; last > 0 && sorted[last - 1].value < token.value; last--) sorted[last] = sorted[last - 1];
    sorted[last] = token;
}

void hg_logits_top(const float *logits, size_t count, int wanted, hg_token_value *out) {
    for (int i = 0; i < wanted; i++) insert(out, i, (hg_token_value){i, logits[i]});
    for (size_t at = wanted; wanted && (at = hg_logits_find(logits, at, count, out[wanted - 1].value)) < count; at++)
        if (logits[at] > out[wanted - 1].value) insert(out, wanted - 1, (hg_token_value){(int32_t)at, logits[at]});
}
