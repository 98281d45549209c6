#include "gemm/cpu/gemm/input.h"

#include <math.h>
#include <string.h>

#include "gemm/cpu/gemm/windows.h"

enum { ITEM_VALUES = 8192, FEWEST_ITEM_PIXELS = 12 };

/* Beyond any memory, and far enough below the limit that sums of a few such sizes cannot overflow. */
static const int64_t too_many_bytes = (int64_t)1 << 56;

typedef struct {
    const hg_input *input;
    const float *source;
    char *scratch;
    int64_t pixels, item_pixels;
    int64_t scratch_pixel; /* the one that the staged pixels start at */
} stage_job;

/* The first and the last of a run of long rows are read at a worse pace. */
static int64_t item_pixels(const hg_packed_layer *layer) {
    return hg_max(hg_divide_up(ITEM_VALUES, layer->channels), layer->has_means ? 1 : FEWEST_ITEM_PIXELS);
}

static int64_t capped_product(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? too_many_bytes : hg_min(product, too_many_bytes);
}

/* From the first tap of the first output to the last tap of the last. */
static int64_t span(const hg_window *w, int axis) {
    return (w->output[axis] - 1) * w->stride[axis] + (w->kernel[axis] - 1) * w->dilation[axis] + 1;
}

static bool touches_padding(const hg_window *w, int axis) {
    return w->pad_before[axis] != 0 || span(w, axis) > w->input[axis];
}

/* Its pixels are a plain layer's rows, whatever lines they lie in. */
static bool is_pointwise(const hg_window *w) {
    for (int axis = 0; axis < 2; axis++)
        if (w->kernel[axis] > 1 || w->output[axis] != w->input[axis] || touches_padding(w, axis)) return false;
    return true;
}

static void describe_in_place(hg_input *in) {
    const hg_window *w = &in->window;
    in->pixel_bytes = in->source_stride * (int64_t)sizeof(float);
    const int64_t axis_bytes[2] = {w->input[1] * in->pixel_bytes, in->pixel_bytes};
    for (int axis = 0; axis < 2; axis++) {
        in->output_bytes[axis] = hg_min(w->stride[axis], w->input[axis]) * axis_bytes[axis];
        in->tap_bytes[axis] = hg_min(w->dilation[axis], w->input[axis]) * axis_bytes[axis];
    }
    in->group_bytes = in->block_bytes;
    in->image_bytes = w->input[0] * axis_bytes[0];
}

/* The rounding of bytes applies a layer's spreads by itself. */
static bool needs_centring(const hg_packed_layer *layer) {
    return layer->means && (layer->has_means || layer->base.precision != HG_PRECISION_INT8 || layer->kernel->depth < 4);
}

/* Each thread's, for centred rows or for one window. */
static int64_t room_floats(const hg_input *in) {
    const hg_packed_layer *layer = in->layer;
    if (in->is_by_window) return layer->taps * hg_layer_padded_channels(layer);
    return needs_centring(layer) ? item_pixels(layer) * layer->channels : 0;
}

static void lay_out_scratch(hg_input *in, int64_t staged_bytes) {
    const hg_packed_layer *layer = in->layer;
    const int64_t pixels = staged_bytes / in->pixel_bytes,
                  quanta = layer->base.precision == HG_PRECISION_INT8 ? pixels : 0;
    in->quanta_offset = hg_round_up(staged_bytes, HG_LINE_BYTES);
    in->ranges_offset = in->quanta_offset + quanta * sizeof(hg_quantum);
    in->zeros_offset = in->ranges_offset + in->window.images * in->slices * sizeof(hg_range);
    in->centred_offset = hg_round_up(in->zeros_offset + layer->channels * sizeof(float), HG_LINE_BYTES);
    in->products_offset = in->centred_offset + in->threads * room_floats(in) * sizeof(float);
    in->held_offset = hg_round_up(in->products_offset + (layer->means ? pixels : 0) * sizeof(float), HG_LINE_BYTES);
    in->scratch_bytes = in->held_offset + (in->thread_pixels ? in->threads : 0) * HG_LINE_BYTES;
}

static void describe_staged(hg_input *in) {
    const hg_window *w = &in->window;
    const hg_packed_layer *layer = in->layer;
    int64_t axis_bytes = in->pixel_bytes = layer->blocks * in->block_bytes;
    for (int axis = 1; axis >= 0; axis--) {
        in->is_unrolled[axis] = w->output[axis] * w->kernel[axis] <= span(w, axis);
        in->extent[axis] = in->is_unrolled[axis] ? w->output[axis] * w->kernel[axis] : span(w, axis);
        in->output_bytes[axis] = capped_product(in->is_unrolled[axis] ? w->kernel[axis] : w->stride[axis], axis_bytes);
        in->tap_bytes[axis] = capped_product(in->is_unrolled[axis] ? 1 : w->dilation[axis], axis_bytes);
        axis_bytes = capped_product(axis_bytes, in->extent[axis]);
    }
    in->group_bytes = axis_bytes;
    in->image_bytes = capped_product(layer->groups, in->group_bytes);
    in->shares_quanta = layer->base.precision == HG_PRECISION_INT8 && layer->taps > 1 && !layer->base.keeps_integers;
    if (in->shares_quanta)
        in->slices = hg_min(hg_divide_up(in->threads, w->images),
                            hg_divide_up(w->input[0] * w->input[1] * in->source_stride, ITEM_VALUES));
    lay_out_scratch(in, capped_product(w->images, in->image_bytes));
}

static void describe_by_window(hg_input *in) {
    const hg_window *w = &in->window;
    in->tap_bytes[1] = in->block_bytes;
    in->tap_bytes[0] = w->kernel[1] * in->block_bytes;
    in->pixel_bytes = in->output_bytes[1] = in->layer->taps * in->block_bytes;
    in->output_bytes[0] = capped_product(w->output[1], in->pixel_bytes);
    in->group_bytes = in->image_bytes = capped_product(w->output[0], in->output_bytes[0]);
    memcpy(in->extent, w->output, sizeof in->extent);
    lay_out_scratch(in, capped_product(w->images, in->image_bytes));
}

hg_input hg_input_describe(const hg_packed_layer *layer, const hg_step *step, int threads) {
    const hg_gemm_step *gemm = &step->gemm;
    const hg_window one_line = {.images = 1,
                                .input = {1, gemm->m},
                                .output = {1, gemm->m},
                                .kernel = {1, 1},
                                .stride = {1, 1},
                                .dilation = {1, 1}};
    hg_input in = {
        .layer = layer,
        .threads = threads,
        .window = gemm->is_windowed && !is_pointwise(&gemm->window) ? gemm->window : one_line,
        .source_stride = gemm->is_windowed ? layer->groups * layer->channels : step->in[HG_GEMM_A].strides[2],
        .block_bytes = layer->block_words * HG_WORD_BYTES,
    };
    if (layer->base.precision == HG_PRECISION_W8) in.block_bytes += sizeof(hg_quantum);
    in.is_staged =
        layer->means || layer->kernel->depth > 1 || touches_padding(&in.window, 0) || touches_padding(&in.window, 1);
    in.is_by_window = layer->base.precision == HG_PRECISION_INT8 && !layer->base.keeps_integers && layer->groups == 1 &&
                      hg_slides_along_signal(in.window.kernel) && layer->taps <= HG_LONGEST_STAGED_WINDOW;
    if (in.is_by_window)
        describe_by_window(&in);
    else if (in.is_staged)
        describe_staged(&in);
    else
        describe_in_place(&in);
    return in;
}

bool hg_input_can_stage_apart(const hg_input *input) {
    return input->is_by_window || (input->is_staged && input->layer->taps == 1 && input->layer->groups == 1);
}

void hg_input_stage_apart(hg_input *input, int64_t thread_pixels) {
    input->thread_pixels = hg_round_up(thread_pixels, HG_LINE_BYTES / sizeof(hg_quantum));
    lay_out_scratch(input, capped_product(input->threads * input->thread_pixels, input->pixel_bytes));
}

static float *room_of(const stage_job *job, int thread) {
    return (float *)(job->scratch + job->input->centred_offset) + thread * room_floats(job->input);
}

/* Has the run, which starts at that staged pixel, read the thread's own centred copy of it. */
static void centre_run(const stage_job *job, int64_t pixel, hg_pixels *run, int thread) {
    const hg_packed_layer *layer = job->input->layer;
    float *rows = room_of(job, thread);
    float *products = (float *)(job->scratch + job->input->products_offset) + (pixel - job->scratch_pixel);
    for (int64_t i = 0; i < run->count; i++)
        products[i] = layer->kernel->routines->centre(run->from + i * run->from_stride, layer->means, layer->spreads,
                                                      rows + i * layer->channels, layer->channels);
    run->upcoming = run->from + run->count * run->from_stride;
    run->from = rows, run->from_stride = layer->channels;
}

static hg_range *image_range(const stage_job *job, int64_t image) {
    return (hg_range *)(job->scratch + job->input->ranges_offset) + image * job->input->slices;
}

static void measure_slice(void *context, int64_t item, int thread) {
    (void)thread;
    const stage_job *job = context;
    const hg_input *in = job->input;
    int64_t values = in->window.input[0] * in->window.input[1] * in->source_stride, slice = item % in->slices;
    int64_t first = values * slice / in->slices, end = values * (slice + 1) / in->slices;
    image_range(job, 0)[item] =
        in->layer->kernel->routines->measure(job->source + item / in->slices * values + first, end - first);
}

/* Leaves each image's range in place of its first slice's. */
static void measure_images(stage_job *job, hg_pool *pool) {
    const hg_input *in = job->input;
    hg_pool_run(pool, in->window.images * in->slices, measure_slice, job);
    for (int64_t image = 0; image < in->window.images; image++) {
        hg_range *whole = image_range(job, image);
        for (const hg_range *slice = whole + 1; slice < whole + in->slices; slice++) {
            whole->low = fminf(whole->low, slice->low);
            if (isnan(slice->high) || slice->high > whole->high) whole->high = slice->high;
        }
    }
}

/* Where a staged coordinate falls in the image, which may be outside it. */
static int64_t source_coordinate(const hg_input *in, int axis, int64_t staged) {
    const hg_window *w = &in->window;
    if (!in->is_unrolled[axis]) return staged - w->pad_before[axis];
    return staged / w->kernel[axis] * w->stride[axis] + staged % w->kernel[axis] * w->dilation[axis] -
           w->pad_before[axis];
}

/* As if they were all padding. */
static hg_pixels run_from(const stage_job *job, int64_t pixel, int64_t count) {
    const hg_input *in = job->input;
    const hg_packed_layer *layer = in->layer;
    return (hg_pixels){
        .from = (const float *)(job->scratch + in->zeros_offset),
        .count = count,
        .channels = layer->channels,
        .to = job->scratch + (pixel - job->scratch_pixel) * in->pixel_bytes,
        .depth = layer->kernel->depth,
        .blocks = layer->blocks,
        .block_words = layer->block_words,
        .quanta = (hg_quantum *)(job->scratch + in->quanta_offset) + (pixel - job->scratch_pixel),
        .spreads = needs_centring(layer) ? NULL : layer->spreads,
    };
}

/* Stages up to `limit` pixels from `pixel` that are evenly spaced in the source, or all padding. Returns how many. */
static int64_t stage_run(const stage_job *job, int64_t pixel, int64_t limit, int thread) {
    const hg_input *in = job->input;
    const hg_window *w = &in->window;
    const hg_packed_layer *layer = in->layer;
    int64_t line = pixel / in->extent[1], along = pixel % in->extent[1], plane = line / in->extent[0];
    int64_t y = source_coordinate(in, 0, line % in->extent[0]), x = source_coordinate(in, 1, along);
    int64_t image = plane / layer->groups, step = 1, count = hg_min(limit, in->extent[1] - along);
    if (in->is_unrolled[1] && w->kernel[1] == 1) {
        step = w->stride[1];
    } else if (in->is_unrolled[1]) {
        step = w->dilation[1];
        count = hg_min(count, w->kernel[1] - along % w->kernel[1]);
    }
    hg_pixels run = run_from(job, pixel, x < 0 ? hg_min(count, hg_divide_up(-x, step)) : count);
    if (in->shares_quanta) run.range = image_range(job, image);
    if (y >= 0 && y < w->input[0] && x >= 0 && x < w->input[1]) {
        run.from = job->source + ((image * w->input[0] + y) * w->input[1] + x) * in->source_stride +
                   plane % layer->groups * layer->channels;
        run.count = hg_min(count, hg_divide_up(w->input[1] - x, step));
        run.from_stride = hg_min(step, w->input[1]) * in->source_stride;
    }
    if (needs_centring(layer)) centre_run(job, pixel, &run, thread);
    if (layer->base.keeps_integers)
        layer->kernel->routines->stage_on_grid(&run, in->grid);
    else
        layer->kernel->routines->stage[layer->base.precision](&run);
    return run.count;
}

/* A centred layer's may be no more than an item's. */
static void stage_pixels(const stage_job *job, int64_t pixel, int64_t end, int thread) {
    const hg_input *in = job->input;
    if (in->is_by_window)
        hg_windows_stage(in, job->source, room_of(job, thread), pixel, run_from(job, pixel, end - pixel));
    else
        while (pixel < end) pixel += stage_run(job, pixel, end - pixel, thread);
}

static void stage_item(void *context, int64_t item, int thread) {
    const stage_job *job = context;
    stage_pixels(job, item * job->item_pixels, hg_min((item + 1) * job->item_pixels, job->pixels), thread);
}

/* The first of the pixels that a thread has staged. */
static int64_t *held_pixel(const hg_input *in, char *scratch, int64_t thread) {
    return (int64_t *)(scratch + in->held_offset + thread * HG_LINE_BYTES);
}

int64_t hg_input_take(const hg_input *input, const float *source, char *scratch, int thread, int64_t first,
                      int64_t count, const char **starts, hg_quantum *quanta) {
    const int64_t slot = thread * input->thread_pixels, end = first + count;
    const stage_job job = {input, source, scratch, .item_pixels = item_pixels(input->layer),
                           .scratch_pixel = first - slot};
    const int64_t piece = needs_centring(input->layer) ? job.item_pixels : count;
    int64_t *held = held_pixel(input, scratch, thread);
    for (int64_t pixel = first; *held != first && pixel < end; pixel += piece)
        stage_pixels(&job, pixel, hg_min(pixel + piece, end), thread);
    *held = first;
    for (int64_t i = 0; i < count; i++) starts[i] = scratch + (slot + i) * input->pixel_bytes;
    if (input->layer->base.precision == HG_PRECISION_INT8)
        memcpy(quanta, (const hg_quantum *)(scratch + input->quanta_offset) + slot, count * sizeof *quanta);
    return slot;
}

void hg_input_stage(const hg_input *input, const float *source, char *scratch, hg_pool *pool) {
    const hg_packed_layer *layer = input->layer;
    stage_job job = {input, source, scratch, input->window.images * layer->groups * input->extent[0] * input->extent[1],
                     .item_pixels = item_pixels(layer)};
    memset(scratch + input->zeros_offset, 0, layer->channels * sizeof(float));
    if (input->shares_quanta) measure_images(&job, pool);
    if (input->thread_pixels)
        for (int64_t thread = 0; thread < input->threads; thread++) *held_pixel(input, scratch, thread) = -1;
    else
        hg_pool_run(pool, hg_divide_up(job.pixels, job.item_pixels), stage_item, &job);
}

void hg_input_locate(const hg_input *input, const char *data, int64_t group, int64_t first, int64_t count,
                     const char **starts, hg_quantum *quanta) {
    const int64_t height = input->window.output[0], width = input->window.output[1];
    for (int64_t done = 0; done < count;) {
        int64_t line = (first + done) / width, x = (first + done) % width, run = hg_min(count - done, width - x);
        int64_t image = line / height, y = line % height;
        const char *start = data + image * input->image_bytes + group * input->group_bytes + y * input->output_bytes[0];
        const int64_t step_bytes = input->output_bytes[1];
        for (int64_t i = 0; i < run; i++) starts[done + i] = start + (x + i) * step_bytes;
        if (input->layer->base.precision == HG_PRECISION_INT8) {
            /* With one tap it is that of the output's own pixel, and with several that of its image's first. */
            const hg_quantum *staged = (const hg_quantum *)(data + input->quanta_offset);
            staged += (image * input->layer->groups + group) * input->extent[0] * input->extent[1];
            if (input->shares_quanta)
                for (int64_t i = 0; i < run; i++) quanta[done + i] = *staged;
            else
                memcpy(quanta + done, staged + y * input->extent[1] + x, run * sizeof *quanta);
        }
        done += run;
    }
}
