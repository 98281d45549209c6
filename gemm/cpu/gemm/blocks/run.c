/* Cutting a plain layer in w8 or w4 into work for the threads and the caches.
 *
 * The rows are staged once. An item is a band of their tiles against a strip of panels. Each panel stays in L1 while
 * the band passes it from L2, and those tiles fetch the next panel as they go. In a gated step a panel of the first
 * half is worked together with its fellow in the second. */
#include <string.h>

#include "gemm/cpu/gemm/blocks/blocks.h"
#include "gemm/cpu/gemm/blocks/format.h"
#include "gemm/cpu/gemm/check/checksums.h"
#include "gemm/cpu/gemm/check/spare.h"

/* Tuned on a Zen 3 with tests/bench/gemm. */
enum {
    FEWEST_BAND_TILES = 8,
    FEWEST_ITEM_PRODUCTS = 32 << 10,
    MOST_ITEM_PRODUCTS = 64 << 20, /* a run can pause only between items */
    ITEMS_PER_THREAD = 16,
    STREAMS_PER_THREAD = 4, /* the items of a single tile, which waits for memory whenever it changes its place */
    STAGE_ITEM_VALUES = 2048,
    FEWEST_UNPACKING_TILES = 4,
};

typedef struct {
    const hg_step *step;
    const hg_packed_layer *layer;
    const hg_block_kernel *kernel;
    int halves; /* two if it is gated */
    int64_t first_column, columns;
    int64_t tile_rows, tiles, tile_bytes, panels, panel_bytes, head_bytes;
    int64_t bands, strips, stage_item_rows;
    /* Staged rows come first. A centred layer adds its rows, and their products with the means. */
    int64_t staged_offset, unpacked_offset, unpacked_bytes, centred_offset, products_offset, end_offset;
    /* A check adds, for each thread, the lanes of a band's tiles, and then its sheet. */
    int64_t lanes_offset, lanes_bytes;
    hg_sheet_place sheet;
    hg_segment *segments; /* the blocks of a staged row */
    bool is_spare;
} block_plan;

/* A layer and its values, if it keeps them apart. Otherwise the second has no items. */
typedef struct {
    block_plan parts[2];
} step_plan;

static void divide_work(block_plan *plan, const hg_cpu *cpu) {
    const hg_gemm_step *gemm = &plan->step->gemm;
    const int64_t threads = hg_pool_threads(cpu->pool);
    const int64_t band_tiles = hg_max((int64_t)cpu->l2_bytes / 2 / plan->tile_bytes, FEWEST_BAND_TILES);
    /* A thread that has rows of its own finds them in its cache, where it staged them. */
    plan->bands = hg_divide_up(plan->tiles, band_tiles);
    plan->bands = hg_max(plan->bands, hg_min(hg_round_up(plan->bands, threads), plan->tiles / FEWEST_BAND_TILES));
    const double products = (double)gemm->m * (double)plan->layer->outputs * (double)gemm->k;
    const int64_t most = threads * (plan->tiles == 1 ? STREAMS_PER_THREAD : ITEMS_PER_THREAD);
    const int64_t wanted = (int64_t)fmin(products / FEWEST_ITEM_PRODUCTS, (double)most);
    plan->strips = hg_divide_up(hg_max(wanted > threads ? wanted / threads * threads : wanted, 1), plan->bands);
    const int64_t short_strips = hg_divide_up((int64_t)ceil(products / MOST_ITEM_PRODUCTS), plan->bands);
    plan->strips = hg_min(threads == 1 ? short_strips : hg_max(plan->strips, short_strips), plan->panels);
    plan->stage_item_rows = hg_max(hg_divide_up(STAGE_ITEM_VALUES, gemm->k), gemm->m / (threads * ITEMS_PER_THREAD));
    if (plan->stage_item_rows > 1) plan->stage_item_rows = hg_round_up(plan->stage_item_rows, plan->tile_rows);
}

static block_plan describe_part(const hg_cpu *cpu, const hg_step *step, const hg_packed_layer *layer,
                                const block_plan *before) {
    const hg_block_kernel *k = layer->kernel->blocks;
    const int64_t rows = step->gemm.m, channels = layer->blocks * k->block;
    block_plan plan = {
        .step = step,
        .layer = layer,
        .kernel = k,
        .halves = step->gemm.is_gated ? 2 : 1,
        .first_column = before->columns,
        .columns = step->gemm.is_gated ? layer->outputs / 2 : layer->outputs,
        .staged_offset = hg_round_up(before->end_offset, HG_LINE_BYTES),
        .tiles = hg_divide_up(rows, HG_TILE_ROWS),
        .panel_bytes = layer->column_bytes * k->columns,
        .head_bytes = hg_panel_head_bytes(k->precision, k->columns, k->block, channels),
    };
    plan.panels = hg_divide_up(plan.columns, k->columns);
    plan.tile_rows = hg_divide_up(rows, plan.tiles);
    plan.tile_bytes = layer->blocks * plan.tile_rows * (k->block + (int64_t)sizeof(hg_block_tail));
    divide_work(&plan, cpu);
    plan.unpacked_offset = plan.staged_offset + hg_round_up(plan.tiles * plan.tile_bytes, HG_LINE_BYTES);
    plan.unpacked_bytes = k->unpack && plan.tiles >= FEWEST_UNPACKING_TILES ? channels * k->columns : 0;
    plan.centred_offset = plan.unpacked_offset + hg_pool_threads(cpu->pool) * plan.halves * plan.unpacked_bytes;
    const int64_t centred_rows = layer->has_means ? rows : 0;
    plan.products_offset = plan.centred_offset + centred_rows * layer->channels * (int64_t)sizeof(float);
    plan.lanes_offset = hg_round_up(plan.products_offset + centred_rows * (int64_t)sizeof(float), HG_LINE_BYTES);
    plan.lanes_bytes =
        layer->checksums.planes ? hg_divide_up(plan.tiles, plan.bands) * (int64_t)sizeof(hg_row_lanes) : 0;
    plan.sheet =
        hg_sheet_after(plan.lanes_offset + hg_pool_threads(cpu->pool) * plan.lanes_bytes, layer, rows, 1 + plan.strips);
    plan.end_offset = plan.sheet.end_offset;
    return plan;
}

static step_plan describe(const hg_cpu *cpu, const hg_step *step) {
    const hg_packed_layer *layer = (const hg_packed_layer *)step->gemm.packed;
    step_plan plan = {{describe_part(cpu, step, layer, &(block_plan){0})}};
    if (layer->values) plan.parts[1] = describe_part(cpu, step, layer->values, plan.parts);
    return plan;
}

size_t hg_blocks_scratch_bytes(const hg_cpu *cpu, const hg_step *step) {
    const step_plan plan = describe(cpu, step);
    return hg_max(plan.parts[0].end_offset, plan.parts[1].end_offset);
}

hg_status hg_blocks_prepare(const hg_cpu *cpu, const hg_step *step, hg_arena *arena, void **state, hg_error *err) {
    step_plan *plan = *state = hg_arena_array(arena, 1, sizeof *plan, err);
    if (!plan) return HG_NO_MEMORY;
    *plan = describe(cpu, step);
    for (block_plan *part = plan->parts; part < plan->parts + 2 && part->sheet.parts; part++) {
        const int64_t blocks = part->layer->blocks;
        part->segments = hg_arena_array(arena, blocks, sizeof *part->segments, err);
        if (!part->segments) return HG_NO_MEMORY;
        for (int64_t i = 0; i < blocks; i++)
            part->segments[i] = (hg_segment){i * (part->tile_bytes / blocks), part->layer->block_words};
    }
    return HG_OK;
}

static float *scratch_floats(const block_plan *plan, int64_t offset) {
    return (float *)((char *)plan->step->scratch + offset);
}

/* While the rows are still in the cache. */
static void expect_rows(const block_plan *plan, const hg_block_rows *rows) {
    const int64_t row_bytes = plan->kernel->block + (int64_t)sizeof(hg_block_tail);
    const char *start;
    hg_row_check check = {1, &start, .segments = plan->segments, .segment_count = plan->layer->blocks};
    for (int64_t row = rows->first; row < rows->end; row++) {
        start = rows->to + row / plan->tile_rows * plan->tile_bytes + row % plan->tile_rows * row_bytes;
        hg_sheet_aim(&plan->sheet, plan->step->scratch, plan->layer, 0, 0, row, &check);
        hg_check_rows(plan->layer, &check);
    }
}

static void stage_rows(const block_plan *plan, int64_t item) {
    const hg_packed_layer *layer = plan->layer;
    const hg_operand *a = &plan->step->in[HG_GEMM_A];
    hg_block_rows rows = {
        .from = a->data,
        .from_stride = a->strides[2],
        .first = item * plan->stage_item_rows,
        .end = hg_min((item + 1) * plan->stage_item_rows, plan->step->gemm.m),
        .channels = layer->channels,
        .to = (char *)plan->step->scratch + plan->staged_offset,
        .tile_rows = plan->tile_rows,
        .weight_length = layer->weight_length,
        .spreads = layer->has_means ? NULL : layer->spreads,
    };
    if (layer->has_means) {
        float *centred = scratch_floats(plan, plan->centred_offset),
              *products = scratch_floats(plan, plan->products_offset);
        for (int64_t row = rows.first; row < rows.end; row++)
            products[row] =
                layer->kernel->routines->centre(rows.from + row * rows.from_stride, layer->means, layer->spreads,
                                                centred + row * layer->channels, layer->channels);
        rows.from = centred, rows.from_stride = layer->channels;
    }
    if (layer->checksums.planes && rows.end - rows.first == plan->step->gemm.m) hg_checksums_fetch(layer, 0);
    plan->kernel->stage(&rows);
    if (layer->checksums.planes) expect_rows(plan, &rows);
}

static void stage_item(void *context, int64_t item, int thread) {
    (void)thread;
    const step_plan *plan = context;
    stage_rows(&plan->parts[0], item);
    if (plan->parts[1].layer) stage_rows(&plan->parts[1], item);
}

/* All that a half's tiles have in common. */
static hg_block_tile begin_half(const block_plan *plan, int half, int64_t tiles) {
    const hg_step *step = plan->step;
    return (hg_block_tile){
        .block_stride_bytes = plan->tile_bytes / plan->layer->blocks,
        .blocks = plan->layer->blocks,
        .is_unpacked = plan->unpacked_bytes > 0,
        .upcoming_step_bytes = hg_divide_up(plan->panel_bytes, tiles * plan->layer->blocks),
        .out_stride = step->out.strides[2],
        .is_gated = half == 1,
        .least = hg_activation_least(half == 0 ? step->gemm.activation : HG_FN_IDENTITY),
        .residual_stride = step->in[HG_GEMM_RESIDUAL].strides[2],
    };
}

static void aim_at_panel(const block_plan *plan, int64_t panel, int half, int thread, hg_block_tile *t) {
    const hg_block_kernel *k = plan->kernel;
    const int64_t index = half * plan->panels + panel;
    t->columns = (int)hg_min(k->columns, plan->columns - panel * k->columns);
    t->panel = plan->layer->panels + index * plan->panel_bytes;
    t->weights = t->panel + plan->head_bytes;
    t->upcoming = t->panel + (plan->tiles == 1 ? plan->head_bytes + HG_STREAM_LEAD_BYTES : plan->panel_bytes);
    t->bias = plan->layer->bias ? plan->layer->bias + index * k->columns : NULL;
    if (!t->is_unpacked) return;
    char *bytes =
        (char *)plan->step->scratch + plan->unpacked_offset + (thread * plan->halves + half) * plan->unpacked_bytes;
    k->unpack(t->weights, plan->panel_bytes - plan->head_bytes, bytes);
    t->weights = bytes;
}

static void run_tile(const block_plan *plan, int64_t tile, int64_t column, hg_block_tile *t) {
    const hg_step *step = plan->step;
    const int64_t row = tile * plan->tile_rows;
    const float *residual = step->in[HG_GEMM_RESIDUAL].data;
    t->rows = (int)hg_min(plan->tile_rows, step->gemm.m - row);
    t->activations = (const char *)step->scratch + plan->staged_offset + tile * plan->tile_bytes;
    t->out = (float *)step->out.data + row * t->out_stride + column;
    t->residual = residual ? residual + row * t->residual_stride + column : NULL;
    t->row_offsets = plan->layer->has_means ? scratch_floats(plan, plan->products_offset) + row : NULL;
    plan->is_spare ? hg_spare_block_tile(plan->layer, t) : plan->kernel->tile(t);
    t->upcoming += t->blocks * t->upcoming_step_bytes;
    if (!t->is_gated && hg_activation_needs_pass(step->gemm.activation))
        plan->layer->kernel->routines->activate(step->gemm.activation, t->out, t->out_stride, t->rows, t->columns);
}

static void note_found(const block_plan *plan, hg_row_lanes *lanes, int64_t strip, int64_t tile) {
    const int64_t row = tile * plan->tile_rows;
    plan->layer->kernel->routines->fold(
        lanes->lanes, (int)hg_min(plan->tile_rows, plan->step->gemm.m - row), false,
        hg_sheet_at(&plan->sheet, plan->step->scratch, HG_SHEET_PARTS + 1 + strip, row));
}

static int64_t item_count(const block_plan *plan) { return plan->bands * plan->strips; }

static void run_item(void *context, int64_t item, int thread) {
    const block_plan *plan = ((const step_plan *)context)->parts;
    if (item >= item_count(plan)) item -= item_count(plan++);
    const int64_t band = item / plan->strips, strip = item % plan->strips;
    const int64_t first_tile = plan->tiles * band / plan->bands, end_tile = plan->tiles * (band + 1) / plan->bands;
    const int64_t end_panel = plan->panels * (strip + 1) / plan->strips;
    hg_block_tile halves[2];
    for (int half = 0; half < plan->halves; half++) halves[half] = begin_half(plan, half, end_tile - first_tile);
    hg_row_lanes *lanes = NULL;
    if (plan->lanes_bytes)
        lanes = memset(scratch_floats(plan, plan->lanes_offset + thread * plan->lanes_bytes), 0, plan->lanes_bytes);
    uint32_t tally = 0;
    for (int64_t panel = plan->panels * strip / plan->strips; panel < end_panel; panel++) {
        for (int half = 0; half < plan->halves; half++) aim_at_panel(plan, panel, half, thread, &halves[half]);
        for (int64_t tile = first_tile; tile < end_tile; tile++) {
            for (int half = 0; half < plan->halves; half++) {
                if (lanes) halves[half].row_lanes = lanes[tile - first_tile].lanes;
                run_tile(plan, tile, plan->first_column + panel * plan->kernel->columns, &halves[half]);
            }
        }
        for (int64_t half = 0, columns = plan->kernel->columns; lanes && band == 0 && half < plan->halves; half++)
            tally += hg_checksums_add_panels(plan->layer, (half * plan->panels + panel) * columns, columns);
    }
    hg_sheet_tally(&plan->sheet, plan->step->scratch, tally);
    for (int64_t tile = first_tile; lanes && tile < end_tile; tile++)
        note_found(plan, lanes + tile - first_tile, strip, tile);
}

hg_row_verdict hg_blocks_run(const hg_cpu *cpu, void *state, bool is_spare) {
    block_plan *parts = ((step_plan *)state)->parts;
    void *scratch = parts->step->scratch;
    for (block_plan *part = parts; part < parts + 2 && part->sheet.parts; part++) {
        part->is_spare = is_spare;
        hg_sheet_clear_tally(&part->sheet, scratch);
    }
    hg_pool_run(cpu->pool, hg_divide_up(parts->step->gemm.m, parts->stage_item_rows), stage_item, state);
    hg_pool_run(cpu->pool, item_count(&parts[0]) + item_count(&parts[1]), run_item, state);
    return hg_verdict_worse(hg_sheet_judge(&parts[0].sheet, scratch, parts[0].layer),
                            hg_sheet_judge(&parts[1].sheet, scratch, parts[1].layer));
}
