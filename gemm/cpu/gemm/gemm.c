/* The GEMM step: its items, as plan.h cuts them, and what their tiles fetch for those that follow. */
#include "gemm/cpu/gemm/gemm.h"

#include "gemm/cpu/gemm/blocks/blocks.h"
#include "gemm/cpu/gemm/check/checksums.h"
#include "gemm/cpu/gemm/check/spare.h"
#include "gemm/cpu/gemm/grids.h"
#include "gemm/cpu/gemm/plan.h"
#include "gemm/cpu/gemm/winograd.h"

/* So many rows of a panel's outputs are still in L1 for a second pass. */
enum { PASS_ROWS = 4 * HG_TILE_ROWS };
/* Of more blocks, most find the checksums in the cache already. */
enum { MOST_FETCHING_BLOCKS = 8 };

/* One item. */
typedef struct {
    int64_t group, row_block, first_row, rows, first_column, end_column;
    float *out;
    const float *residual, *b, *row_offsets;
    hg_stream activations; /* of the next block */
    bool is_tall;
    hg_row_lanes *lanes; /* for each tile of rows if it is tall, and otherwise one; NULL without checks */
    const char *starts[HG_MOST_BLOCK_ROWS];
    hg_quantum quanta[HG_MOST_BLOCK_ROWS];
} block;

/* A chunk of a strip, against an item's rows. */
typedef struct {
    const hg_chunk *chunk;
    int64_t number, first_column, end_column;
    const char *widened; /* its weights, if the plan widens them */
} strip;

static bool is_winograd(const hg_step *step) {
    return step->gemm.packed && ((const hg_packed_layer *)step->gemm.packed)->patch_side;
}

static bool is_blocked(const hg_step *step) {
    return step->gemm.packed && ((const hg_packed_layer *)step->gemm.packed)->is_blocked;
}

static bool supports(const hg_cpu *cpu, const hg_step *step) {
    (void)cpu;
    for (int i = HG_GEMM_A; i <= HG_GEMM_RESIDUAL; i++)
        if (step->in[i].data && step->in[i].type != HG_F32) return false;
    if (step->gemm.is_gated && !(is_blocked(step) && hg_blocks_can_gate((const hg_packed_layer *)step->gemm.packed)))
        return false;
    return step->out.type == HG_F32 && (step->gemm.packed || step->precision == HG_PRECISION_F32);
}

bool hg_gemm_can_overwrite_residual(const hg_cpu *cpu, const hg_step *step) {
    const hg_packed_layer *layer = (const hg_packed_layer *)step->gemm.packed;
    if (!layer || layer->is_blocked || layer->base.keeps_integers) return false;
    hg_gemm_plan plan;
    hg_error unused;
    return layer->patch_side || (layer->taps == 1 && hg_gemm_plan_describe(cpu, step, &plan, &unused) == HG_OK &&
                                 plan.chunk_words == layer->blocks * layer->block_words);
}

/* Without a packed b, each thread packs the chunk that it is about to use. */
static int64_t thread_panel_floats(const hg_gemm_plan *plan) {
    return plan->chunk_words * plan->layer->kernel->columns;
}

static size_t scratch_bytes(const hg_cpu *cpu, const hg_step *step) {
    if (is_winograd(step)) return hg_winograd_scratch_bytes(cpu, step);
    if (is_blocked(step)) return hg_blocks_scratch_bytes(cpu, step);
    hg_gemm_plan plan;
    hg_error unused;
    if (hg_gemm_plan_describe(cpu, step, &plan, &unused) != HG_OK) return 0;
    if (step->gemm.packed) return plan.widened_offset + hg_pool_threads(cpu->pool) * plan.widened_bytes;
    return hg_pool_threads(cpu->pool) * thread_panel_floats(&plan) * sizeof(float);
}

static hg_status prepare(const hg_cpu *cpu, const hg_step *step, hg_arena *arena, void **state, hg_error *err) {
    if (is_winograd(step)) return HG_OK;
    if (is_blocked(step)) return hg_blocks_prepare(cpu, step, arena, state, err);
    hg_gemm_plan *plan = *state = hg_arena_array(arena, 1, sizeof *plan, err);
    if (!plan) return HG_NO_MEMORY;
    HG_TRY(hg_gemm_plan_describe(cpu, step, plan, err));
    return hg_gemm_plan_list_chunks(plan, arena, err);
}

void hg_gemm_expect_repeats(const hg_cpu *cpu, const hg_step *step, void *state, bool is_backwards) {
    if (!is_winograd(step) && !is_blocked(step)) hg_gemm_plan_repeat(state, cpu, is_backwards);
}

static float *element(const hg_operand *operand, const int64_t batch[2], int64_t row, int64_t column) {
    if (!operand->data) return NULL;
    const int64_t *strides = operand->strides;
    return (float *)operand->data + batch[0] * strides[0] + batch[1] * strides[1] + row * strides[2] + column;
}

/* The last band of a block fetches the next block, if that lies in one piece and is yet to be read. */
static hg_stream next_activations(const hg_gemm_plan *plan, const block *b) {
    const hg_input *in = &plan->input;
    const hg_step *step = plan->step;
    const hg_window *w = &in->window;
    const int64_t row = b->first_row + b->rows, row_bytes = in->source_stride * (int64_t)sizeof(float);
    const bool is_by_rows = plan->layer->taps == 1 && w->input[0] == w->output[0] && w->input[1] == w->output[1];
    if (!step->gemm.packed || !is_by_rows || (in->is_staged && !in->thread_pixels) || row == step->gemm.m ||
        b->end_column < plan->layer->outputs)
        return (hg_stream){b->starts[0], 0};
    const int64_t bytes = hg_min(hg_min(b->rows, step->gemm.m - row) * row_bytes, plan->fetched_bytes);
    const int64_t words = hg_divide_up(b->rows, HG_TILE_ROWS) * plan->chunk_words * plan->chunk_count *
                          hg_divide_up(b->end_column - b->first_column, plan->layer->kernel->columns);
    return (hg_stream){(const char *)step->in[HG_GEMM_A].data + row * row_bytes,
                       hg_min(hg_divide_up(bytes, words), HG_LINE_BYTES / 2)};
}

static void locate_block(const hg_gemm_plan *plan, int64_t item, int thread, block *b) {
    const hg_step *step = plan->step;
    const hg_packed_layer *layer = plan->layer;
    const hg_input *input = &plan->input;
    const int64_t band = item % plan->bands, plane = item / plan->bands / plan->row_blocks;
    int64_t batch[2] = {0, 0};
    if (!step->gemm.packed) batch[0] = plane / step->gemm.batch[1], batch[1] = plane % step->gemm.batch[1];
    b->group = step->gemm.packed ? plane : 0;
    b->row_block = item / plan->bands % plan->row_blocks;
    b->first_row = hg_gemm_block_row(plan, b->row_block);
    b->rows = hg_gemm_block_row(plan, b->row_block + 1) - b->first_row;
    b->first_column = plan->strips * band / plan->bands * plan->strip_columns;
    b->end_column = hg_min(plan->strips * (band + 1) / plan->bands * plan->strip_columns, layer->outputs);
    b->out = element(&step->out, batch, b->first_row, b->group * layer->outputs);
    b->residual = element(&step->in[HG_GEMM_RESIDUAL], batch, b->first_row, b->group * layer->outputs);
    b->b = element(&step->in[HG_GEMM_B], batch, 0, 0);
    const float *a = element(&step->in[HG_GEMM_A], batch, 0, 0);
    int64_t staged_row = b->first_row;
    if (input->thread_pixels)
        staged_row = hg_input_take(input, a, step->scratch, thread, b->first_row, b->rows, b->starts, b->quanta);
    else
        hg_input_locate(input, input->is_staged ? step->scratch : (const char *)a, b->group, b->first_row, b->rows,
                        b->starts, b->quanta);
    b->row_offsets =
        layer->has_means ? (const float *)((char *)step->scratch + input->products_offset) + staged_row : NULL;
    b->activations = next_activations(plan, b);
    b->is_tall = plan->has_tall_tiles && !plan->is_spare && (!b->residual || b->residual == b->out);
}

static const char *chunk_weights(const hg_packed_layer *layer, const block *b, int64_t column, const hg_chunk *c) {
    int64_t width = hg_min(layer->kernel->columns, layer->padded_outputs - column);
    return layer->panels + (b->group * layer->padded_outputs + column) * layer->column_bytes + c->first_byte * width;
}

static void aim_at_columns(const hg_gemm_plan *plan, const block *b, const strip *s, int64_t column, hg_tile *t) {
    const hg_packed_layer *layer = plan->layer;
    t->columns = (int)hg_min(layer->kernel->columns, b->end_column - column);
    if (!layer->panels) return;
    int64_t index = b->group * layer->padded_outputs + column;
    t->weights = s->widened ? s->widened + (column - s->first_column) * s->chunk->words * HG_WORD_BYTES
                            : chunk_weights(layer, b, column, s->chunk);
    t->bias = layer->bias + index;
    t->column_scales = layer->column_scales + index;
    t->negated_sums = layer->negated_sums + index;
}

/* For a tile of rows that has passed its strip. The first strip's part also takes away what all should add up to. */
static void describe_check(const hg_gemm_plan *plan, const block *b, const strip *s, const hg_tile *t, int64_t row,
                           hg_row_check *check) {
    check->rows = t->rows, check->row_lanes = t->row_lanes;
    check->row_starts = b->starts + row, check->row_quanta = b->quanta + row;
    check->segments = plan->chunks->segments;
    check->segment_count = s->chunk->segments + s->chunk->segment_count - check->segments;
    hg_sheet_aim(&plan->sheet, plan->step->scratch, plan->layer, b->group, s->number,
                 b->group * plan->step->gemm.m + b->first_row + row, check);
}

/* A tile of one or two rows would wait for its weights, so the last two tiles share their rows evenly. */
static int tile_rows(int64_t left) {
    return (int)(left <= HG_TILE_ROWS ? left : left < 2 * HG_TILE_ROWS ? (left + 1) / 2 : HG_TILE_ROWS);
}

/* The tile that follows is beside this one, or below the strip's first, or the next strip's first, or the next block's.
 */
static void aim_at_next(const hg_gemm_plan *plan, const block *b, const strip *s, int64_t row, int64_t column,
                        hg_tile *t) {
    column += plan->layer->kernel->columns;
    if (column >= s->end_column) {
        row += t->rows, column = s->first_column;
        if (row == b->rows && s->end_column < plan->layer->outputs)
            row = 0, column = s->end_column;
        else if (row == b->rows)
            column = 0;
        if (b->first_row + row == plan->step->gemm.m) row = 0;
    }
    t->next_out = b->out + row * t->out_stride + column;
    const bool reads_apart = b->residual && b->residual != b->out && !t->pauses;
    t->next_residual = reads_apart ? b->residual + row * t->residual_stride + column : NULL;
}

static HG_INLINE void run_tile(const hg_gemm_plan *plan, const block *b, const strip *s, int64_t row, int64_t column,
                               hg_tile *t) {
    const hg_kernel *kernel = plan->layer->kernel;
    const hg_gemm_step *gemm = &plan->step->gemm;
    const bool has_grids = !t->pauses && hg_gemm_rounds_outputs(gemm);
    t->row_starts = b->starts + row;
    t->row_quanta = b->quanta + row;
    t->row_offsets = b->row_offsets ? b->row_offsets + row : NULL;
    t->out = b->out + row * t->out_stride + column;
    t->residual = b->residual ? b->residual + row * t->residual_stride + column : NULL;
    if (has_grids)
        hg_tile_on_grids(kernel, gemm, t, plan->is_spare);
    else if (plan->is_spare)
        hg_spare_tile(kernel, t);
    else if (t->rows > HG_TILE_ROWS)
        hg_kernel_run_tall(kernel, t);
    else
        (s->widened ? kernel->widened_tile : kernel->tile)(t);
    if (!t->pauses && !has_grids && hg_activation_needs_pass(gemm->activation))
        kernel->routines->activate(gemm->activation, t->out, t->out_stride, t->rows, t->columns);
    hg_streams_advance(t->upcoming, s->chunk->words * hg_divide_up(t->rows, HG_TILE_ROWS));
}

static void sweep_rows(const hg_gemm_plan *plan, const block *b, const strip *s, hg_tile *t) {
    const int columns = plan->layer->kernel->columns;
    const bool has_panels = s->end_column - s->first_column > columns;
    hg_row_check check;
    const bool is_checked = t->row_lanes;
    if (is_checked) describe_check(plan, b, s, t, 0, &check);
    for (int64_t row = 0; row < b->rows; row += t->rows) {
        t->rows = tile_rows(b->rows - row);
        for (int64_t column = s->first_column; column < s->end_column; column += columns) {
            if (row == 0 || has_panels) aim_at_columns(plan, b, s, column, t);
            if (!plan->is_repeated) aim_at_next(plan, b, s, row, column, t);
            run_tile(plan, b, s, row, column, t);
        }
        if (!is_checked) continue;
        check.rows = t->rows;
        hg_check_rows(plan->layer, &check);
        hg_row_check_descend(&check, t->rows);
    }
}

/* It leaves no tile of one or two rows. Whatever `most` is, the last rows part alike, as their lanes need. */
static int tall_rows(int64_t left, int64_t most) {
    const int64_t rest = left % HG_TILE_ROWS, whole = left - rest - (rest == 1 || rest == 2 ? HG_TILE_ROWS : 0);
    return whole > 0 ? (int)hg_min(whole, most) : tile_rows(left);
}

/* Its rows keep their lanes from the strip's first panel to its last. */
static void run_checked_tile(const hg_gemm_plan *plan, const block *b, const strip *s, int64_t row, int64_t column,
                             hg_tile *t) {
    hg_row_lanes *lanes = b->lanes + hg_divide_up(row, HG_TILE_ROWS);
    hg_row_check check;
    const bool is_last = column + t->columns == s->end_column, is_short = t->rows <= HG_TILE_ROWS;
    t->row_lanes = lanes->lanes, t->starts_lanes = column == s->first_column, t->check = is_last ? &check : NULL;
    if (is_short && t->starts_lanes) hg_row_lanes_clear(lanes);
    if (is_last) describe_check(plan, b, s, t, row, &check);
    run_tile(plan, b, s, row, column, t);
    if (is_short && is_last) hg_check_rows(plan->layer, &check);
    t->check = NULL;
}

/* Down each panel in turn. */
static void sweep_panels(const hg_gemm_plan *plan, const block *b, const strip *s, hg_tile *t) {
    const int columns = plan->layer->kernel->columns;
    const hg_gemm_step *gemm = &plan->step->gemm;
    const int64_t most =
        hg_gemm_rounds_outputs(gemm) || hg_activation_needs_pass(gemm->activation) ? PASS_ROWS : b->rows;
    for (int64_t column = s->first_column; column < s->end_column; column += columns) {
        aim_at_columns(plan, b, s, column, t);
        const bool is_last = column + columns >= plan->layer->outputs;
        for (int64_t row = 0; row < b->rows; row += t->rows) {
            t->rows = tall_rows(b->rows - row, t->columns == columns ? most : HG_TILE_ROWS);
            t->next_out = row + t->rows < b->rows ? b->out + (row + t->rows) * t->out_stride + column
                          : is_last               ? b->out + b->rows * t->out_stride
                                                  : b->out + column + columns;
            b->lanes ? run_checked_tile(plan, b, s, row, column, t) : run_tile(plan, b, s, row, column, t);
        }
    }
}

/* After a layer's last strip comes its first again, or once all rows are done, the next layer, which lies beside it. */
static const char *next_weights(const hg_gemm_plan *plan, const block *b, const strip *s) {
    const hg_packed_layer *layer = plan->layer;
    if (s->end_column < b->end_column) return chunk_weights(layer, b, s->end_column, s->chunk);
    if (s->chunk + 1 < plan->chunks + plan->chunk_count) return chunk_weights(layer, b, b->first_column, s->chunk + 1);
    const bool wraps = b->end_column == layer->outputs && b->row_block + 1 < plan->row_blocks;
    return chunk_weights(layer, b, wraps ? 0 : hg_round_up(b->end_column, layer->kernel->lanes), plan->chunks);
}

static void aim_streams(const hg_gemm_plan *plan, const block *b, const strip *s, hg_tile *t) {
    const hg_kernel *kernel = plan->layer->kernel;
    const int64_t width = hg_min(hg_round_up(s->end_column - s->first_column, kernel->lanes), kernel->columns);
    t->is_alone = b->rows <= HG_TILE_ROWS;
    t->upcoming[1] = b->activations;
    hg_streams_aim(t->upcoming, next_weights(plan, b, s), s->chunk->bytes * (s->end_column - s->first_column),
                   t->is_alone ? 0 : hg_divide_up(s->chunk->bytes * width, s->chunk->words),
                   hg_divide_up(b->rows, HG_TILE_ROWS));
}

/* Once for all of a block's tiles, where each would spend a quarter of its time on it. */
static const char *widen_strip(const hg_gemm_plan *plan, const block *b, const strip *s, int thread) {
    const hg_kernel *kernel = plan->layer->kernel;
    float *wide = (float *)((char *)plan->step->scratch + plan->widened_offset + thread * plan->widened_bytes);
    for (int64_t column = s->first_column, words = s->chunk->words; column < s->end_column; column += kernel->columns) {
        const int64_t width = hg_min(kernel->columns, plan->layer->padded_outputs - column), count = words * width;
        kernel->routines->widen((const uint16_t *)chunk_weights(plan->layer, b, column, s->chunk),
                                wide + (column - s->first_column) * words, count);
    }
    return (const char *)wide;
}

/* Packs a chunk of a b that comes at run time. */
static const char *gather_panel(const hg_gemm_plan *plan, const block *b, const strip *s, int thread) {
    const hg_kernel *kernel = plan->layer->kernel;
    const int64_t *strides = plan->step->in[HG_GEMM_B].strides, columns = s->end_column - s->first_column;
    float *panel = (float *)plan->step->scratch + thread * thread_panel_floats(plan);
    const float *first = b->b + s->chunk->first_byte / HG_WORD_BYTES * strides[2] + s->first_column * strides[3];
    kernel->routines->gather(&(hg_matrix){first, s->chunk->words, columns, strides[2], strides[3], HG_F32}, panel,
                             hg_round_up(columns, kernel->lanes));
    return (const char *)panel;
}

static void run_chunk(const hg_gemm_plan *plan, block *b, const hg_chunk *c, int thread) {
    const hg_step *step = plan->step;
    hg_tile t = {
        .segments = c->segments,
        .segment_count = c->segment_count,
        .words = c->words,
        .out_stride = step->out.strides[2],
        .resumes = c > plan->chunks,
        .pauses = c + 1 < plan->chunks + plan->chunk_count,
        .alpha = step->gemm.packed ? 1 : step->gemm.alpha,
        .least = hg_activation_least(step->gemm.activation),
        .residual_stride = step->in[HG_GEMM_RESIDUAL].strides[2],
    };
    if (!t.pauses && b->lanes) t.row_lanes = b->lanes->lanes;
    const int64_t strips = hg_divide_up(b->end_column - b->first_column, plan->strip_columns);
    for (int64_t i = 0; i < strips; i++) {
        const int64_t column = b->first_column + (plan->is_backwards ? strips - 1 - i : i) * plan->strip_columns;
        strip s = {c, b->lanes ? column / plan->strip_columns : 0, column,
                   hg_min(column + plan->strip_columns, b->end_column), NULL};
        if (plan->widens && !plan->is_spare) s.widened = widen_strip(plan, b, &s, thread);
        if (plan->has_warm_weights)
            t.upcoming[0].from = t.upcoming[1].from = b->starts[0];
        else if (step->gemm.packed)
            aim_streams(plan, b, &s, &t);
        else
            t.upcoming[0].from = t.upcoming[1].from = t.weights = gather_panel(plan, b, &s, thread);
        b->is_tall ? sweep_panels(plan, b, &s, &t) : sweep_rows(plan, b, &s, &t);
        b->activations.from += b->activations.step_bytes * c->words * hg_divide_up(b->rows, HG_TILE_ROWS) *
                               hg_divide_up(s.end_column - column, plan->layer->kernel->columns);
    }
}

static void run_item(void *context, int64_t item, int thread) {
    const hg_gemm_plan *plan = context;
    const hg_packed_layer *layer = plan->layer;
    block b;
    locate_block(plan, item, thread, &b);
    hg_row_lanes lanes[HG_MOST_BLOCK_ROWS / HG_TILE_ROWS];
    b.lanes = plan->sheet.parts ? lanes : NULL;
    if (b.lanes && !b.is_tall) hg_row_lanes_clear(lanes);
    if (b.lanes && b.first_column == 0 && plan->row_blocks <= MOST_FETCHING_BLOCKS) hg_checksums_fetch(layer, b.group);
    for (const hg_chunk *c = plan->chunks; c < plan->chunks + plan->chunk_count; c++) run_chunk(plan, &b, c, thread);
    if (plan->sheet.parts && b.first_row == 0)
        hg_sheet_tally(&plan->sheet, plan->step->scratch,
                       hg_checksums_add_panels(layer, b.group * layer->padded_outputs + b.first_column,
                                               hg_round_up(b.end_column - b.first_column, layer->kernel->lanes)));
}

static hg_row_verdict run_plan(const hg_cpu *cpu, hg_gemm_plan *plan, bool is_spare) {
    const hg_step *step = plan->step;
    if (plan->is_spare != is_spare) plan->is_spare = is_spare; /* or the other threads would lose its cache line */
    hg_sheet_clear_tally(&plan->sheet, step->scratch);
    if (plan->layer->base.keeps_integers) plan->input.grid = hg_grid_settle(step, cpu->pool);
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
