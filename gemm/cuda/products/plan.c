/* Chooses how a GEMM step runs. cuBLASLt takes plain products, our tile kernel takes windows and shallow layers that
 * would need a second pass, and our block kernel takes few rows against w8 or w4. The thresholds come from timing the
 * layers of ResNet-50 and MiniLM each way on an H100. */
#include "gemm/cuda/products/plan.h"

#include "gemm/cuda/products/f64.h"

enum {
    OUTER_SCALES_CAPABILITY = 90, /* the only one where cuBLASLt scales fp8 by rows and columns */
    SCALE_PART_BYTES = 16 << 10,
    SPLIT_MIN_SLABS = 4,
    SPLIT_LAYER_SLABS = 16, /* on tensor cores, a shallower layer is done before a second launch would be */
    MAX_SPLITS = 16,
    FUSED_WIDE_DEPTH = 256,
    FUSED_NARROW_DEPTH = 1024,
    FUSED_INT8_DEPTH = 2048,
};

typedef struct {
    hg_cuda_plan *plan;
    const hg_cuda_card *card;
    const hg_step *step;
    const hg_cuda_weights *weights; /* NULL when b comes at run time */
    hg_precision precision;         /* of the operands as they are multiplied */
    int64_t batch[2];
    bool is_cautious, is_checked;
    hg_operand a; /* a convolution's has a row to a pixel */
    hg_cuda_epilogue epilogue;
} planner;

/* NULL while the scratch is only being sized. */
static void *take_scratch(planner *p, int64_t bytes) {
    size_t offset = p->plan->scratch_bytes;
    p->plan->scratch_bytes += hg_round_up(bytes, HG_DEVICE_ALIGNMENT);
    return p->step->scratch ? (char *)p->step->scratch + offset : NULL;
}

static bool is_whole_chunks(int64_t count, hg_type type) {
    return count * (int64_t)hg_type_bytes(type) % HG_CUDA_CHUNK_BYTES == 0;
}

static bool is_chunk_aligned(const void *address) { return (uintptr_t)address % HG_CUDA_CHUNK_BYTES == 0; }

static bool has_products_type(const planner *p, const hg_operand *operand) {
    return !hg_cuda_is_quantised(p->precision) && operand->type == hg_cuda_real_type(p->precision);
}

/* Whether the rows of the GEMM are the input's pixels as they lie. */
static bool is_plain(const planner *p) {
    const hg_window *window = &p->step->gemm.window;
    if (!p->step->gemm.is_windowed) return true;
    for (int axis = 0; axis < 2; axis++)
        if (window->kernel[axis] != 1 || window->stride[axis] != 1 || window->pad_before[axis] != 0 ||
            window->input[axis] != window->output[axis])
            return false;
    return p->weights->groups == 1;
}

/* Completes a staging with its place in the scratch. It is launched only if `is_needed`. */
static const hg_cuda_staging *add_staging(planner *p, hg_cuda_staging staging, bool is_needed) {
    const int64_t row_bytes = staging.cells * staging.cell_pitch * hg_cuda_element_bytes(p->precision);
    staging.precision = p->precision;
    staging.to = take_scratch(p, staging.batch[0] * staging.batch[1] * staging.rows * row_bytes);
    if (hg_cuda_is_quantised(p->precision)) {
        const hg_gemm_step *gemm = &p->step->gemm;
        const int64_t scales = gemm->is_windowed ? gemm->window.images : gemm->m;
        staging.rows_per_scale = staging.rows / scales;
        staging.scale_parts =
            hg_min(hg_divide_up(staging.rows_per_scale * row_bytes, SCALE_PART_BYTES), HG_CUDA_MAX_SCALE_PARTS);
        staging.scales = take_scratch(p, scales * (int64_t)sizeof(float));
        staging.part_scales = take_scratch(p, scales * staging.scale_parts * (int64_t)sizeof(float));
        p->epilogue.row_scales = staging.scales;
        p->epilogue.rows_per_scale = gemm->m / scales;
        p->epilogue.column_scales = p->weights->scales;
    }
    hg_cuda_staging *slot = &p->plan->stagings[p->plan->staging_count];
    *slot = staging;
    p->plan->staging_count += is_needed;
    return slot;
}

/* Gives the staged copy if `is_needed`, and otherwise the operand. */
static hg_operand stage_rows(planner *p, const hg_operand *from, int64_t rows, int64_t length, bool is_needed) {
    const int64_t pitch = hg_cuda_whole_chunks(length, p->precision);
    /* What is shared by the whole batch is copied once. */
    const bool is_shared = from->strides[0] == 0 && from->strides[1] == 0;
    const hg_cuda_staging staging = {.from = *from,
                                     .batch = {is_shared ? 1 : p->batch[0], is_shared ? 1 : p->batch[1]},
                                     .rows = rows,
                                     .row_length = length,
                                     .cells = 1,
                                     .run = length,
                                     .cell_pitch = pitch};
    void *copy = add_staging(p, staging, is_needed)->to;
    if (!is_needed) return *from;
    const int64_t matrix = is_shared ? 0 : rows * pitch;
    return (hg_operand){copy, hg_cuda_real_type(p->precision), {p->batch[1] * matrix, matrix, pitch, 1}};
}

/* Room for sums on their way to a finishing pass. */
static hg_operand take_sums(planner *p, hg_type type, int64_t splits) {
    const hg_gemm_step *gemm = &p->step->gemm;
    const int64_t pitch = hg_round_up(gemm->n, HG_CUDA_UNIT_OUTPUTS), matrix = gemm->m * pitch;
    void *sums = take_scratch(p, splits * p->batch[0] * p->batch[1] * matrix * (int64_t)hg_type_bytes(type));
    return (hg_operand){sums, type, {p->batch[1] * matrix, matrix, pitch, 1}};
}

static void add_finishing(planner *p, hg_operand sums, int64_t splits, hg_cuda_epilogue epilogue) {
    p->plan->needs_finishing = true;
    p->plan->finishing = (hg_cuda_finishing){.sums = sums,
                                             .batch = {p->batch[0], p->batch[1]},
                                             .rows = p->step->gemm.m,
                                             .columns = p->step->gemm.n,
                                             .splits = splits,
                                             .split_stride = sums.strides[1],
                                             .epilogue = epilogue};
}

static void plan_blocks(planner *p) {
    const hg_gemm_step *gemm = &p->step->gemm;
    const bool is_readable = (p->a.type == HG_F32 || has_products_type(p, &p->a)) && gemm->k % 8 == 0 &&
                             is_whole_chunks(p->a.strides[2], p->a.type) && is_chunk_aligned(p->a.data);
    p->plan->route = HG_CUDA_BY_BLOCKS;
    p->plan->few_rows.a = stage_rows(p, &p->a, gemm->m, gemm->k, !is_readable);
    p->plan->few_rows.rows = gemm->m;
    p->plan->few_rows.depth = hg_round_up(gemm->k, 8);
    p->plan->few_rows.epilogue = p->epilogue;
    if (!p->is_checked) return;
    p->plan->few_rows.epilogue = (hg_cuda_epilogue){.out = take_sums(p, HG_F32, 1)};
    add_finishing(p, p->plan->few_rows.epilogue.out, 1, p->epilogue);
}

static void feed_tiles_rows(planner *p, hg_cuda_convolution *tiles) {
    const hg_gemm_step *gemm = &p->step->gemm;
    /* Even a partial copy counts as a read of its whole chunk, so a ragged row is staged. */
    const bool is_readable = has_products_type(p, &p->a) && is_whole_chunks(p->a.strides[2] | gemm->k, p->a.type) &&
                             is_chunk_aligned(p->a.data);
    const hg_operand a = stage_rows(p, &p->a, gemm->m, gemm->k, !is_readable);
    tiles->window = (hg_window){gemm->m, {1, 1}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, {0, 0}};
    tiles->pixels = a.data;
    tiles->pixel_bytes = a.strides[2] * hg_cuda_element_bytes(p->precision);
    tiles->last_cell_bytes = tiles->cell_bytes;
}

static void feed_tiles_images(planner *p, hg_cuda_convolution *tiles) {
    const hg_cuda_weights *weights = p->weights;
    const hg_window *window = &p->step->gemm.window;
    const int64_t fold = weights->fold, channels = weights->channels, row_cells = window->input[1] * weights->groups;
    hg_cuda_staging staging = {.from = {p->a.data, p->a.type, {0, 0, row_cells * channels}},
                               .batch = {1, 1},
                               .rows = window->images * window->input[0],
                               .row_length = row_cells * channels,
                               .cells = row_cells,
                               .cell_step = fold * channels,
                               .run = hg_min(fold, window->kernel[1]) * channels,
                               .cell_pitch = weights->cell_pitch};
    tiles->window = *window;
    if (fold > 1) {
        /* Staging also pads the left edge, so that each window starts on a cell. */
        staging.shift = window->pad_before[1] * channels;
        staging.cells = tiles->window.input[1] = window->output[1] + weights->taps_across - 1;
        tiles->window.kernel[1] = weights->taps_across;
        tiles->window.stride[1] = 1;
        tiles->window.pad_before[1] = 0;
    }
    const bool is_readable =
        has_products_type(p, &p->a) && is_whole_chunks(channels, p->a.type) && is_chunk_aligned(p->a.data);
    const void *copy = add_staging(p, staging, !is_readable)->to;
    tiles->pixels = is_readable ? p->a.data : copy;
    tiles->pixel_bytes = weights->groups * tiles->cell_bytes;
    tiles->last_cell_bytes =
        (window->kernel[1] - (weights->taps_across - 1) * fold) * channels * hg_cuda_element_bytes(p->precision);
}

static int64_t count_tiles(const planner *p, int64_t side) {
    return hg_divide_up(p->step->gemm.m, side) * hg_divide_up(p->weights->outputs, side) * p->weights->groups;
}

/* Large tiles read half as much, which pays on tensor cores while most of the card has work. If even small ones leave
 * it idle, k is split too. */
static void choose_tile(const planner *p, hg_cuda_convolution *tiles) {
    const int64_t multiprocessors = p->card->multiprocessors, slabs = tiles->depth_bytes / HG_CUDA_SLAB_BYTES;
    const bool has_tensor_cores = p->precision != HG_PRECISION_F32;
    const bool fills_large =
        hg_round_up(tiles->outputs, HG_CUDA_LARGE_TILE) * 8 <= hg_round_up(tiles->outputs, HG_CUDA_SMALL_TILE) * 9;
    tiles->is_large = has_tensor_cores && fills_large && 3 * count_tiles(p, HG_CUDA_LARGE_TILE) >= 2 * multiprocessors;
    tiles->splits = 1;
    if (tiles->is_large || (has_tensor_cores && slabs < SPLIT_LAYER_SLABS)) return;
    const int64_t room = multiprocessors / count_tiles(p, HG_CUDA_SMALL_TILE);
    tiles->splits = hg_max(1, hg_min(hg_min(room, slabs / SPLIT_MIN_SLABS), MAX_SPLITS));
}

static void plan_tiles(planner *p) {
    const hg_cuda_weights *weights = p->weights;
    hg_cuda_convolution *tiles = &p->plan->tiles;
    p->plan->route = HG_CUDA_BY_TILES;
    *tiles = (hg_cuda_convolution){.precision = p->precision,
                                   .weights = weights->values,
                                   .cell_bytes = weights->cell_pitch * hg_cuda_element_bytes(p->precision),
                                   .groups = weights->groups,
                                   .outputs = weights->outputs,
                                   .depth_bytes = weights->row_pitch * hg_cuda_element_bytes(p->precision)};
    if (p->step->gemm.is_windowed)
        feed_tiles_images(p, tiles);
    else
        feed_tiles_rows(p, tiles);
    choose_tile(p, tiles);
    tiles->epilogue = p->epilogue;
    if (tiles->splits == 1 && !p->is_checked) return;
    tiles->epilogue = (hg_cuda_epilogue){.out = take_sums(p, HG_F32, tiles->splits)};
    add_finishing(p, tiles->epilogue.out, tiles->splits, p->epilogue);
}

/* The library has one batch stride, and rows that do not overlap. */
static bool view_as_matrix(const planner *p, const hg_operand *operand, int64_t rows, int64_t length,
                           hg_blas_matrix *out) {
    const int64_t *strides = operand->strides;
    out->data = operand->data;
    out->pitch = rows > 1 ? strides[2] : hg_round_up(length, HG_CUDA_CHUNK_BYTES);
    out->batch_stride = p->batch[1] > 1 ? strides[1] : p->batch[0] > 1 ? strides[0] : 0;
    return out->pitch >= length && out->pitch <= INT32_MAX && out->batch_stride >= 0 &&
           (p->batch[0] == 1 || strides[0] == p->batch[1] * out->batch_stride);
}

static hg_blas_matrix feed_library(planner *p, const hg_operand *operand, int64_t rows, int64_t length) {
    hg_blas_matrix matrix;
    /* Tensor cores are several times slower on rows that are not aligned. */
    if (view_as_matrix(p, operand, rows, length, &matrix) && has_products_type(p, operand) &&
        (p->precision == HG_PRECISION_F32 || is_whole_chunks(matrix.pitch | matrix.batch_stride, operand->type)))
        return matrix;
    const hg_operand copy = stage_rows(p, operand, rows, length, true);
    return (hg_blas_matrix){copy.data, copy.strides[2], copy.strides[1]};
}

static void feed_library_b(planner *p, hg_blas_gemm *library) {
    const hg_cuda_weights *weights = p->weights;
    if (weights) {
        library->b = (hg_blas_matrix){weights->values, weights->row_pitch, 0};
        if (p->plan->blocks)
            library->b.data = take_scratch(p, weights->padded_outputs * weights->row_pitch * (int64_t)sizeof(uint16_t));
        return;
    }
    hg_operand b = p->step->in[HG_GEMM_B];
    library->is_b_depth_major = b.strides[3] == 1;
    if (library->is_b_depth_major) {
        library->b = feed_library(p, &b, library->k, library->n);
    } else {
        b.strides[2] = b.strides[3];
        library->b = feed_library(p, &b, library->n, library->k);
    }
}

/* Whether the library can write the step's output itself, with all of the epilogue but the activation. */
static bool library_writes_out(const planner *p, hg_blas_matrix *out, hg_blas_matrix *residual) {
    const hg_gemm_step *gemm = &p->step->gemm;
    const hg_cuda_epilogue *epilogue = &p->epilogue;
    const hg_type type = epilogue->out.type;
    *residual = (hg_blas_matrix){0};
    if (!view_as_matrix(p, &epilogue->out, gemm->m, gemm->n, out)) return false;
    if (epilogue->residual.data &&
        (epilogue->residual.type != type || !view_as_matrix(p, &epilogue->residual, gemm->m, gemm->n, residual)))
        return false;
    if (p->precision == HG_PRECISION_F32) return type == HG_F32;
    if (!is_whole_chunks(out->pitch | out->batch_stride | residual->pitch | residual->batch_stride, type)) return false;
    if (p->precision == HG_PRECISION_FP8)
        return p->card->capability == OUTER_SCALES_CAPABILITY && !p->is_cautious && type != HG_F16 &&
               gemm->n == p->weights->padded_outputs && is_chunk_aligned(out->data) && is_chunk_aligned(residual->data);
    return p->precision != HG_PRECISION_INT8 && (type == HG_F32 || type == hg_cuda_real_type(p->precision));
}

static void plan_library(planner *p) {
    const hg_gemm_step *gemm = &p->step->gemm;
    const hg_cuda_epilogue *epilogue = &p->epilogue;
    hg_blas_gemm *library = &p->plan->library;
    p->plan->route = HG_CUDA_BY_LIBRARY;
    *library = (hg_blas_gemm){.precision = p->precision,
                              .batch = p->batch[0] * p->batch[1],
                              .m = gemm->m,
                              .n = gemm->n,
                              .k = gemm->k,
                              .alpha = p->weights ? 1 : gemm->alpha};
    library->a = feed_library(p, &p->a, gemm->m, gemm->k);
    feed_library_b(p, library);
    const bool is_quantised = hg_cuda_is_quantised(p->precision);
    if (is_quantised) library->k = library->a.pitch;

    if (p->is_checked || !library_writes_out(p, &library->out, &library->residual)) {
        library->out_type = p->precision == HG_PRECISION_INT8 ? HG_I32 : HG_F32;
        const hg_operand sums = take_sums(p, library->out_type, 1);
        library->out = (hg_blas_matrix){sums.data, sums.strides[2], sums.strides[1]};
        library->residual = (hg_blas_matrix){0};
        if (p->weights) library->n = p->weights->padded_outputs;
        add_finishing(p, sums, 1, *epilogue);
        return;
    }
    library->out_type = epilogue->out.type;
    if (p->weights)
        library->bias = library->out_type == HG_F32 && !is_quantised ? p->weights->bias : p->weights->half_bias;
    library->a_scales = epilogue->row_scales;
    library->b_scales = epilogue->column_scales;
    /* The library's own activations are not ours: its ReLU is a maximum, which may drop NaN. */
    if (epilogue->activation != HG_FN_IDENTITY)
        add_finishing(p, epilogue->out, 1,
                      (hg_cuda_epilogue){.out = epilogue->out, .activation = epilogue->activation});
}

/* Whether a second pass over the output would cost more than the library's quicker products save. */
static bool gains_by_fusing(const planner *p) {
    /* The library's int8 always needs that pass, to rescale. */
    if (p->precision == HG_PRECISION_INT8 && p->step->gemm.m >= HG_CUDA_LARGE_TILE)
        return p->step->gemm.k <= FUSED_INT8_DEPTH;
    const int64_t max_depth = hg_cuda_element_bytes(p->precision) == 4 ? FUSED_WIDE_DEPTH : FUSED_NARROW_DEPTH;
    return p->epilogue.activation != HG_FN_IDENTITY && p->step->gemm.k <= max_depth;
}

static hg_cuda_route choose_route(const planner *p) {
    if (p->plan->blocks) return p->step->gemm.m <= HG_CUDA_BLOCK_MAX_ROWS ? HG_CUDA_BY_BLOCKS : HG_CUDA_BY_LIBRARY;
    if (!p->weights || p->precision == HG_PRECISION_FP8) return HG_CUDA_BY_LIBRARY;
    return is_plain(p) && !p->is_cautious && !gains_by_fusing(p) ? HG_CUDA_BY_LIBRARY : HG_CUDA_BY_TILES;
}

/* A stride along an axis of one element may be anything, and would only spoil alignment. */
static hg_operand without_idle_strides(const planner *p, hg_operand operand) {
    for (int axis = 0; axis < 2; axis++)
        if (p->batch[axis] == 1) operand.strides[axis] = 0;
    if (p->step->gemm.m == 1) operand.strides[2] = 0;
    return operand;
}

void hg_cuda_plan_gemm(hg_cuda_plan *plan, const hg_cuda_device *device, const hg_step *step, bool is_cautious) {
    const hg_gemm_step *gemm = &step->gemm;
    const hg_cuda_weights *weights = (const hg_cuda_weights *)gemm->packed;
    if (step->out.type == HG_F64) {
        *plan = hg_cuda_plan_f64(step);
        return;
    }
    *plan = (hg_cuda_plan){0};
    planner p = {.plan = plan,
                 .card = &device->card,
                 .step = step,
                 .weights = weights,
                 .precision = weights ? weights->base.precision : step->precision,
                 .batch = {weights ? 1 : gemm->batch[0], weights ? 1 : gemm->batch[1]},
                 .is_cautious = is_cautious,
                 .is_checked = device->base.checks != NULL};
    if (weights && hg_cuda_is_blocked(p.precision)) plan->blocks = &weights->blocks;
    if (hg_cuda_is_blocked(p.precision) || (!weights && hg_cuda_is_quantised(p.precision)))
        p.precision = hg_cuda_half_precision(&device->base);
    p.a = without_idle_strides(&p, step->in[HG_GEMM_A]);
    if (gemm->is_windowed) p.a.strides[2] = gemm->k;
    p.epilogue = (hg_cuda_epilogue){.out = without_idle_strides(&p, step->out),
                                    .residual = without_idle_strides(&p, step->in[HG_GEMM_RESIDUAL]),
                                    .bias = weights ? weights->bias : NULL,
                                    .activation = gemm->activation};
    const hg_cuda_route route = choose_route(&p);
    if (route == HG_CUDA_BY_BLOCKS)
        plan_blocks(&p);
    else if (route == HG_CUDA_BY_TILES)
        plan_tiles(&p);
    else
        plan_library(&p);
}
