#include "gemm/cpu/gemm/plan.h"

#include <math.h>

#include "gemm/cpu/gemm/grids.h"

/* Tuned on a Zen 4 and an Ice Lake with tests/bench/gemm. A cycle here is one vector multiply-add. */
enum {
    SHORT_BLOCK_ROWS = 96,
    FEWEST_BLOCK_ROWS = 96,
    STRIP_BYTES = 64 << 10,
    WIDE_BAND_COLUMNS = 256,
    FEWEST_ITEM_CYCLES = 8192,
    ITEMS_PER_THREAD = 6,
    FEWEST_THREAD_TILES = 6,
    FEWEST_TALL_TILES = 4, /* fewer would fetch too little of the next panel */
    FEWEST_WIDENING_ROWS = 48,
    FEWEST_AVX2_WIDENING_ROWS = 192, /* its own tiles widen on an idle port */
};

static int64_t column_words(const hg_packed_layer *layer) { return layer->taps * layer->blocks * layer->block_words; }

static int64_t plane_count(const hg_gemm_plan *plan) {
    const hg_gemm_step *gemm = &plan->step->gemm;
    return gemm->packed ? plan->layer->groups : gemm->batch[0] * gemm->batch[1];
}

static int64_t items_wanted(const hg_gemm_plan *plan, int64_t threads) {
    const hg_packed_layer *layer = plan->layer;
    /* Even one row has to wait for its weights. */
    const double cycles = (double)plane_count(plan) * (double)(plan->tiles * HG_TILE_ROWS) *
                          (double)column_words(layer) * (double)layer->padded_outputs / layer->kernel->lanes;
    return threads == 1 ? 1 : (int64_t)fmin(cycles / FEWEST_ITEM_CYCLES, (double)(threads * ITEMS_PER_THREAD));
}

static bool stays_in_l2(const hg_gemm_plan *plan, int64_t l2_bytes) {
    return plan->step->gemm.packed && plan->layer->padded_outputs * plan->layer->column_bytes <= l2_bytes / 4;
}

static bool pays_to_widen(const hg_gemm_plan *plan, const hg_cpu *cpu) {
    const hg_kernel *kernel = plan->layer->kernel;
    const int64_t rows = hg_min(plan->step->gemm.m / hg_pool_threads(cpu->pool),
                                stays_in_l2(plan, (int64_t)cpu->l2_bytes) ? SHORT_BLOCK_ROWS : HG_MOST_BLOCK_ROWS);
    return kernel->widened_tile && !hg_gemm_rounds_outputs(&plan->step->gemm) &&
           rows >= (kernel->needs == HG_CPU_AVX2 ? FEWEST_AVX2_WIDENING_ROWS : FEWEST_WIDENING_ROWS);
}

/* Weights that do not stay in L2 come again for each block, so it is then as tall as L2 allows. */
static int64_t block_rows(const hg_gemm_plan *plan, int64_t l2_bytes) {
    const hg_packed_layer *layer = plan->layer;
    if (stays_in_l2(plan, l2_bytes)) return SHORT_BLOCK_ROWS;
    const int64_t taps = plan->input.is_by_window ? layer->taps : 1;
    const int64_t row_bytes = hg_min(taps * layer->blocks * plan->input.block_bytes, plan->chunk_words * HG_WORD_BYTES);
    return hg_min(hg_max(l2_bytes / 3 / row_bytes, FEWEST_BLOCK_ROWS), HG_MOST_BLOCK_ROWS);
}

static void divide_work(hg_gemm_plan *plan, const hg_cpu *cpu) {
    const hg_gemm_step *gemm = &plan->step->gemm;
    const hg_packed_layer *layer = plan->layer;
    const int64_t threads = hg_pool_threads(cpu->pool), planes = plane_count(plan), l2_bytes = (int64_t)cpu->l2_bytes;
    const int64_t columns = layer->kernel->columns, panels = hg_divide_up(layer->outputs, columns);
    const int64_t panel_bytes = layer->column_bytes * columns * (plan->widens ? 2 : 1);
    plan->chunk_words = hg_divide_up(column_words(layer), hg_divide_up(panel_bytes, l2_bytes / 6));
    plan->tiles = hg_divide_up(gemm->m, HG_TILE_ROWS);
    plan->fetched_bytes = l2_bytes / 4;
    int64_t wanted = items_wanted(plan, threads);
    plan->uses_pool = wanted > 1 || threads == 1;
    wanted = hg_divide_up(hg_max(wanted, 1), planes);

    plan->row_blocks = hg_divide_up(plan->tiles, block_rows(plan, l2_bytes) / HG_TILE_ROWS);
    const int64_t own_blocks = hg_round_up(plan->row_blocks, threads);
    /* A thread that has rows of its own finds them in its cache, where the last step left them. */
    if (planes == 1) plan->row_blocks = hg_max(plan->row_blocks, hg_min(own_blocks, plan->tiles / FEWEST_THREAD_TILES));
    const bool is_chunked = plan->chunk_words < column_words(layer);
    const int64_t most_panels = hg_max(1, panels * plan->row_blocks / wanted);
    const int64_t strip_panels = gemm->packed && !is_chunked ? hg_max(1, STRIP_BYTES / panel_bytes) : 1;
    plan->strips = hg_divide_up(panels, hg_min(strip_panels, most_panels));
    plan->strip_columns = hg_divide_up(panels, plan->strips) * columns;

    /* With fewer blocks the rows are in cache anyway, and a thread that helped another would stage them twice. */
    const bool stages_own = plan->row_blocks >= 2 * threads && hg_input_can_stage_apart(&plan->input);
    /* A band may have to stage its block, or read it from afar, and must be wide enough to be worth that. */
    const int64_t band_columns = stages_own || is_chunked ? hg_min(WIDE_BAND_COLUMNS, most_panels * columns) : 1;
    plan->bands = hg_divide_up(plan->strips, hg_divide_up(band_columns, plan->strip_columns));
    plan->row_blocks = hg_min(plan->tiles, hg_max(plan->row_blocks, hg_divide_up(wanted, plan->strips)));
    /* A block that two threads share is staged twice, or read from the other's cache. */
    const int64_t even_blocks = plan->row_blocks / threads * threads;
    if (planes == 1 && even_blocks * HG_MOST_BLOCK_ROWS >= plan->tiles * HG_TILE_ROWS) plan->row_blocks = even_blocks;
    plan->items = planes * plan->row_blocks * plan->bands;
    if (stages_own) hg_input_stage_apart(&plan->input, hg_divide_up(plan->tiles, plan->row_blocks) * HG_TILE_ROWS);
}

static bool takes_tall_tiles(const hg_gemm_plan *plan) {
    const hg_packed_layer *layer = plan->layer;
    return plan->step->gemm.packed && layer->kernel->tall_tiles[0] && (plan->widens || !layer->kernel->widened_tile) &&
           plan->chunk_words == column_words(layer) && !layer->has_means &&
           plan->tiles / plan->row_blocks >= FEWEST_TALL_TILES;
}

hg_status hg_gemm_plan_describe(const hg_cpu *cpu, const hg_step *step, hg_gemm_plan *plan, hg_error *err) {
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
    plan->widens = pays_to_widen(plan, cpu);
    divide_work(plan, cpu);
    plan->sheet = hg_sheet_after((int64_t)plan->input.scratch_bytes, layer, layer->groups * step->gemm.m, plan->strips);
    plan->has_tall_tiles = takes_tall_tiles(plan);
    plan->widened_offset = hg_round_up(plan->sheet.end_offset, HG_LINE_BYTES);
    plan->widened_bytes =
        plan->widens ? hg_round_up(plan->chunk_words * plan->strip_columns * HG_WORD_BYTES, HG_LINE_BYTES) : 0;
    return HG_OK;
}

/* Each thread keeps one band, and takes it a panel at a time. */
void hg_gemm_plan_repeat(hg_gemm_plan *plan, const hg_cpu *cpu, bool is_backwards) {
    const hg_packed_layer *layer = plan->layer;
    if (!plan->step->gemm.packed || plan->tiles > 1) return;
    plan->is_repeated = true;
    plan->is_backwards = is_backwards;
    plan->strip_columns = layer->kernel->columns;
    plan->strips = hg_divide_up(layer->outputs, plan->strip_columns);
    plan->items = plan->bands = hg_min(plan->bands, plan->uses_pool ? hg_pool_threads(cpu->pool) : 1);
    plan->has_warm_weights = layer->padded_outputs * layer->column_bytes / plan->bands <= (int64_t)cpu->l2_bytes;
}

/* Adds a run of words to the last chunk, and starts new chunks as they fill. A w8 block is never cut or joined. */
static void add_run(hg_gemm_plan *plan, hg_segment **next, hg_segment run) {
    const hg_kernel *kernel = plan->layer->kernel;
    const bool is_whole = kernel->precision == HG_PRECISION_W8;
    while (run.words > 0) {
        hg_chunk *last = &plan->chunks[plan->chunk_count - 1];
        if (last->words >= plan->chunk_words) {
            last[1] = (hg_chunk){.segments = *next, .first_byte = last->first_byte + last->bytes};
            last++, plan->chunk_count++;
        }
        const int64_t words = is_whole ? run.words : hg_min(run.words, plan->chunk_words - last->words);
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

hg_status hg_gemm_plan_list_chunks(hg_gemm_plan *plan, hg_arena *arena, hg_error *err) {
    const hg_packed_layer *layer = plan->layer;
    const hg_input *input = &plan->input;
    const int64_t most_chunks = hg_divide_up(column_words(layer), plan->chunk_words);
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
