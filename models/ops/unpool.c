/* Operators that put windows' elements back into an image. */
#include <string.h>

#include "models/ops/compose.h"
#include "models/ops/op.h"
#include "models/ops/scatter.h"
#include "models/ops/window.h"

static hg_status unpooled_shape(hg_lowering *at, hg_shape *out) {
    hg_int_list kernel, strides, pads;
    HG_TRY(hg_read_ints(at, -1, "kernel_shape", &kernel));
    HG_TRY(hg_read_ints(at, -1, "strides", &strides));
    HG_TRY(hg_read_ints(at, -1, "pads", &pads));
    HG_TRY(hg_check_rank(at, 0, kernel.count + 2, kernel.count + 2));
    *out = at->in[0].shape;
    for (int i = 0; i < kernel.count; i++) {
        int64_t *dim = &out->dims[2 + i];
        const int64_t stride = strides.is_given ? strides.items[i] : 1;
        const int64_t before = pads.items[i], after = pads.items[kernel.count + i];
        if ((uint64_t)(kernel.items[i] | stride | before | after) > INT32_MAX || *dim > INT32_MAX || stride == 0)
            return hg_fail(at->err, HG_INVALID, "the window does not fit axis %d", 2 + i);
        *dim = (*dim - 1) * stride + kernel.items[i] - before - after;
    }
    return HG_OK;
}

static hg_status lower_max_unpool(hg_lowering *at) {
    const hg_view *x = &at->in[0];
    hg_shape shape;
    hg_view zeros, indices;
    HG_TRY(at->in[2].buffer ? hg_read_shape(at, 2, "output_shape", &shape) : unpooled_shape(at, &shape));
    HG_TRY(hg_check_has_shape(at, 1, "I", x->shape));
    HG_TRY(hg_emit_indices(at, 1, &indices));
    HG_TRY(hg_new_filled(at, hg_view_type(x), 0, &shape, &zeros));
    return hg_emit_scatter(at, &zeros, &indices, x, HG_FN_IDENTITY, &at->out[0]);
}

/* The pixel under each tap of each window, as [taps, windows]. Padding is the pixel after the last. */
static void find_pixels(const hg_slide *s, const hg_shape *table, int64_t pixels, int64_t *out) {
    for (int64_t i = 0; i < table->dims[0] * table->dims[1]; i++) {
        int64_t tap = i / table->dims[1], window = i % table->dims[1], pixel = 0;
        for (int64_t axis = s->rank - 1, span = 1; axis >= 0 && pixel < pixels; span *= s->input[axis--]) {
            const int64_t place = window % s->output[axis] * s->stride[axis] - s->pad_before[axis] +
                                  tap % s->kernel[axis] * s->dilation[axis];
            pixel = place >= 0 && place < s->input[axis] ? pixel + place * span : pixels;
            window /= s->output[axis];
            tap /= s->kernel[axis];
        }
        out[i] = pixel;
    }
}

/* The slide of the convolution that the columns would have been cut for. */
static hg_status read_blocks(hg_lowering *at, hg_slide *slide, hg_shape *image) {
    hg_int_list sizes, block;
    HG_TRY(hg_check_rank(at, 0, 3, 3));
    HG_TRY(hg_read_ints(at, 1, "image_shape", &sizes));
    HG_TRY(hg_read_ints(at, 2, "block_shape", &block));
    HG_TRY(hg_slide_read(at, block.count, block.items, slide));
    HG_TRY(hg_check_has_shape(at, 1, "image_shape", (hg_shape){1, {block.count}}));
    *image = (hg_shape){2 + sizes.count, {1, 1}};
    memcpy(image->dims + 2, sizes.items, sizes.count * sizeof *sizes.items);
    HG_TRY(hg_check_shape(at, image));
    hg_lowering over_image = *at;
    over_image.in = &(hg_view){.shape = *image};
    return hg_slide_over(&over_image, slide);
}

static hg_status lower_col2im(hg_lowering *at) {
    const hg_view *x = &at->in[0];
    hg_slide slide;
    hg_shape image;
    HG_TRY(read_blocks(at, &slide, &image));
    const hg_shape windows = hg_slide_output_shape(&slide, 1, 1);
    hg_shape table = {2, {1, hg_shape_elements(&windows)}};
    for (int i = 0; i < slide.rank; i++) table.dims[0] *= slide.kernel[i];
    const int64_t pixels = hg_shape_elements(&image), batch = x->shape.dims[0];
    const int64_t channels = x->shape.dims[1] / table.dims[0];
    HG_TRY(hg_check_has_shape(at, 0, "the input", (hg_shape){3, {batch, channels * table.dims[0], table.dims[1]}}));
    hg_view indices, columns, sums;
    HG_TRY(hg_new_known(at, HG_I64, &table, &indices));
    find_pixels(&slide, &table, pixels, indices.buffer->data);
    HG_TRY(hg_emit_reshape(at, x, &(hg_shape){4, {batch, channels, table.dims[0], table.dims[1]}}, &columns));
    columns = hg_view_permute(&columns, (hg_order){{2, 3, 0, 1}});
    HG_TRY(hg_new_filled(at, hg_view_type(x), 0, &(hg_shape){3, {pixels + 1, batch, channels}}, &sums));
    HG_TRY(hg_emit_scatter(at, &sums, &indices, &columns, HG_FN_ADD, &sums));
    sums = hg_view_slice(&sums, 0, 0, pixels, 1);
    sums = hg_view_permute(&sums, (hg_order){{1, 2, 0}});
    image.dims[0] = batch, image.dims[1] = channels;
    at->kept_rows = 1;
    return hg_emit_reshape(at, &sums, &image, &at->out[0]);
}

static const hg_op ops[] = {
    {"MaxUnpool", {2, 3}, lower_max_unpool, "kernel_shape:I pads:I strides:I", .bind_inputs = 1 << 2},
    {"Col2Im",
     {3, 3},
     lower_col2im,
     "dilations:I pads:I strides:I",
     .bind_inputs = ~1u,
     .limits = "windows of over three axes"},
};

const hg_op_family hg_unpool_ops = {ops, HG_COUNT(ops), "pooling"};
