/* An item is a block of patches against a strip of panels. Its points stay in the thread's own scratch, in L2, while
 * the weights stream past. */
#include "gemm/cpu/gemm/winograd.h"

#include <string.h>

#include "gemm/cpu/gemm/check/checksums.h"
#include "gemm/cpu/gemm/check/spare.h"

/* With fewer patches to a block, a Zen 4 waits for the weights. */
enum {
    FEWEST_BLOCK_PATCHES = 3 * HG_TILE_ROWS,
    MOST_BLOCK_PATCHES = 9 * HG_TILE_ROWS,
    LINE_FLOATS = HG_LINE_BYTES / sizeof(float)
};

typedef struct {
    const hg_step *step;
    const hg_packed_layer *layer;
    int64_t outputs, points; /* of a patch; the first along one axis */
    int64_t across[2], patches, blocks, strips, strip_columns;
    /* The scratch is a pixel of zeros, and for each thread [patch][point] inputs and then [patch][point] sums. */
    int64_t point_floats, patch_floats, sum_floats, input_floats, thread_floats;
    hg_sheet_place sheet;
    bool is_spare;
} winograd_plan;

typedef struct {
    int64_t image, y, x;
} patch_corner;

/* Weights that do not stay in L2 come again for each block, so its points then take most of L2. */
static int64_t block_patches(const winograd_plan *plan, int64_t l2_bytes) {
    const hg_packed_layer *layer = plan->layer;
    if (layer->padded_outputs * layer->column_bytes <= l2_bytes / 2) return FEWEST_BLOCK_PATCHES;
    const int64_t patch_bytes = plan->points * (plan->point_floats + layer->kernel->columns) * (int64_t)sizeof(float);
    return hg_min(hg_max(l2_bytes * 3 / 4 / patch_bytes, FEWEST_BLOCK_PATCHES), MOST_BLOCK_PATCHES);
}

static winograd_plan describe(const hg_cpu *cpu, const hg_step *step) {
    const hg_window *w = &step->gemm.window;
    const hg_packed_layer *layer = (const hg_packed_layer *)step->gemm.packed;
    const int64_t threads = hg_pool_threads(cpu->pool), panels = hg_divide_up(layer->outputs, layer->kernel->columns);
    const int64_t outputs = layer->patch_side - 2;
    winograd_plan plan = {
        .step = step,
        .layer = layer,
        .outputs = outputs,
        .points = hg_layer_points(layer),
        .across = {hg_divide_up(w->output[0], outputs), hg_divide_up(w->output[1], outputs)},
        /* The extra line keeps the points out of each other's cache sets. */
        .point_floats = hg_round_up(layer->channels, LINE_FLOATS) + LINE_FLOATS,
    };
    plan.patches = w->images * plan.across[0] * plan.across[1];
    plan.blocks = hg_divide_up(plan.patches, block_patches(&plan, (int64_t)cpu->l2_bytes));
    if (plan.blocks * panels < threads || plan.blocks > threads)
        plan.blocks = hg_min(hg_round_up(plan.blocks, threads), hg_divide_up(plan.patches, HG_TILE_ROWS));
    int64_t strip_panels = hg_divide_up(panels, hg_divide_up(threads, plan.blocks));
    plan.strips = hg_divide_up(panels, strip_panels);
    plan.strip_columns = strip_panels * layer->kernel->columns;
    plan.patch_floats = plan.points * plan.point_floats + LINE_FLOATS;
    plan.sum_floats = plan.points * layer->kernel->columns + LINE_FLOATS;
    plan.input_floats = hg_divide_up(plan.patches, plan.blocks) * plan.patch_floats;
    plan.thread_floats = plan.input_floats + hg_divide_up(plan.patches, plan.blocks) * plan.sum_floats;
    const int64_t used_bytes = (plan.point_floats + threads * plan.thread_floats) * (int64_t)sizeof(float);
    plan.sheet = hg_sheet_after(used_bytes, layer, plan.patches, plan.strips);
    return plan;
}

size_t hg_winograd_scratch_bytes(const hg_cpu *cpu, const hg_step *step) {
    return describe(cpu, step).sheet.end_offset;
}

static patch_corner corner_of(const winograd_plan *plan, int64_t patch) {
    int64_t line = patch / plan->across[1];
    return (patch_corner){line / plan->across[0], line % plan->across[0] * plan->outputs,
                          patch % plan->across[1] * plan->outputs};
}

static void transform_patch(const winograd_plan *plan, int64_t patch, float *points) {
    const hg_window *w = &plan->step->gemm.window;
    const int64_t channels = plan->layer->channels;
    const patch_corner corner = corner_of(plan, patch);
    const float *image =
        (const float *)plan->step->in[HG_GEMM_A].data + corner.image * w->input[0] * w->input[1] * channels;
    const int side = plan->layer->patch_side;
    const float *pixels[HG_PATCH_POINTS];
    for (int i = 0; i < side; i++) {
        for (int j = 0; j < side; j++) {
            int64_t y = corner.y + i - w->pad_before[0], x = corner.x + j - w->pad_before[1];
            bool is_inside = y >= 0 && y < w->input[0] && x >= 0 && x < w->input[1];
            pixels[i * side + j] = is_inside ? image + (y * w->input[1] + x) * channels : plan->step->scratch;
        }
    }
    plan->layer->kernel->routines->winograd_input(side, pixels, channels, points, plan->point_floats);
}

static void multiply_points(const winograd_plan *plan, const char *const *starts, int64_t patches, int64_t column,
                            float *sums, float *row_lanes) {
    const hg_packed_layer *layer = plan->layer;
    const hg_kernel *kernel = layer->kernel;
    const int64_t width = hg_min(kernel->columns, layer->padded_outputs - column);
    const int64_t tiles = hg_divide_up(patches, HG_TILE_ROWS), point_bytes = layer->channels * width * HG_WORD_BYTES;
    hg_segment segment = {.words = layer->channels};
    hg_tile t = {
        .columns = (int)width,
        .segments = &segment,
        .segment_count = 1,
        .weights = layer->panels + column * layer->column_bytes,
        .out_stride = plan->sum_floats,
        .pauses = true,
    };
    for (int point = 0; point < plan->points; point++, t.weights += point_bytes) {
        segment.offset_bytes = point * plan->point_floats * HG_WORD_BYTES;
        t.upcoming[1] = (hg_stream){t.weights, 0};
        hg_streams_aim(t.upcoming, t.weights + point_bytes, point_bytes, width * HG_WORD_BYTES, tiles);
        for (int64_t tile = 0, row = 0; tile < tiles; tile++, row += t.rows) {
            t.rows = (int)hg_divide_up(patches - row, tiles - tile);
            t.row_starts = starts + row;
            t.out = sums + row * t.out_stride + point * kernel->columns;
            if (row_lanes) t.row_lanes = row_lanes + row * kernel->lanes;
            plan->is_spare ? hg_spare_tile(kernel, &t) : kernel->tile(&t);
            hg_streams_advance(t.upcoming, segment.words);
        }
    }
}

static void finish_patch(const winograd_plan *plan, int64_t patch, int64_t column, const float *sums) {
    const hg_step *step = plan->step;
    const hg_kernel *kernel = plan->layer->kernel;
    const hg_operand *residual = &step->in[HG_GEMM_RESIDUAL];
    const int64_t *output = step->gemm.window.output;
    const patch_corner corner = corner_of(plan, patch);
    const int64_t pixel = (corner.image * output[0] + corner.y) * output[1] + corner.x;
    const hg_patch p = {
        .sums = sums,
        .side = plan->layer->patch_side,
        .sums_stride = kernel->columns,
        .channels = hg_min(kernel->columns, plan->layer->outputs - column),
        .size = {hg_min(plan->outputs, output[0] - corner.y), hg_min(plan->outputs, output[1] - corner.x)},
        .image_width = output[1],
        .least = hg_activation_least(step->gemm.activation),
        .bias = plan->layer->bias + column,
        .residual = residual->data ? (const float *)residual->data + pixel * residual->strides[2] + column : NULL,
        .residual_stride = residual->strides[2],
        .out = (float *)step->out.data + pixel * step->out.strides[2] + column,
        .out_stride = step->out.strides[2],
    };
    kernel->routines->winograd_output(&p);
    if (!hg_activation_needs_pass(step->gemm.activation)) return;
    for (int64_t y = 0; y < p.size[0]; y++)
        kernel->routines->activate(step->gemm.activation, p.out + y * output[1] * p.out_stride, p.out_stride, p.size[1],
                                   p.channels);
}

/* Of the patches from `first`, whose points are at `starts`. As in any GEMM, the first strip has the expected sums. */
static void note_sums(const winograd_plan *plan, int64_t strip, const char *const *starts, int64_t first,
                      int64_t patches, float *row_lanes) {
    const hg_kernel *kernel = plan->layer->kernel;
    hg_segment points[HG_PATCH_POINTS];
    for (int i = 0; i < plan->points; i++)
        points[i] = (hg_segment){i * plan->point_floats * HG_WORD_BYTES, plan->layer->channels};
    for (int64_t i = 0; i < patches; i += HG_TILE_ROWS) {
        hg_row_check check = {(int)hg_min(HG_TILE_ROWS, patches - i), starts + i, points, plan->points,
                              .row_lanes = row_lanes + i * kernel->lanes};
        hg_sheet_aim(&plan->sheet, plan->step->scratch, plan->layer, 0, strip, first + i, &check);
        hg_check_rows(plan->layer, &check);
    }
}

static void run_item(void *context, int64_t item, int thread) {
    const winograd_plan *plan = context;
    const int64_t block = item / plan->strips, first = plan->patches * block / plan->blocks;
    const int64_t patches = plan->patches * (block + 1) / plan->blocks - first, columns = plan->layer->kernel->columns;
    float *inputs = (float *)plan->step->scratch + plan->point_floats + thread * plan->thread_floats;
    float *sums = inputs + plan->input_floats;
    const int64_t strip = item % plan->strips;
    const char *starts[MOST_BLOCK_PATCHES];
    _Alignas(HG_LINE_BYTES) float lanes[MOST_BLOCK_PATCHES * HG_MOST_LANES];
    float *row_lanes = plan->sheet.parts ? memset(lanes, 0, sizeof lanes) : NULL;
    for (int64_t i = 0; i < patches; i++) {
        float *points = inputs + i * plan->patch_floats;
        transform_patch(plan, first + i, points);
        starts[i] = (const char *)points;
    }
    int64_t column = strip * plan->strip_columns;
    for (int64_t end = hg_min(column + plan->strip_columns, plan->layer->outputs); column < end; column += columns) {
        multiply_points(plan, starts, patches, column, sums, row_lanes);
        for (int64_t i = 0; i < patches; i++) finish_patch(plan, first + i, column, sums + i * plan->sum_floats);
    }
    if (row_lanes) note_sums(plan, strip, starts, first, patches, row_lanes);
}

hg_row_verdict hg_winograd_run(const hg_cpu *cpu, const hg_step *step, bool is_spare) {
    winograd_plan plan = describe(cpu, step);
    plan.is_spare = is_spare;
    memset(step->scratch, 0, plan.point_floats * sizeof(float));
    hg_pool_run(cpu->pool, plan.blocks * plan.strips, run_item, &plan);
    return hg_sheet_judge(&plan.sheet, step->scratch, plan.layer);
}
