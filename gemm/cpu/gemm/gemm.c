/* The GEMM step: cutting it into work for the threads and the caches.
 *
 * An item is a block of rows against a strip of panels. The strip stays in L2 while the rows pass it, a tile at a time,
 * and the tiles fetch the next strip as they go. A panel that is too deep for that is taken in chunks of k. */
#include "gemm/cpu/gemm/gemm.h"

#include <math.h>
#include <string.h>

#include "gemm/cpu/gemm/blocks/blocks.h"
#include "gemm/cpu/gemm/check/checksums.h"
#include "gemm/cpu/gemm/check/spare.h"
#include "gemm/cpu/gemm/input.h"
#include "gemm/cpu/gemm/winograd.h"

/* Tuned on a Zen 4 with tests/bench/gemm. A cycle here is one vector multiply-add. */
enum {
    MOST_BLOCK_ROWS = 252,
    FEWEST_BLOCK_ROWS = 96,
    STRIP_BYTES = 64 << 10,
    FEWEST_ITEM_CYCLES = 8192,
    ITEMS_PER_THREAD = 6,
    FEWEST_THREAD_TILES = 6,
};

/* Consecutive segments, and where their weights are in a column. */
typedef struct {
    const hg_segment *segments;
    int64_t segment_count, words, first_byte, bytes;
} chunk;

typedef struct {
    const hg_step *step;
    const hg_packed_layer *layer;
    hg_packed_layer unpacked; /* the sizes of a b that comes at run time */
    hg_input input;
    int64_t chunk_words, chunk_count;
    chunk *chunks;
    int64_t tiles, row_blocks, strip_columns, strips, items; /* strips are one group's */
    bool uses_pool;       /* where it can pause; not if that would wake other threads for too little work */
    hg_sheet_place sheet; /* has a part for each strip, and the groups' rows one after another */
    bool is_spare;
} gemm_plan;

/* One item. */
typedef struct {
    int64_t group, strip, rows, sheet_row, first_column, end_column;
    float *out;
    const float *residual, *b, *row_offsets;
    const char *starts[MOST_BLOCK_ROWS];
    hg_quantum quanta[MOST_BLOCK_ROWS];
} block;

static int64_t column_words(const hg_packed_layer *layer) { return layer->taps * layer->blocks * layer->block_words; }

static int64_t batch_count(const hg_gemm_step *gemm) { return gemm->packed ? 1 : gemm->batch[0] * gemm->batch[1]; }

static bool is_winograd(const hg_step *step) {
    return step->gemm.packed && ((const hg_packed_layer *)step->gemm.packed)->is_winograd;
}

static bool is_blocked(const hg_step *step) {
    return step->gemm.packed && ((const hg_packed_layer *)step->gemm.packed)->is_blocked;
}

static void divide_work(gemm_plan *plan, const hg_cpu *cpu) {
    const hg_gemm_step *gemm = &plan->step->gemm;
    const hg_packed_layer *layer = plan->layer;
    const hg_kernel *kernel = layer->kernel;
    const int64_t threads = hg_pool_threads(cpu->pool), planes = batch_count(gemm) * layer->groups;
    const int64_t panels = hg_divide_up(layer->outputs, kernel->columns);
    const int64_t panel_bytes = layer->column_bytes * kernel->columns;
    plan->chunk_words = hg_divide_up(column_words(layer), hg_divide_up(panel_bytes, (int64_t)cpu->l2_bytes / 4));
    plan->tiles = hg_divide_up(gemm->m, HG_TILE_ROWS);

    /* Even one row has to wait for its weights. */
    double cycles = (double)planes * (double)(plan->tiles * HG_TILE_ROWS) * (double)column_words(layer) *
                    (double)layer->padded_outputs / kernel->lanes;
    int64_t wanted =
        threads == 1 ? 1 : (int64_t)fmin(cycles / FEWEST_ITEM_CYCLES, (double)(threads * ITEMS_PER_THREAD));
    plan->uses_pool = wanted > 1 || threads == 1;
    wanted = hg_divide_up(hg_max(wanted, 1), planes);

    int64_t rows_in_cache = (int64_t)cpu->l2_bytes / 2 / (layer->blocks * plan->input.block_bytes);
    int64_t block_tiles = hg_min(hg_max(rows_in_cache, FEWEST_BLOCK_ROWS), MOST_BLOCK_ROWS) / HG_TILE_ROWS;
    plan->row_blocks = hg_divide_up(plan->tiles, block_tiles);
    /* A thread that has rows of its own finds them in its cache, where the last step left them. */
    if (planes == 1)
        plan->row_blocks =
            hg_max(plan->row_blocks, hg_min(hg_round_up(plan->row_blocks, threads), plan->tiles / FEWEST_THREAD_TILES));
    int64_t strip_panels = gemm->packed && plan->chunk_words == column_words(layer) ? STRIP_BYTES / panel_bytes : 1;
    strip_panels = hg_max(1, hg_min(strip_panels, panels * plan->row_blocks / wanted));
    plan->strips = hg_divide_up(panels, strip_panels);
    plan->strip_columns = hg_divide_up(panels, plan->strips) * kernel->columns;
    plan->row_blocks = hg_min(plan->tiles, hg_max(plan->row_blocks, hg_divide_up(wanted, plan->strips)));
    plan->items = planes * plan->row_blocks * plan->strips;
}

static hg_status describe(const hg_cpu *cpu, const hg_step *step, gemm_plan *plan, hg_error *err) {
    const hg_packed_layer *layer = (const hg_packed_layer *)step->gemm.packed;
    if (!layer) {
        const hg_kernel *kernel;
        HG_TRY(hg_kernel_find(cpu, HG_PRECISION_F32, &kernel, err));
        plan->unpacked = hg_layer_describe(kernel, 1, step->gemm.n, step->gemm.k, 1);
        layer = &plan->unpacked;
    }
    plan->step = step;
    plan->layer = layer;
    plan->input = hg_input_describe(layer, step, hg_pool_threads(cpu->pool));
    divide_work(plan, cpu);
    plan->sheet = hg_sheet_after((int64_t)plan->input.scratch_bytes, layer, layer->groups * step->gemm.m, plan->strips);
    return HG_OK;
}

static bool supports(const hg_cpu *cpu, const hg_step *step) {
    (void)cpu;
    for (int i = HG_GEMM_A; i <= HG_GEMM_RESIDUAL; i++)
        if (step->in[i].data && step->in[i].type != HG_F32) return false;
    if (step->gemm.is_gated && !(is_blocked(step) && hg_blocks_can_gate((const hg_packed_layer *)step->gemm.packed)))
        return false;
    return step->out.type == HG_F32 && (step->gemm.packed || step->precision == HG_PRECISION_F32);
}

/* Without a packed b, each thread packs the chunk that it is about to use. */
static int64_t thread_panel_floats(const gemm_plan *plan) { return plan->chunk_words * plan->layer->kernel->columns; }

static size_t scratch_bytes(const hg_cpu *cpu, const hg_step *step) {
    if (is_winograd(step)) return hg_winograd_scratch_bytes(cpu, step);
    if (is_blocked(step)) return hg_blocks_scratch_bytes(cpu, step);
    gemm_plan plan;
    hg_error unused;
    if (describe(cpu, step, &plan, &unused) != HG_OK) return 0;
    if (step->gemm.packed) return plan.sheet.end_offset;
    return hg_pool_threads(cpu->pool) * thread_panel_floats(&plan) * sizeof(float);
}

/* Adds a run of words to the last chunk, and starts new chunks as they fill. A w8 block is never cut or joined. */
static void add_run(gemm_plan *plan, hg_segment **next, hg_segment run) {
    const hg_kernel *kernel = plan->layer->kernel;
    const bool is_whole = kernel->precision == HG_PRECISION_W8;
    while (run.words > 0) {
        chunk *last = &plan->chunks[plan->chunk_count - 1];
        if (last->words >= plan->chunk_words) {
            last[1] = (chunk){.segments = *next, .first_byte = last->first_byte + last->bytes};
            last++, plan->chunk_count++;
        }
        int64_t words = is_whole ? run.words : hg_min(run.words, plan->chunk_words - last->words);
        hg_segment *end = *next;
        if (last->segment_count && !is_whole &&
            end[-1].offset_bytes + end[-1].words * HG_WORD_BYTES == run.offset_bytes) {
            end[-1].words += words;
        } else {
            *(*next)++ = (hg_segment){run.offset_bytes, words};
            last->segment_count++;
        }
        last->words += words;
        last->bytes += hg_segment_bytes(kernel, words);
        run = (hg_segment){run.offset_bytes + words * HG_WORD_BYTES, run.words - words};
    }
}

static hg_status prepare(const hg_cpu *cpu, const hg_step *step, hg_arena *arena, void **state, hg_error *err) {
    if (is_winograd(step)) return HG_OK;
    if (is_blocked(step)) return hg_blocks_prepare(cpu, step, arena, state, err);
    gemm_plan *plan = *state = hg_arena_array(arena, 1, sizeof *plan, err);
    if (!plan) return HG_NO_MEMORY;
    HG_TRY(describe(cpu, step, plan, err));
    const hg_packed_layer *layer = plan->layer;
    const hg_input *input = &plan->input;
    int64_t most_chunks = hg_divide_up(column_words(layer), plan->chunk_words);
    plan->chunks = hg_arena_array(arena, most_chunks, sizeof *plan->chunks, err);
    hg_segment *next = hg_arena_array(arena, layer->taps * layer->blocks + most_chunks, sizeof *next, err);
    if (!plan->chunks || !next) return HG_NO_MEMORY;
    plan->chunks[plan->chunk_count++].segments = next;
    for (int64_t tap = 0; tap < layer->taps; tap++) {
        int64_t offset_bytes =
            tap / input->window.kernel[1] * input->tap_bytes[0] + tap % input->window.kernel[1] * input->tap_bytes[1];
        for (int64_t i = 0; i < layer->blocks; i++)
            add_run(plan, &next, (hg_segment){offset_bytes + i * input->block_bytes, layer->block_words});
    }
    return HG_OK;
}

static float *element(const hg_operand *operand, const int64_t batch[2], int64_t row, int64_t column) {
    if (!operand->data) return NULL;
    const int64_t *strides = operand->strides;
    return (float *)operand->data + batch[0] * strides[0] + batch[1] * strides[1] + row * strides[2] + column;
}

static void locate_block(const gemm_plan *plan, int64_t item, block *b) {
    const hg_step *step = plan->step;
    const hg_packed_layer *layer = plan->layer;
    int64_t row_block = item / plan->strips % plan->row_blocks, plane = item / plan->strips / plan->row_blocks;
    int64_t first_row = plan->tiles * row_block / plan->row_blocks * HG_TILE_ROWS, batch[2] = {0, 0};
    b->rows = hg_min(plan->tiles * (row_block + 1) / plan->row_blocks * HG_TILE_ROWS, step->gemm.m) - first_row;
    b->group = step->gemm.packed ? plane : 0;
    if (!step->gemm.packed) batch[0] = plane / step->gemm.batch[1], batch[1] = plane % step->gemm.batch[1];
    b->strip = item % plan->strips;
    b->sheet_row = b->group * step->gemm.m + first_row;
    b->first_column = b->strip * plan->strip_columns;
    b->end_column = hg_min(b->first_column + plan->strip_columns, layer->outputs);
    b->out = element(&step->out, batch, first_row, b->group * layer->outputs);
    b->residual = element(&step->in[HG_GEMM_RESIDUAL], batch, first_row, b->group * layer->outputs);
    b->b = element(&step->in[HG_GEMM_B], batch, 0, 0);
    b->row_offsets =
        layer->means ? (const float *)((char *)step->scratch + plan->input.products_offset) + first_row : NULL;
    const void *data = plan->input.is_staged ? step->scratch : element(&step->in[HG_GEMM_A], batch, 0, 0);
    hg_input_locate(&plan->input, data, b->group, first_row, b->rows, b->starts, b->quanta);
}

static const char *chunk_weights(const hg_packed_layer *layer, const block *b, int64_t column, const chunk *c) {
    int64_t width = hg_min(layer->kernel->columns, layer->padded_outputs - column);
    return layer->panels + (b->group * layer->padded_outputs + column) * layer->column_bytes + c->first_byte * width;
}

static void aim_at_columns(const gemm_plan *plan, const block *b, const chunk *c, int64_t column, hg_tile *t) {
    const hg_packed_layer *layer = plan->layer;
    t->columns = (int)hg_min(layer->kernel->columns, b->end_column - column);
    if (!layer->panels) return;
    int64_t index = b->group * layer->padded_outputs + column;
    t->weights = chunk_weights(layer, b, column, c);
    t->bias = layer->bias + index;
    t->column_scales = layer->column_scales + index;
    t->negated_sums = layer->negated_sums + index;
}

/* Follows a tile of rows that has passed its strip. The first strip's part also takes away what all should add up to.
 */
static void note_sums(const gemm_plan *plan, const block *b, const chunk *last, const hg_tile *t, int64_t row) {
    const hg_packed_layer *layer = plan->layer;
    void *scratch = plan->step->scratch;
    if (b->strip > 0) {
        layer->kernel->routines->fold(t->row_lanes, t->rows, layer->base.precision == HG_PRECISION_INT8,
                                      hg_sheet_at(&plan->sheet, scratch, HG_SHEET_PARTS + b->strip, row));
        return;
    }
    const hg_segment *first = plan->chunks->segments;
    hg_sheet_expect(&plan->sheet, scratch, layer, b->group, row,
                    &(hg_row_check){t->rows, t->row_starts, first, last->segments + last->segment_count - first,
                                    t->row_quanta, .row_lanes = t->row_lanes});
}

static void sweep_rows(const gemm_plan *plan, const block *b, const chunk *c, hg_tile *t) {
    const hg_kernel *kernel = plan->layer->kernel;
    const hg_function activation = plan->step->gemm.activation;
    const bool activates = !t->pauses && hg_activation_needs_pass(activation);
    for (int64_t row = 0; row < b->rows; row += HG_TILE_ROWS) {
        t->rows = (int)hg_min(HG_TILE_ROWS, b->rows - row);
        t->row_starts = b->starts + row;
        t->row_quanta = b->quanta + row;
        t->row_offsets = b->row_offsets ? b->row_offsets + row : NULL;
        for (int64_t column = b->first_column; column < b->end_column; column += kernel->columns) {
            aim_at_columns(plan, b, c, column, t);
            t->out = b->out + row * t->out_stride + column;
            t->residual = b->residual ? b->residual + row * t->residual_stride + column : NULL;
            plan->is_spare ? hg_spare_tile(kernel, t) : kernel->tile(t);
            if (activates) kernel->routines->activate(activation, t->out, t->out_stride, t->rows, t->columns);
            t->upcoming += c->words * t->upcoming_step_bytes;
        }
        if (t->row_lanes) note_sums(plan, b, c, t, b->sheet_row + row);
    }
}

static void run_item(void *context, int64_t item, int thread) {
    const gemm_plan *plan = context;
    const hg_step *step = plan->step;
    const hg_kernel *kernel = plan->layer->kernel;
    block b;
    locate_block(plan, item, &b);
    const int64_t columns = b.end_column - b.first_column, width = hg_round_up(columns, kernel->lanes);
    hg_row_lanes lanes;
    if (plan->sheet.parts) memset(&lanes, 0, sizeof lanes);
    if (plan->sheet.parts && b.strip == 0) hg_checksums_fetch(plan->layer, b.group);
    for (const chunk *c = plan->chunks; c < plan->chunks + plan->chunk_count; c++) {
        hg_tile t = {
            .segments = c->segments,
            .segment_count = c->segment_count,
            .out_stride = step->out.strides[2],
            .resumes = c > plan->chunks,
            .pauses = c + 1 < plan->chunks + plan->chunk_count,
            .alpha = step->gemm.packed ? 1 : step->gemm.alpha,
            .least = hg_activation_least(step->gemm.activation),
            .residual_stride = step->in[HG_GEMM_RESIDUAL].strides[2],
        };
        if (plan->sheet.parts && !t.pauses) t.row_lanes = lanes.lanes;
        if (step->gemm.packed) {
            t.upcoming = chunk_weights(plan->layer, &b, b.first_column, c) +
                         (b.rows <= HG_TILE_ROWS ? HG_FETCH_AHEAD_BYTES : c->bytes * width);
            t.upcoming_step_bytes = hg_fetch_step_bytes(
                hg_divide_up(c->bytes * hg_min(width, kernel->columns), c->words), hg_divide_up(b.rows, HG_TILE_ROWS));
        } else {
            const int64_t *strides = step->in[HG_GEMM_B].strides;
            float *panel = (float *)step->scratch + thread * thread_panel_floats(plan);
            const float *first = b.b + c->first_byte / HG_WORD_BYTES * strides[2] + b.first_column * strides[3];
            kernel->routines->gather(&(hg_matrix){first, c->words, columns, strides[2], strides[3], HG_F32}, panel,
                                     width);
            t.upcoming = t.weights = (const char *)panel;
        }
        sweep_rows(plan, &b, c, &t);
    }
    if (plan->sheet.parts && b.sheet_row % step->gemm.m == 0)
        hg_sheet_tally(
            &plan->sheet, step->scratch,
            hg_checksums_add_panels(plan->layer, b.group * plan->layer->padded_outputs + b.first_column, width));
}

static hg_row_verdict run_plan(const hg_cpu *cpu, gemm_plan *plan, bool is_spare) {
    const hg_step *step = plan->step;
    if (plan->is_spare != is_spare) plan->is_spare = is_spare; /* or the other threads would lose its cache line */
    hg_sheet_clear_tally(&plan->sheet, step->scratch);
    if (plan->input.is_staged) hg_input_stage(&plan->input, step->in[HG_GEMM_A].data, step->scratch, cpu->pool);
    if (plan->uses_pool)
        hg_pool_run(cpu->pool, plan->items, run_item, plan);
    else
        for (int64_t item = 0; item < plan->items; item++) run_item(plan, item, 0);
    return hg_sheet_judge(&plan->sheet, step->scratch, plan->layer);
}

hg_row_verdict hg_gemm_attempt(const hg_cpu *cpu, const hg_step *step, void *state, bool is_spare) {
    if (is_winograd(step)) return hg_winograd_run(cpu, step, is_spare);
    return is_blocked(step) ? hg_blocks_run(cpu, state, is_spare) : run_plan(cpu, state, is_spare);
}

static hg_status run(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)err;
    hg_gemm_attempt(cpu, step, state, false);
    return HG_OK;
}

const hg_cpu_executor hg_cpu_gemm = {supports, scratch_bytes, prepare, run};
