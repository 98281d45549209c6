/* A unit of work is a block of rows against one panel. */
#include <string.h>

#include "gemm/cpu/gemm/check/product.h"
#include "gemm/cpu/gemm/given/kernel.h"
#include "gemm/cpu/gemm/kernel.h"
#include "gemm/cpu/steps/split.h"

/* Widening a panel costs as much as about five rows' products. So many of its channels stay in L2 while rows pass. */
enum { MOST_BLOCK_ROWS = 192, WIDE_CHANNELS = 512 };

typedef struct {
    const hg_step *step;
    const hg_given_layer *layer;
    const hg_gemm_routines *routines;
    bool is_staged, is_widened, finishes;
    const char *rows; /* the input, or what is staged of it */
    int64_t row_bytes, block_rows;
    /* The scratch has the staged rows, then floats for each thread, and for a check the rows as they were rounded. */
    int64_t thread_offset, thread_bytes, rounded_offset, scratch_bytes;
} given_plan;

static given_plan plan_step(const hg_cpu *cpu, const hg_step *step) {
    const hg_given_layer *layer = (const hg_given_layer *)step->gemm.packed;
    const int64_t m = step->gemm.m, filled = layer->blocks * layer->block, float_bytes = sizeof(float);
    given_plan p = {step, layer, .is_staged = layer->rounds_inputs || filled != layer->channels,
                    .is_widened = !layer->rounds_inputs && m > HG_GIVEN_FEW_ROWS, .finishes = true};
    p.rows = p.is_staged ? step->scratch : step->in[HG_GEMM_A].data;
    p.row_bytes = layer->rounds_inputs ? filled + layer->blocks * (int64_t)sizeof(hg_given_tail)
                                       : (p.is_staged ? filled : step->in[HG_GEMM_A].strides[2]) * float_bytes;
    p.block_rows = hg_round_up(hg_divide_up(m, hg_divide_up(m, MOST_BLOCK_ROWS)), HG_GIVEN_ROWS);
    p.thread_offset = p.is_staged ? hg_round_up(m * p.row_bytes, HG_LINE_BYTES) : 0;
    const int64_t wide_floats = p.is_widened ? hg_min(filled, WIDE_CHANNELS) * layer->kernel->columns : 0;
    p.thread_bytes = hg_round_up(hg_max(wide_floats, layer->checksums ? filled : 0) * float_bytes, HG_LINE_BYTES);
    p.rounded_offset = p.thread_offset + hg_pool_threads(cpu->pool) * p.thread_bytes;
    p.scratch_bytes = p.rounded_offset + (layer->checksums && layer->rounds_inputs ? m * filled * float_bytes : 0);
    return p;
}

static float *thread_floats(const given_plan *p, int thread) {
    return (float *)((char *)p->step->scratch + p->thread_offset + thread * p->thread_bytes);
}

static float *element(const hg_operand *matrix, int64_t row, int64_t column) {
    return matrix->data ? (float *)matrix->data + row * matrix->strides[2] + column : NULL;
}

static void stage_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const given_plan *p = context;
    const size_t bytes = p->layer->channels * sizeof(float);
    for (int64_t row = first; row < end; row++) {
        const float *from = element(&p->step->in[HG_GEMM_A], row, 0);
        char *to = (char *)p->step->scratch + row * p->row_bytes;
        if (p->layer->rounds_inputs)
            p->layer->kernel->round_row(p->layer, from, to);
        else
            memset(mempcpy(to, from, bytes), 0, p->row_bytes - bytes);
    }
}

static void finish_part(const given_plan *p, int64_t row, int64_t rows, int64_t column, int64_t columns) {
    const hg_step *step = p->step;
    for (int64_t r = row; r < row + rows; r++)
        p->layer->kernel->finish(element(&step->out, r, column), p->layer->bias + column,
                                 element(&step->in[HG_GEMM_RESIDUAL], r, column), columns);
    if (step->gemm.activation != HG_FN_IDENTITY)
        p->routines->activate(step->gemm.activation, element(&step->out, row, column), step->out.strides[2], rows,
                              columns);
}

static void run_unit(const given_plan *p, int64_t first_row, int64_t panel, int thread) {
    const hg_given_layer *layer = p->layer;
    const hg_given_kernel *kernel = layer->kernel;
    const int64_t end_row = hg_min(first_row + p->block_rows, p->step->gemm.m), column = panel * kernel->columns;
    const int64_t chunk = p->is_widened ? WIDE_CHANNELS / layer->block : layer->blocks;
    void (*multiply)(const hg_given_tile *) = layer->rounds_inputs ? kernel->multiply_bytes
                                              : p->is_widened      ? kernel->multiply_wide
                                                                   : kernel->multiply_few;
    hg_given_tile t = {layer, .columns = (int)hg_min(kernel->columns, layer->outputs - column),
                       .row_bytes = p->row_bytes, .out_stride = p->step->out.strides[2]};
    for (int64_t block = 0; block < layer->blocks; block += chunk, t.resumes = true) {
        t.blocks = hg_min(chunk, layer->blocks - block);
        t.weights = layer->data + (panel * layer->blocks + block) * layer->block_bytes;
        if (p->is_widened) {
            kernel->widen(layer, t.weights, t.blocks, thread_floats(p, thread));
            t.weights = (const char *)thread_floats(p, thread);
        }
        for (int64_t row = first_row; row < end_row; row += t.rows) {
            t.rows = (int)hg_min(layer->rounds_inputs ? kernel->byte_rows : HG_GIVEN_ROWS, end_row - row);
            t.activations = p->rows + row * p->row_bytes + block * layer->block * sizeof(float);
            t.out = element(&p->step->out, row, column);
            multiply(&t);
            if (p->finishes && block + chunk >= layer->blocks) finish_part(p, row, t.rows, column, t.columns);
        }
    }
}

static void run_units(const void *context, int64_t first, int64_t end, int thread) {
    const given_plan *p = context;
    for (int64_t unit = first; unit < end; unit++)
        run_unit(p, unit / p->layer->panels * p->block_rows, unit % p->layer->panels, thread);
}

static void stage(const hg_cpu *cpu, const given_plan *p) {
    if (p->is_staged) hg_cpu_split(cpu, p->step->gemm.m, 6 * p->layer->channels, stage_rows, p);
}

static void multiply(const hg_cpu *cpu, const given_plan *p) {
    const hg_given_layer *layer = p->layer;
    const int64_t m = p->step->gemm.m,
                  cost = (hg_min(m, p->block_rows) + 4) * layer->channels * layer->kernel->columns / 8;
    hg_cpu_split(cpu, hg_divide_up(m, p->block_rows) * layer->panels, cost, run_units, p);
}

static const hg_gemm_routines *routines_for(const hg_cpu *cpu) {
    const hg_kernel *const *kernel = hg_kernels;
    while (!hg_kernel_fits(*kernel, cpu)) kernel++;
    return (*kernel)->routines;
}

static hg_status run(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)state, (void)err;
    given_plan plan = plan_step(cpu, step);
    plan.routines = routines_for(cpu);
    stage(cpu, &plan);
    multiply(cpu, &plan);
    return HG_OK;
}

/* The rows that the layer really multiplies. */
static hg_operand checked_rows(const given_plan *p) {
    const hg_given_layer *layer = p->layer;
    if (!layer->rounds_inputs) return p->step->in[HG_GEMM_A];
    const hg_operand rounded = {
        (char *)p->step->scratch + p->rounded_offset, HG_F32, {0, 0, layer->blocks * layer->block, 1}};
    float *to = rounded.data;
    const char *from = p->rows;
    for (int64_t left = p->step->gemm.m * layer->blocks; left > 0; left--) {
        hg_given_tail tail;
        memcpy(&tail, from + layer->block, sizeof tail);
        for (int64_t i = 0; i < layer->block; i++) *to++ = (float)(int8_t)from[i] * tail.scale;
        from += layer->block + sizeof tail;
    }
    return rounded;
}

static void multiply_in_scalars(const given_plan *p, const hg_operand *rows) {
    float *weights = thread_floats(p, 0);
    for (int64_t output = 0; output < p->layer->outputs; output++) {
        hg_given_read_output(&p->layer->base, output, weights);
        for (int64_t row = 0; row < p->step->gemm.m; row++) {
            double sum = 0;
            for (int64_t i = 0; i < p->layer->channels; i++) sum += (double)*element(rows, row, i) * weights[i];
            *element(&p->step->out, row, output) = (float)sum;
        }
    }
}

static void finish_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const given_plan *p = context;
    finish_part(p, first, end - first, 0, p->layer->outputs);
}

hg_row_verdict hg_given_attempt(const hg_cpu *cpu, const hg_step *step, bool is_spare) {
    given_plan plan = plan_step(cpu, step);
    plan.routines = routines_for(cpu), plan.finishes = false;
    stage(cpu, &plan);
    hg_step bare = *step;
    bare.in[HG_GEMM_A] = checked_rows(&plan);
    bare.in[HG_GEMM_RESIDUAL].data = NULL;
    is_spare ? multiply_in_scalars(&plan, &bare.in[HG_GEMM_A]) : multiply(cpu, &plan);
    const hg_row_verdict verdict = hg_product_check(&bare, plan.layer->checksums, plan.routines, cpu->pool);
    hg_cpu_split(cpu, step->gemm.m, 4 * step->gemm.n, finish_rows, &plan);
    return verdict;
}

static bool supports(const hg_cpu *cpu, const hg_step *step) {
    return hg_cpu_supports_f32(cpu, step) && !step->gemm.is_gated;
}

static size_t scratch_bytes(const hg_cpu *cpu, const hg_step *step) { return plan_step(cpu, step).scratch_bytes; }

const hg_cpu_executor hg_cpu_given_gemm = {supports, scratch_bytes, hg_cpu_no_state, run};
