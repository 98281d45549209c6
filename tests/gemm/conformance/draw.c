/* The seeded choices that cases are made of. */
#include <inttypes.h>
#include <math.h>

#include "tests/gemm/conformance/trial.h"

/* SplitMix64. */
uint64_t draw_bits(trial *t) {
    uint64_t bits = t->random += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

int64_t draw_between(trial *t, int64_t least, int64_t most) {
    return least + (int64_t)(draw_bits(t) % (uint64_t)(most - least + 1));
}

bool draw_one_in(trial *t, int64_t count) { return draw_between(t, 1, count) == 1; }
double draw_real(trial *t, double size) { return size * ((double)(draw_bits(t) >> 11) * 0x1p-52 - 1); }

int64_t draw_size(trial *t, int64_t small_limit, int64_t full_limit) {
    int64_t limit = t->is_full ? full_limit : small_limit;
    switch (draw_between(t, 0, 4)) {
    case 0: return draw_between(t, 1, hg_min(limit, 5));
    case 1: return llround(pow((double)limit, 0.5 + draw_real(t, 0.5)));
    case 2: return draw_between(t, 1, limit);
    default: break;
    }
    int64_t tile = 8 << draw_between(t, 0, 3), size = hg_round_up(draw_between(t, 1, limit), tile);
    if (draw_one_in(t, 3)) size += draw_between(t, -1, 1);
    return hg_min(size, limit);
}

hg_type draw_real_type(trial *t) {
    hg_type type = (hg_type)draw_between(t, HG_F32, HG_BF16);
    return t->device->narrow_activations ? type : HG_F32;
}

hg_function draw_activation(trial *t) {
    return draw_one_in(t, 3) ? HG_FN_IDENTITY : (hg_function)draw_between(t, HG_FN_RELU, HG_FN_LAST_ACTIVATION);
}

void draw_strides(trial *t, const hg_shape *shape, int64_t *strides) {
    int order[HG_MAX_RANK] = {0};
    bool is_shuffled = draw_one_in(t, 2), has_gaps = draw_one_in(t, 3);
    for (int i = 0; i < shape->rank; i++) {
        int other = is_shuffled && i < shape->rank - 1 ? (int)draw_between(t, 0, i) : i;
        order[i] = order[other];
        order[other] = i;
    }
    int64_t stride = 1;
    for (int i = shape->rank - 1; i >= 0; i--) {
        strides[order[i]] = stride;
        stride = stride * shape->dims[order[i]] + (has_gaps ? draw_between(t, 0, 8) : 0);
    }
}

/* Half of the windows are the square ones of real networks, which devices have their own kernels for. */
hg_window draw_window(trial *t, int64_t small_side, int64_t full_side, int64_t pad_after[2]) {
    static const int64_t usual[][2] = {{1, 1}, {1, 2}, {3, 1}, {3, 1}, {3, 1}, {3, 2},
                                       {3, 2}, {5, 1}, {5, 2}, {7, 1}, {7, 2}, {2, 2}};
    const int64_t *square = draw_one_in(t, 2) ? usual[draw_between(t, 0, HG_COUNT(usual) - 1)] : NULL;
    bool is_line = !square && draw_one_in(t, 3);
    hg_window w = {.images = draw_between(t, 1, 3)};
    for (int axis = 0; axis < 2; axis++) {
        bool is_flat = is_line && axis == 0;
        w.kernel[axis] = square ? square[0] : is_flat ? 1 : draw_between(t, 1, is_line ? 10 : 4);
        w.stride[axis] = square ? square[1] : is_flat ? 1 : draw_between(t, 1, 3);
        w.dilation[axis] = square || is_flat ? 1 : draw_between(t, 1, 2);
        int64_t reach = (w.kernel[axis] - 1) * w.dilation[axis] + 1;
        w.pad_before[axis] = square || is_flat ? (reach - 1) / 2 : draw_between(t, 0, reach);
        pad_after[axis] = square || is_flat ? (reach - 1) / 2 : draw_between(t, 0, reach);
        int64_t pads = w.pad_before[axis] + pad_after[axis];
        w.input[axis] = is_flat ? 1 : hg_max(draw_size(t, small_side, full_side) * (is_line ? 5 : 1), reach - pads);
        w.output[axis] = (w.input[axis] + pads - reach) / w.stride[axis] + 1;
    }
    trial_describe(t, "images %" PRId64, w.images);
    for (int axis = 0; axis < 2; axis++)
        trial_describe(
            t, "(%" PRId64 "->%" PRId64 " kernel %" PRId64 " stride %" PRId64 " dilation %" PRId64 " pad %" PRId64 ")",
            w.input[axis], w.output[axis], w.kernel[axis], w.stride[axis], w.dilation[axis], w.pad_before[axis]);
    return w;
}
