/* An item is a block of rows against a strip of panels, taken in chunks of k. A chunk of the rows stays in L2 while the
 * panels pass it, and the tiles of each panel fetch the next. */
#include "gemm/cpu/f64/gemm.h"

#include <math.h>
#include <string.h>

#include "gemm/cpu/f64/kernel.h"

/* Tuned on an Ice Lake, with 2048-cubed calls through the socket. */
enum { CHUNK_DEPTH = 512, BLOCK_TILES = 16, STRIP_COLUMNS = 512, ITEMS_PER_THREAD = 4, FEWEST_ITEM_PRODUCTS = 1 << 16 };
enum { HEAD_BYTES = 64, LINE_BYTES = 64 };

/* Best first. */
#ifdef __x86_64__
static const hg_f64_kernel *const kernels[] = {&hg_f64_avx512, &hg_f64_avx2};
#else
static const hg_f64_kernel *const kernels[] = {&hg_f64_neon};
#endif

typedef struct {
    const hg_f64_kernel *kernel;
    const hg_step *step;
    int64_t tiles, panels, row_blocks, strips;
} gemm_plan;

typedef struct {
    const hg_f64_kernel *kernel;
    const hg_weights *weights;
    double *panels;
} pack_job;

static const hg_f64_kernel *kernel_for(const hg_cpu *cpu) {
    for (size_t i = 0; i < HG_COUNT(kernels); i++)
        if (!(kernels[i]->needs & ~cpu->features)) return kernels[i];
    return &hg_f64_portable;
}

static double *panels_of(const hg_packed *packed) { return (double *)((char *)packed + HEAD_BYTES); }

static void pack_panel(void *context, int64_t item, int thread) {
    (void)thread;
    const pack_job *job = context;
    const hg_weights *w = job->weights;
    const int64_t first = item * job->kernel->columns;
    const hg_f64_strip strip = {(const double *)w->data + first * w->output_stride, w->channels,
                                hg_min(job->kernel->columns, w->outputs - first), w->channel_stride, w->output_stride};
    job->kernel->gather(&strip, job->panels + first * w->channels);
}

/* A CPU that has `checks` puts s and t after the panels, and then the guard of both. */
static int64_t panel_values(const hg_f64_kernel *kernel, int64_t n, int64_t k) {
    return hg_round_up(n, kernel->columns) * k;
}

static void write_checksums(const hg_f64_kernel *kernel, double *panels, int64_t values, int64_t k) {
    double *s = memset(panels + values, 0, 2 * k * sizeof *s), *t = s + k;
    for (const double *row = panels; row < s;)
        for (int64_t i = 0; i < k; i++, row += kernel->columns)
            for (int c = 0; c < kernel->columns; c++) s[i] += row[c], t[i] += fabs(row[c]);
    hg_parity_write(panels, (values + 2 * k) * sizeof *s, t + k);
}

double *hg_f64_checksums(const hg_cpu *cpu, const hg_gemm_step *gemm) {
    return panels_of(gemm->packed) + panel_values(kernel_for(cpu), gemm->n, gemm->k);
}

hg_damage hg_f64_mend(const hg_cpu *cpu, const hg_gemm_step *gemm) {
    double *panels = panels_of(gemm->packed), *guard = hg_f64_checksums(cpu, gemm) + 2 * gemm->k;
    return hg_parity_mend(panels, (guard - panels) * sizeof *guard, guard);
}

void hg_f64_run_spare(const hg_cpu *cpu, const hg_step *step) {
    const int64_t width = kernel_for(cpu)->columns, k = step->gemm.k;
    for (int64_t column = 0; column < step->gemm.n; column++) {
        const double *weights = panels_of(step->gemm.packed) + (column - column % width) * k + column % width;
        for (int64_t row = 0; row < step->gemm.m; row++) {
            const double *a = (const double *)step->in[HG_GEMM_A].data + row * step->in[HG_GEMM_A].strides[2];
            double sum = 0;
            for (int64_t i = 0; i < k; i++) sum += a[i] * weights[i * width];
            ((double *)step->out.data)[row * step->out.strides[2] + column] = sum;
        }
    }
}

hg_status hg_f64_pack(const hg_cpu *cpu, const hg_weights *weights, hg_memory_budget *budget, hg_packed **out,
                      hg_error *err) {
    const hg_f64_kernel *kernel = kernel_for(cpu);
    const int64_t panels = hg_divide_up(weights->outputs, kernel->columns);
    const int64_t values = panel_values(kernel, weights->outputs, weights->channels);
    const size_t used_bytes = (values + (cpu->checks ? 2 * weights->channels : 0)) * sizeof(double);
    const size_t bytes = HEAD_BYTES + used_bytes + (cpu->checks ? hg_parity_bytes(used_bytes) : 0);
    HG_TRY(hg_cpu_allocate(budget, bytes, (void **)out, err));
    **out = (hg_packed){.bytes = bytes, .is_f64 = true};
    hg_pool_run(cpu->pool, panels, pack_panel, &(pack_job){kernel, weights, panels_of(*out)});
    if (cpu->checks) write_checksums(kernel, panels_of(*out), values, weights->channels);
    return HG_OK;
}

void hg_f64_release(hg_packed *packed, hg_memory_budget *budget) { hg_cpu_release(budget, packed, packed->bytes); }

static bool supports(const hg_cpu *cpu, const hg_step *step) {
    (void)cpu;
    return hg_gemm_is_plain_f64(step);
}

static int64_t chunk_depth(const hg_gemm_step *gemm) {
    return hg_divide_up(gemm->k, hg_divide_up(gemm->k, CHUNK_DEPTH));
}

/* Without a packed b, each thread gathers the chunk of a panel that it is about to use. */
static size_t scratch_bytes(const hg_cpu *cpu, const hg_step *step) {
    if (step->gemm.packed) return 0;
    return hg_pool_threads(cpu->pool) * chunk_depth(&step->gemm) * kernel_for(cpu)->columns * sizeof(double);
}

static hg_status prepare(const hg_cpu *cpu, const hg_step *step, hg_arena *arena, void **state, hg_error *err) {
    gemm_plan *plan = *state = hg_arena_array(arena, 1, sizeof *plan, err);
    if (!plan) return HG_NO_MEMORY;
    const hg_gemm_step *gemm = &step->gemm;
    const hg_f64_kernel *kernel = kernel_for(cpu);
    *plan = (gemm_plan){kernel, step, hg_divide_up(gemm->m, HG_F64_TILE_ROWS), hg_divide_up(gemm->n, kernel->columns),
                        1,      1};
    const double worthwhile = (double)gemm->m * (double)gemm->n * (double)gemm->k / FEWEST_ITEM_PRODUCTS;
    const int64_t threads = hg_pool_threads(cpu->pool), most = threads * ITEMS_PER_THREAD;
    const int64_t wanted = worthwhile < (double)most ? 1 + (int64_t)worthwhile : most;
    plan->row_blocks = hg_divide_up(plan->tiles, BLOCK_TILES);
    plan->strips = hg_max(hg_divide_up(gemm->n, STRIP_COLUMNS), hg_divide_up(wanted, plan->row_blocks));
    plan->strips = hg_min(plan->panels, wanted == most ? hg_round_up(plan->strips, threads) : plan->strips);
    plan->row_blocks = hg_min(plan->tiles, hg_max(plan->row_blocks, hg_divide_up(wanted, plan->strips)));
    return HG_OK;
}

/* Points the tile at a chunk of the panel that starts at `column`. `next` is what follows it in a packed b. */
static void aim_at_panel(const gemm_plan *plan, int64_t k, int64_t column, int64_t next, int thread, hg_f64_tile *t) {
    const hg_step *step = plan->step;
    const int64_t width = plan->kernel->columns;
    t->columns = (int)hg_min(width, step->gemm.n - column);
    if (step->gemm.packed) {
        t->panel = panels_of(step->gemm.packed) + column * step->gemm.k + k * width;
        t->upcoming = (const char *)(panels_of(step->gemm.packed) + next);
        return;
    }
    const hg_operand *b = &step->in[HG_GEMM_B];
    double *panel = (double *)step->scratch + thread * chunk_depth(&step->gemm) * width;
    plan->kernel->gather(&(hg_f64_strip){(const double *)b->data + k * b->strides[2] + column * b->strides[3], t->depth,
                                         t->columns, b->strides[2], b->strides[3]},
                         panel);
    t->upcoming = (const char *)(t->panel = panel);
}

static void run_item(void *context, int64_t item, int thread) {
    const gemm_plan *plan = context;
    const hg_step *step = plan->step;
    const hg_gemm_step *gemm = &step->gemm;
    const int64_t block = item / plan->strips, strip = item % plan->strips, width = plan->kernel->columns;
    const int64_t first_row = plan->tiles * block / plan->row_blocks * HG_F64_TILE_ROWS;
    const int64_t end_row = hg_min(plan->tiles * (block + 1) / plan->row_blocks * HG_F64_TILE_ROWS, gemm->m);
    const int64_t first_column = plan->panels * strip / plan->strips * width;
    const int64_t end_column = plan->panels * (strip + 1) / plan->strips * width;
    const int64_t tiles = hg_divide_up(end_row - first_row, HG_F64_TILE_ROWS);
    hg_f64_tile t = {.a_stride = step->in[HG_GEMM_A].strides[2], .out_stride = step->out.strides[2]};
    if (gemm->packed) t.upcoming_step_bytes = hg_min(hg_divide_up(width * sizeof(double), tiles), LINE_BYTES);
    for (int64_t k = 0; k < gemm->k; k += t.depth) {
        t.depth = hg_min(chunk_depth(gemm), gemm->k - k);
        t.resumes = k > 0;
        for (int64_t column = first_column; column < end_column; column += width) {
            const int64_t next = column + width < end_column ? (column + width) * gemm->k + k * width
                                                             : first_column * gemm->k + (k + t.depth) * width;
            aim_at_panel(plan, k, column, next, thread, &t);
            for (int64_t row = first_row; row < end_row; row += HG_F64_TILE_ROWS) {
                t.rows = (int)hg_min(HG_F64_TILE_ROWS, end_row - row);
                t.a = (const double *)step->in[HG_GEMM_A].data + row * t.a_stride + k;
                t.out = (double *)step->out.data + row * t.out_stride + column;
                plan->kernel->tile(&t);
                t.upcoming += t.depth * t.upcoming_step_bytes;
            }
        }
    }
}

static hg_status run(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)step, (void)err;
    const gemm_plan *plan = state;
    hg_pool_run(cpu->pool, plan->row_blocks * plan->strips, run_item, state);
    return HG_OK;
}

const hg_cpu_executor hg_cpu_f64_gemm = {supports, scratch_bytes, prepare, run};
