#include "models/ops/window.h"

#include <inttypes.h>
#include <string.h>

/* Keeps the window's arithmetic, here and in kernels, far from overflow. */
enum { LARGEST_SETTING = 1 << 20 };

hg_status hg_slide_check(hg_lowering *at, const char *name, int64_t value, int64_t least) {
    if (value >= least && value <= LARGEST_SETTING) return HG_OK;
    return hg_fail(at->err, HG_INVALID, "%s holds %" PRId64 "; expected %" PRId64 " to %d", name, value, least,
                   LARGEST_SETTING);
}

hg_status hg_slide_read_list(hg_lowering *at, const char *name, int count, int64_t least, int64_t *out) {
    hg_int_list list;
    HG_TRY(hg_read_ints(at, -1, name, &list));
    if (list.count != 0 && list.count != count)
        return hg_fail(at->err, HG_INVALID, "%s has %d entries; expected %d", name, list.count, count);
    for (int i = 0; i < count; i++) {
        out[i] = list.count ? list.items[i] : least;
        HG_TRY(hg_slide_check(at, name, out[i], least));
    }
    return HG_OK;
}

hg_status hg_slide_read(hg_lowering *at, int rank, const int64_t *kernel, hg_slide *out) {
    if (rank < 1 || rank > HG_MAX_WINDOW_RANK)
        return hg_fail(at->err, HG_UNSUPPORTED, "the window has %d axes; expected 1 to %d", rank, HG_MAX_WINDOW_RANK);
    *out = (hg_slide){.rank = rank};
    for (int i = 0; i < rank; i++) {
        out->kernel[i] = kernel[i];
        HG_TRY(hg_slide_check(at, "the kernel's shape", kernel[i], 1));
    }
    HG_TRY(hg_slide_read_list(at, "strides", rank, 1, out->stride));
    return hg_slide_read_list(at, "dilations", rank, 1, out->dilation);
}

static int64_t extent_of(const hg_slide *slide, int axis) {
    return (slide->kernel[axis] - 1) * slide->dilation[axis] + 1;
}

hg_status hg_slide_read_pads(hg_lowering *at, int rank, hg_auto_pad *mode, int64_t *pads) {
    const char *name = hg_node_text(at->node, "auto_pad", "NOTSET");
    *mode = strcmp(name, "SAME_UPPER") == 0   ? HG_PAD_SAME_UPPER
            : strcmp(name, "SAME_LOWER") == 0 ? HG_PAD_SAME_LOWER
                                              : HG_PAD_GIVEN;
    memset(pads, 0, 2 * sizeof *pads * rank);
    if (strcmp(name, "NOTSET") == 0 || !*name) return hg_slide_read_list(at, "pads", 2 * rank, 0, pads);
    if (*mode != HG_PAD_GIVEN || strcmp(name, "VALID") == 0) return HG_OK;
    return hg_fail(at->err, HG_INVALID, "there is no auto_pad \"%s\"", name);
}

static hg_status read_pads(hg_lowering *at, hg_slide *slide) {
    hg_auto_pad mode;
    int64_t pads[2 * HG_MAX_WINDOW_RANK];
    HG_TRY(hg_slide_read_pads(at, slide->rank, &mode, pads));
    const bool is_upper = mode == HG_PAD_SAME_UPPER, is_same = mode != HG_PAD_GIVEN;
    for (int i = 0; i < slide->rank; i++) {
        int64_t last_start = (hg_divide_up(slide->input[i], slide->stride[i]) - 1) * slide->stride[i];
        int64_t total = hg_max(last_start + extent_of(slide, i) - slide->input[i], 0);
        slide->pad_before[i] = is_same ? (total + !is_upper) / 2 : pads[i];
        slide->pad_after[i] = is_same ? total - slide->pad_before[i] : pads[slide->rank + i];
    }
    return HG_OK;
}

hg_status hg_slide_over(hg_lowering *at, hg_slide *slide) {
    const hg_shape *shape = &at->in[0].shape;
    HG_TRY(hg_check_rank(at, 0, slide->rank + 2, slide->rank + 2));
    memcpy(slide->input, shape->dims + 2, slide->rank * sizeof *slide->input);
    HG_TRY(read_pads(at, slide));
    bool rounds_up = hg_node_int(at->node, "ceil_mode", 0);
    for (int i = 0; i < slide->rank; i++) {
        int64_t room = slide->pad_before[i] + slide->input[i] + slide->pad_after[i] - extent_of(slide, i);
        if (slide->input[i] == 0 || room <= (rounds_up ? -slide->stride[i] : -1))
            return hg_fail(at->err, HG_INVALID, "shape %s is too small: axis %d needs at least %" PRId64,
                           hg_shape_format(shape).text, i + 2, hg_max(slide->input[i] - room, 1));
        int64_t steps = rounds_up ? hg_divide_up(room, slide->stride[i]) : room / slide->stride[i];
        /* Rounding up never adds a window that starts past the input. */
        if (rounds_up && steps * slide->stride[i] >= slide->pad_before[i] + slide->input[i]) steps--;
        slide->output[i] = steps + 1;
    }
    return HG_OK;
}

hg_window hg_slide_window(const hg_slide *slide, int64_t images) {
    hg_window window = {images, {1, 1}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, {0, 0}};
    for (int i = 0, axis = 2 - slide->rank; i < slide->rank; i++, axis++) {
        window.input[axis] = slide->input[i];
        window.output[axis] = slide->output[i];
        window.kernel[axis] = slide->kernel[i];
        window.stride[axis] = slide->stride[i];
        window.dilation[axis] = slide->dilation[i];
        window.pad_before[axis] = slide->pad_before[i];
    }
    return window;
}

hg_shape hg_slide_output_shape(const hg_slide *slide, int64_t images, int64_t channels) {
    hg_shape shape = {slide->rank + 2, {images, channels}};
    memcpy(shape.dims + 2, slide->output, slide->rank * sizeof *slide->output);
    return shape;
}
