/* Norms. Where `inner` is above one the tensor is read twice, in its own order: first for the moments of each band of
 * rows, which are then merged, and again to be normalised. */
#include <math.h>

#include "gemm/cpu/steps/split.h"
#include "gemm/cpu/steps/strips.h"

enum { BAND_ROWS = 64, BAND_COLUMNS = 1024, ROW_COST = 128, ELEMENT_COST = 3, MERGE_COST = 24 };

/* The scratch is [outer][band][2][inner]: sums and squares. Merging leaves means and factors in the first band's. */
typedef struct {
    const hg_step *step;
    const hg_step_kernels *kernels;
    int64_t bands, across;
} column_job;

typedef struct {
    hg_strip strip;
    int64_t first_row;
    float *moments, *merged;
} band;

static band band_at(const column_job *job, int64_t index) {
    const hg_lanes *lanes = &job->step->norm.lanes;
    int64_t column = index % job->across * BAND_COLUMNS, number = index / job->across, slab = number / job->bands;
    int64_t row = number % job->bands * BAND_ROWS, at = (slab * lanes->length + row) * lanes->inner + column;
    float *scratch = (float *)job->step->scratch + column;
    return (band){.strip = {(const float *)job->step->in[HG_NORM_X].data + at, (float *)job->step->out.data + at,
                            hg_min(BAND_ROWS, lanes->length - row), hg_min(BAND_COLUMNS, lanes->inner - column),
                            lanes->inner},
                  .first_row = row,
                  .moments = scratch + number * 2 * lanes->inner,
                  .merged = scratch + slab * job->bands * 2 * lanes->inner};
}

static void measure_bands(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const column_job *job = context;
    for (int64_t index = first; index < end; index++) {
        band b = band_at(job, index);
        job->kernels->column_moments(&b.strip, b.moments, b.moments + b.strip.stride);
    }
}

/* Moves each band's moments from its own first row to the slab's, where doubles have digits to spare. */
static void merge_strip(const column_job *job, const hg_strip *s, float *merged) {
    const hg_norm_step *norm = &job->step->norm;
    double sums[HG_STRIP_COLUMNS] = {0}, squares[HG_STRIP_COLUMNS] = {0}, share = 1 / (double)s->rows;
    for (int64_t row = 0; row < s->rows; row += BAND_ROWS) {
        const float *moments = merged + row / BAND_ROWS * 2 * s->stride, *origins = s->x + row * s->stride;
        double rows = (double)hg_min(BAND_ROWS, s->rows - row);
        for (int64_t i = 0; i < s->columns; i++) {
            double move = (double)origins[i] - s->x[i], sum = moments[i] + rows * move;
            sums[i] += sum;
            squares[i] += moments[s->stride + i] + move * (moments[i] + sum);
        }
    }
    for (int64_t i = 0; i < s->columns; i++) {
        double distance = sums[i] * share, mean = s->x[i] + distance;
        double variance = squares[i] * share - distance * distance + (norm->is_rms ? mean * mean : 0);
        merged[i] = norm->is_rms ? 0 : (float)mean;
        merged[s->stride + i] = 1 / sqrtf((float)(variance < 0 ? 0 : variance) + norm->epsilon);
    }
}

static void merge_strips(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const column_job *job = context;
    const hg_lanes *lanes = &job->step->norm.lanes;
    int64_t across = hg_divide_up(lanes->inner, HG_STRIP_COLUMNS);
    for (int64_t index = first; index < end; index++) {
        hg_strip strip = hg_strip_at(job->step, lanes, lanes->length, index);
        float *slab_scratch = (float *)job->step->scratch + index / across * job->bands * 2 * lanes->inner;
        merge_strip(job, &strip, slab_scratch + index % across * HG_STRIP_COLUMNS);
    }
}

static void normalise_bands(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const column_job *job = context;
    const float *scale = job->step->in[HG_NORM_SCALE].data, *shift = job->step->in[HG_NORM_SHIFT].data;
    for (int64_t index = first; index < end; index++) {
        band b = band_at(job, index);
        job->kernels->norm_columns(&b.strip, b.merged, b.merged + b.strip.stride, scale ? scale + b.first_row : NULL,
                                   shift ? shift + b.first_row : NULL);
    }
}

static void run_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const hg_step_job *job = context;
    job->kernels->norm_rows(job->step, first, end);
}

static size_t norm_scratch_bytes(const hg_cpu *cpu, const hg_step *step) {
    (void)cpu;
    const hg_lanes *lanes = &step->norm.lanes;
    if (lanes->inner == 1) return 0;
    return lanes->outer * hg_divide_up(lanes->length, BAND_ROWS) * 2 * lanes->inner * sizeof(float);
}

static hg_status run_norm(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)state, (void)err;
    const hg_lanes *lanes = &step->norm.lanes;
    const hg_step_kernels *kernels = hg_step_kernels_for(cpu);
    if (lanes->inner == 1) {
        hg_cpu_split(cpu, lanes->outer, ROW_COST + lanes->length * ELEMENT_COST, run_rows,
                     &(hg_step_job){step, kernels});
        return HG_OK;
    }
    const column_job job = {step, kernels, hg_divide_up(lanes->length, BAND_ROWS),
                            hg_divide_up(lanes->inner, BAND_COLUMNS)};
    int64_t count = lanes->outer * job.bands * job.across;
    int64_t cost = ROW_COST + 2 * hg_min(lanes->length, BAND_ROWS) * hg_min(lanes->inner, BAND_COLUMNS);
    hg_cpu_split(cpu, count, cost, measure_bands, &job);
    hg_cpu_split(cpu, hg_strip_count(lanes), (job.bands + 2) * hg_min(lanes->inner, HG_STRIP_COLUMNS) * MERGE_COST,
                 merge_strips, &job);
    hg_cpu_split(cpu, count, cost, normalise_bands, &job);
    return HG_OK;
}

const hg_cpu_executor hg_cpu_norm = {hg_cpu_supports_f32, norm_scratch_bytes, hg_cpu_no_state, run_norm};
