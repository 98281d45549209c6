#include "gemm/cpu/gemm/grids.h"

#include "gemm/cpu/gemm/check/spare.h"

enum { MOST_SLICES = 64, SLICE_VALUES = 16384 };

typedef struct {
    const hg_gemm_routines *routines;
    const float *data;
    int64_t rows, length, stride, slices;
    hg_range ranges[MOST_SLICES];
} measure_job;

static hg_range joined(hg_range a, hg_range b) {
    return (hg_range){fminf(a.low, b.low), isnan(b.high) || b.high > a.high ? b.high : a.high};
}

static void measure_slice(void *context, int64_t slice, int thread) {
    (void)thread;
    measure_job *job = context;
    const int64_t first = job->rows * slice / job->slices, end = job->rows * (slice + 1) / job->slices;
    const int64_t rows_at_once = job->stride == job->length ? end - first : 1;
    hg_range range = {0, 0};
    for (int64_t row = first; row < end; row += rows_at_once)
        range = joined(range, job->routines->measure(job->data + row * job->stride, rows_at_once * job->length));
    job->ranges[slice] = range;
}

hg_grid hg_grid_settle(const hg_step *step, hg_pool *pool) {
    const hg_gemm_step *gemm = &step->gemm;
    if (!gemm->input_grid.is_dynamic) return gemm->input_grid;
    const hg_packed_layer *layer = (const hg_packed_layer *)gemm->packed;
    const hg_window *w = &gemm->window;
    measure_job job = {layer->kernel->routines, step->in[HG_GEMM_A].data, .length = layer->groups * layer->channels};
    job.rows = gemm->is_windowed ? w->images * w->input[0] * w->input[1] : gemm->m;
    job.stride = gemm->is_windowed ? job.length : step->in[HG_GEMM_A].strides[2];
    job.slices = hg_min(hg_min(hg_divide_up(job.rows * job.length, SLICE_VALUES), job.rows), MOST_SLICES);
    hg_pool_run(pool, job.slices, measure_slice, &job);
    hg_range range = job.ranges[0];
    for (int64_t slice = 1; slice < job.slices; slice++) range = joined(range, job.ranges[slice]);
    float scale = (range.high - range.low) / UINT8_MAX;
    if (scale < 0x1p-120f) scale = 1;
    const int16_t low = (int16_t)(isnan(scale) ? 0 : fmaxf(rintf(range.low / scale), -UINT8_MAX));
    return (hg_grid){scale, low, (int16_t)(low + UINT8_MAX), false};
}

void hg_tile_on_grids(const hg_kernel *kernel, const hg_gemm_step *gemm, hg_tile *tile, bool is_spare) {
    const hg_gemm_routines *routines = kernel->routines;
    const float *residual = tile->residual, least = tile->least;
    tile->residual = NULL, tile->least = -INFINITY;
    if (is_spare)
        hg_spare_tile(kernel, tile);
    else
        tile->rows > HG_TILE_ROWS ? hg_kernel_run_tall(kernel, tile) : kernel->tile(tile);
    tile->residual = residual, tile->least = least;
    if (!hg_activation_needs_pass(gemm->activation)) {
        routines->regrid(tile, gemm->sum_grid, gemm->output_grid);
        return;
    }
    if (gemm->sum_grid.scale > 0 || residual) routines->regrid(tile, gemm->sum_grid, (hg_grid){0});
    routines->activate(gemm->activation, tile->out, tile->out_stride, tile->rows, tile->columns);
    tile->residual = NULL;
    if (gemm->output_grid.scale > 0) routines->regrid(tile, (hg_grid){0}, gemm->output_grid);
}
