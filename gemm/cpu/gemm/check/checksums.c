#include "gemm/cpu/gemm/check/checksums.h"

#include <float.h>
#include <stdatomic.h>
#include <string.h>

#include "gemm/cpu/gemm/blocks/blocks.h"
#include "gemm/cpu/gemm/blocks/format.h"

enum { ITEM_CHANNELS = 64, WIDEST_PANEL = 4 * HG_MOST_LANES, MOST_FETCHED_BYTES = 2048 };

static bool is_whole(const hg_packed_layer *layer) { return layer->base.precision == HG_PRECISION_INT8; }
static int64_t taps_of(const hg_packed_layer *layer) {
    return layer->patch_side ? hg_layer_points(layer) : layer->taps;
}
/* The values that one word of the planes stands for. */
static int depth_of(const hg_packed_layer *layer) { return layer->is_blocked ? 1 : layer->kernel->depth; }
static int planes_of(const hg_packed_layer *layer) { return is_whole(layer) ? HG_WHOLE_PLANES : 2 * depth_of(layer); }

/* A line before each group's planes has room for its total, and one after each plane for a vector's overhang. */
static hg_checksums lay_out(const hg_packed_layer *layer, int64_t used_bytes) {
    const int64_t words = taps_of(layer) * hg_layer_padded_channels(layer) / depth_of(layer);
    hg_checksums sums = {.plane_bytes = hg_round_up(words * HG_WORD_BYTES, HG_LINE_BYTES) + HG_LINE_BYTES};
    sums.group_bytes = HG_LINE_BYTES + planes_of(layer) * sums.plane_bytes;
    sums.guarded_bytes = hg_round_up(used_bytes, HG_LINE_BYTES) + layer->groups * sums.group_bytes;
    return sums;
}

int64_t hg_checksums_bytes(const hg_packed_layer *layer, int64_t used_bytes) {
    const int64_t guarded_bytes = lay_out(layer, used_bytes).guarded_bytes;
    return guarded_bytes + (int64_t)hg_parity_bytes(guarded_bytes) - used_bytes;
}

static char *plane_of(const hg_packed_layer *layer, int64_t group, int plane) {
    return layer->checksums.planes + group * layer->checksums.group_bytes + plane * layer->checksums.plane_bytes;
}

/* In int8 the columns' scales follow the bias, as the spreads follow the means. */
static uint32_t add_parameters(const hg_packed_layer *layer) {
    const hg_gemm_routines *routines = layer->kernel->routines;
    const int64_t count = layer->bias ? (1 + is_whole(layer)) * layer->groups * layer->padded_outputs : 0;
    return routines->add_words(layer->bias, count) +
           (layer->means ? routines->add_words(layer->means, 2 * (layer->spreads - layer->means)) : 0);
}

static bool is_tallied(const hg_packed_layer *layer) {
    return layer->checksums.planes &&
           (layer->base.precision == HG_PRECISION_W8 || layer->base.precision == HG_PRECISION_W4);
}

uint32_t hg_checksums_add_panels(const hg_packed_layer *layer, int64_t column, int64_t count) {
    if (!is_tallied(layer)) return 0;
    return layer->kernel->routines->add_words((const float *)(layer->panels + column * layer->column_bytes),
                                              count * layer->column_bytes / HG_WORD_BYTES);
}

/* A weight of zero steps counts as one in t, so that a block's scales cannot overflow in a row that has no size. */
static hg_wide_sums add_across(const hg_packed_layer *layer, int64_t first, int count, const double *units, int64_t tap,
                               int64_t channel) {
    hg_rounded_weight weights[WIDEST_PANEL];
    hg_layer_weights(layer, first, count, tap, channel, weights);
    hg_wide_sums sums = {0};
    for (int c = 0; c < count; c++) {
        const double step = is_whole(layer) ? 1 : weights[c].scale * units[c];
        sums.sum += weights[c].steps * step;
        sums.size += fabs((weights[c].steps ? weights[c].steps : 1) * step);
    }
    return sums;
}

static void store(const hg_packed_layer *layer, int64_t group, int64_t at, hg_wide_sums sums) {
    if (is_whole(layer)) {
        uint32_t rest = (uint32_t)(int64_t)-sums.sum;
        for (int plane = 0; plane < HG_WHOLE_PLANES; plane++, rest = (rest + 128) >> 8)
            plane_of(layer, group, plane)[at] = (char)rest;
        return;
    }
    if (layer->is_blocked) {
        const int block = layer->kernel->blocks->block, in_block = (int)(at % block);
        at += hg_block_byte(block, in_block) - in_block;
    }
    const int depth = depth_of(layer), plane = 2 * (int)(at % depth);
    ((float *)plane_of(layer, group, plane))[at / depth] = (float)-sums.sum;
    ((float *)plane_of(layer, group, plane + 1))[at / depth] = (float)(sums.size + HG_LEAST_MAGNITUDE);
}

/* An item is some channels of one tap of one group. */
static void sum_channels(void *context, int64_t item, int thread) {
    (void)thread;
    const hg_packed_layer *layer = context;
    const int64_t channels = hg_layer_padded_channels(layer), pieces = hg_divide_up(channels, ITEM_CHANNELS);
    const int64_t tap = item / pieces % taps_of(layer), group = item / pieces / taps_of(layer);
    const int64_t first = item % pieces * ITEM_CHANNELS, length = hg_min(ITEM_CHANNELS, channels - first);
    const int width = layer->is_blocked ? layer->kernel->blocks->columns : layer->kernel->columns;
    hg_wide_sums totals[ITEM_CHANNELS] = {{0}};
    for (int64_t output = 0; output < layer->outputs; output += width) {
        const int count = (int)hg_min(width, layer->outputs - output);
        double units[WIDEST_PANEL];
        for (int c = 0; c < count; c++) units[c] = layer->is_blocked ? hg_blocks_column_scale(layer, output + c) : 1;
        for (int64_t i = 0; i < length; i++) {
            const hg_wide_sums sums =
                add_across(layer, group * layer->padded_outputs + output, count, units, tap, first + i);
            totals[i].sum += sums.sum, totals[i].size += sums.size;
        }
    }
    for (int64_t i = 0; i < length; i++) store(layer, group, tap * channels + first + i, totals[i]);
}

/* Fills in the groups' totals, and returns how many planes have a digit. */
static int total_digits(const hg_packed_layer *layer) {
    int planes = 2;
    for (int64_t group = 0; group < layer->groups; group++) {
        uint32_t total = 0;
        for (int plane = 0; plane < HG_WHOLE_PLANES; plane++) {
            const int8_t *digits = (const int8_t *)plane_of(layer, group, plane);
            for (int64_t at = 0; at < layer->checksums.plane_bytes; at++) {
                total += (uint32_t)digits[at] << 8 * plane;
                if (digits[at] && plane >= planes) planes = HG_WHOLE_PLANES;
            }
        }
        ((uint32_t *)plane_of(layer, group, 0))[-1] = total;
    }
    return planes;
}

static hg_threshold choose_threshold(const hg_packed_layer *layer) {
    const int64_t words = layer->checksums.plane_bytes / HG_WORD_BYTES;
    double magnitude = 0, least_unit = 1;
    for (int64_t group = 0; group < layer->groups; group++) {
        for (int plane = 1; plane < planes_of(layer); plane += 2) {
            const float *t = (const float *)plane_of(layer, group, plane);
            for (int64_t i = 0; i < words; i++) magnitude += isfinite(t[i]) ? t[i] : 0;
        }
    }
    /* Winograd's points are summed apart, and so are like more columns. */
    const int64_t points = hg_layer_points(layer);
    hg_threshold threshold = hg_threshold_f32(
        FLT_EPSILON / 2, taps_of(layer) * hg_layer_padded_channels(layer) / points, layer->outputs * points, magnitude);
    /* A blocked kernel's sums lack their column's scale, and so overflow sooner. */
    for (int64_t output = 0; layer->is_blocked && output < layer->outputs; output++) {
        const float unit = hg_blocks_column_scale(layer, output);
        if (unit > 0) least_unit = fmin(least_unit, unit);
    }
    threshold.largest *= least_unit;
    return threshold;
}

void hg_checksums_write(hg_packed_layer *layer, int64_t used_bytes, hg_pool *pool) {
    hg_checksums *sums = &layer->checksums;
    *sums = lay_out(layer, used_bytes);
    sums->planes = layer->panels + hg_round_up(used_bytes, HG_LINE_BYTES) + HG_LINE_BYTES;
    memset(layer->panels + used_bytes, 0, sums->guarded_bytes - used_bytes);
    const int64_t pieces = hg_divide_up(hg_layer_padded_channels(layer), ITEM_CHANNELS);
    hg_pool_run(pool, layer->groups * taps_of(layer) * pieces, sum_channels, layer);
    if (is_whole(layer))
        sums->whole_planes = total_digits(layer);
    else
        sums->threshold = choose_threshold(layer);
    sums->parameter_sum = add_parameters(layer);
    sums->panel_sum = hg_checksums_add_panels(layer, 0, layer->groups * layer->padded_outputs);
    hg_parity_write(layer->panels, sums->guarded_bytes, layer->panels + sums->guarded_bytes);
}

hg_damage hg_checksums_mend(const hg_packed_layer *layer) {
    const int64_t guarded_bytes = layer->checksums.guarded_bytes;
    return hg_parity_mend(layer->panels, guarded_bytes, layer->panels + guarded_bytes);
}

void hg_checksums_fetch(const hg_packed_layer *layer, int64_t group) {
    const int64_t used_bytes =
        layer->checksums.plane_bytes / (is_whole(layer) ? HG_WORD_BYTES / layer->kernel->depth : 1);
    for (int64_t at = -HG_LINE_BYTES; at < hg_min(used_bytes, MOST_FETCHED_BYTES); at += HG_LINE_BYTES)
        __builtin_prefetch(plane_of(layer, group, 0) + at, 0, 2),
            __builtin_prefetch(plane_of(layer, group, 1) + at, 0, 2);
}

hg_sheet_place hg_sheet_after(int64_t used_bytes, const hg_packed_layer *layer, int64_t rows, int64_t parts) {
    if (!layer->checksums.planes) return (hg_sheet_place){.end_offset = used_bytes};
    const int64_t offset = hg_round_up(used_bytes, HG_LINE_BYTES);
    const int64_t floats = (HG_SHEET_PARTS + parts) * hg_round_up(rows, HG_MOST_LANES);
    return (hg_sheet_place){rows, parts, offset, offset + floats * (int64_t)sizeof(float) + HG_LINE_BYTES};
}

/* It has the sheet's last cache line. */
static _Atomic uint32_t *tally_of(const hg_sheet_place *place, void *scratch) {
    return (_Atomic uint32_t *)((char *)scratch + place->end_offset - HG_LINE_BYTES);
}

void hg_sheet_clear_tally(const hg_sheet_place *place, void *scratch) {
    if (place->parts) atomic_store_explicit(tally_of(place, scratch), 0, memory_order_relaxed);
}

void hg_sheet_tally(const hg_sheet_place *place, void *scratch, uint32_t sum) {
    if (sum) *tally_of(place, scratch) += sum;
}

hg_row_verdict hg_sheet_judge(const hg_sheet_place *place, void *scratch, const hg_packed_layer *layer) {
    if (!place->parts) return HG_VERDICT_RIGHT;
    if (add_parameters(layer) != layer->checksums.parameter_sum) return HG_VERDICT_WRONG;
    if (is_tallied(layer) && *tally_of(place, scratch) != layer->checksums.panel_sum) return HG_VERDICT_WRONG;
    const hg_gemm_routines *routines = layer->kernel->routines;
    const hg_sheet sheet = {hg_sheet_at(place, scratch, 0, 0), place->rows, hg_round_up(place->rows, HG_MOST_LANES),
                            place->parts};
    return is_whole(layer) ? routines->judge_wholes(&sheet)
                           : routines->judge_reals(&sheet, &layer->checksums.threshold);
}
