#include "fpga/host/layer.h"

#include <string.h>

#include "gemm/cpu/gemm/blocks/blocks.h"
#include "gemm/cpu/gemm/blocks/format.h"

/* One band of one pass, on its way to the card. */
typedef struct {
    hg_fpga_layer *layer;
    const hg_packed_layer *source;
    int64_t group, pass, band;
    hg_core_layout layout;
    char *to;
    uint8_t nibbles[UINT8_MAX + 1]; /* by level */
} band_writer;

static bool has_mode(hg_core_build build, hg_core_mode mode) { return build.modes >> mode & 1; }

unsigned hg_fpga_precisions(hg_core_build build) {
    unsigned precisions = 0;
    if (has_mode(build, HG_CORE_FLOAT) && build.exponent_bits == 8 && build.mantissa_bits == 7)
        precisions |= 1u << HG_PRECISION_BF16;
    /* Some layers of each integer precision run in the modes before it. */
    if (!has_mode(build, HG_CORE_INT8)) return precisions;
    precisions |= 1u << HG_PRECISION_INT8;
    if (!has_mode(build, HG_CORE_W8)) return precisions;
    return precisions | 1u << HG_PRECISION_W8 | (has_mode(build, HG_CORE_W4) ? 1u << HG_PRECISION_W4 : 0);
}

static hg_core_mode mode_of(const hg_packed_layer *source) {
    if (source->is_blocked) return source->base.precision == HG_PRECISION_W4 ? HG_CORE_W4 : HG_CORE_W8;
    return source->base.precision == HG_PRECISION_BF16 ? HG_CORE_FLOAT : HG_CORE_INT8;
}

static void put_weight(const band_writer *w, int64_t column, int64_t depth, hg_rounded_weight weight) {
    const hg_core_mode mode = w->layer->mode;
    char *tile =
        w->to + (column / HG_CORE_STRIP * w->layout.depth_strips + depth / HG_CORE_STRIP) * w->layout.weight_tile_bytes;
    const int64_t line = depth % HG_CORE_STRIP, at = line * HG_CORE_STRIP + column % HG_CORE_STRIP;
    if (mode == HG_CORE_FLOAT)
        ((uint16_t *)tile)[at] = hg_bf16_narrow(weight.scale);
    else if (mode == HG_CORE_W4)
        ((uint8_t *)tile)[at / 2] |= w->nibbles[(uint8_t)weight.steps] << at % 2 * 4;
    else
        tile[at] = (char)weight.steps;
    if (hg_core_has_scales(mode) && line % HG_CORE_BLOCK == 0)
        tile[w->layout.weight_scales_offset + line / HG_CORE_BLOCK * HG_CORE_STRIP + column % HG_CORE_STRIP] =
            (char)(int)weight.scale;
}

/* As on the CPU, a weight of no steps counts as one in t. */
static void add_to_checksums(const band_writer *w, int64_t depth, hg_rounded_weight weight, double unit) {
    const hg_fpga_layer *layer = w->layer;
    double *s = hg_fpga_checksums(layer, hg_fpga_band_index(layer, w->group, w->pass, w->band));
    const double step = layer->mode == HG_CORE_INT8 ? 1 : weight.scale * unit;
    s[depth] += weight.steps * step;
    s[layer->depth + depth] += fabs((weight.steps ? weight.steps : 1) * step) + HG_LEAST_MAGNITUDE;
}

static void write_column(const band_writer *w, int64_t column) {
    hg_fpga_layer *layer = w->layer;
    const hg_packed_layer *source = w->source;
    const int64_t output = w->band * HG_BAND_COLUMNS + column, index = w->group * source->padded_outputs + output;
    const int64_t segments = layer->depth / layer->segment_values;
    const float unit = source->is_blocked ? hg_blocks_column_scale(source, output) : 1;
    hg_rounded_weight weight = {0};
    int32_t sum = 0;
    for (int64_t i = 0; i < segments; i++) {
        const int64_t tap = (w->pass + i) / source->blocks,
                      first = (w->pass + i) % source->blocks * layer->segment_values;
        for (int64_t c = 0; c < layer->segment_values; c++) {
            weight = hg_layer_weight(source, index, tap, first + c);
            put_weight(w, column, i * layer->segment_values + c, weight);
            if (layer->checksums) add_to_checksums(w, i * layer->segment_values + c, weight, unit);
            sum += weight.steps;
        }
    }
    const int64_t at = hg_fpga_band_index(layer, w->group, w->pass, w->band) * HG_BAND_COLUMNS + column;
    layer->negated_sums[at] = -sum;
    layer->scales[at] = layer->mode == HG_CORE_INT8 ? weight.scale : unit;
    if (source->bias) layer->bias[w->group * layer->bands * HG_BAND_COLUMNS + output] = source->bias[index];
}

static hg_status send_bands(hg_card *card, hg_fpga_layer *layer, const hg_packed_layer *source, hg_error *err) {
    band_writer w = {.layer = layer, .source = source};
    for (size_t i = 0; i < HG_COUNT(hg_w4_levels); i++) w.nibbles[(uint8_t)(hg_w4_levels[i] - HG_W4_ZERO)] = (uint8_t)i;
    for (int64_t i = 0; i < source->groups * layer->passes * layer->bands; i++) {
        w.band = i % layer->bands, w.pass = i / layer->bands % layer->passes,
        w.group = i / layer->bands / layer->passes;
        const int64_t columns = hg_fpga_band_columns(layer, w.band);
        w.layout = hg_core_layout_of(card->build, layer->mode, 1, columns, layer->depth);
        HG_TRY(hg_card_allocate(card, HG_CORE_ARG_WEIGHTS, w.layout.weight_bytes, &layer->weights[i], err));
        w.to = memset(layer->weights[i].host, 0, w.layout.weight_bytes);
        for (int64_t column = 0; column < columns; column++) write_column(&w, column);
        HG_TRY(hg_card_send(&layer->weights[i], w.layout.weight_bytes, err));
        layer->base.bytes += layer->weights[i].bytes;
    }
    return HG_OK;
}

static float *copy_channels(hg_fpga_layer *layer, const float *from, hg_error *err) {
    float *to = hg_arena_array(&layer->arena, layer->cpu.channels, sizeof *to, err);
    return to ? memcpy(to, from, layer->cpu.channels * sizeof *to) : NULL;
}

static void describe(hg_fpga_layer *layer, const hg_packed_layer *source) {
    const bool has_passes = !source->is_blocked && source->base.precision == HG_PRECISION_W8;
    const int64_t segments = source->taps * source->blocks;
    layer->base.precision = source->base.precision;
    layer->base.is_calibrated = source->base.is_calibrated;
    layer->cpu = *source;
    layer->cpu.panels = NULL, layer->cpu.bias = layer->cpu.column_scales = NULL, layer->cpu.negated_sums = NULL;
    layer->cpu.values = NULL;
    layer->mode = mode_of(source);
    layer->bands = hg_divide_up(source->outputs, HG_BAND_COLUMNS);
    layer->passes = has_passes ? segments : 1;
    layer->segment_values = source->block_words * (source->is_blocked ? HG_WORD_BYTES : source->kernel->depth);
    layer->depth = segments / layer->passes * layer->segment_values;
}

/* On failure `*out` is half built. */
static hg_status convert(hg_card *card, const hg_packed_layer *source, bool is_checked, hg_fpga_layer **out,
                         hg_error *err) {
    hg_arena arena = {.budget = card->budget};
    hg_fpga_layer *layer = *out = hg_arena_array(&arena, 1, sizeof *layer, err);
    if (!layer) return HG_NO_MEMORY;
    layer->arena = arena;
    describe(layer, source);
    const int64_t bands = source->groups * layer->passes * layer->bands;
    layer->weights = hg_arena_array(&layer->arena, bands, sizeof *layer->weights, err);
    layer->scales = hg_arena_array(&layer->arena, bands * HG_BAND_COLUMNS, sizeof(float), err);
    layer->negated_sums = hg_arena_array(&layer->arena, bands * HG_BAND_COLUMNS, sizeof(int32_t), err);
    layer->bias = hg_arena_array(&layer->arena, bands / layer->passes * HG_BAND_COLUMNS, sizeof(float), err);
    if (!layer->weights || !layer->scales || !layer->negated_sums || !layer->bias) return HG_NO_MEMORY;
    if (is_checked) {
        layer->checksums = hg_arena_array(&layer->arena, 2 * bands * layer->depth, sizeof(double), err);
        if (!layer->checksums) return HG_NO_MEMORY;
    }
    if (source->means) {
        layer->cpu.means = copy_channels(layer, source->means, err);
        layer->cpu.spreads = copy_channels(layer, source->spreads, err);
        if (!layer->cpu.means || !layer->cpu.spreads) return HG_NO_MEMORY;
    }
    return send_bands(card, layer, source, err);
}

hg_status hg_fpga_pack(hg_card *card, const hg_cpu *cpu, const hg_weights *weights, hg_precision precision,
                       bool is_checked, hg_fpga_layer **out, hg_error *err) {
    *out = NULL;
    const hg_kernel *kernel;
    HG_TRY(hg_card_check(card, err));
    HG_TRY(hg_layer_choose_kernel(cpu, weights, precision, &kernel, err));
    if (!(hg_fpga_precisions(card->build) >> kernel->precision & 1) ||
        (kernel->precision == HG_PRECISION_BF16 && precision != HG_PRECISION_BF16))
        return hg_fail(err, HG_UNSUPPORTED, "the layer needs %s", hg_precision_name(kernel->precision));
    if (weights->channels * weights->kernel[0] * weights->kernel[1] > HG_FPGA_DEEPEST)
        return hg_fail(err, HG_UNSUPPORTED, "the layer sums more than %d products", HG_FPGA_DEEPEST);
    hg_packed *packed;
    HG_TRY(hg_layer_pack(cpu, kernel, weights, card->budget, &packed, err));
    const hg_packed_layer *source = (hg_packed_layer *)packed;
    hg_fpga_layer *layer;
    hg_status status = convert(card, source, is_checked, &layer, err);
    if (status == HG_OK && source->values) status = convert(card, source->values, is_checked, &layer->values, err);
    hg_layer_release(packed, card->budget);
    if (status != HG_OK) {
        hg_fpga_release_layer(card, layer);
        return status;
    }
    if (layer->values) layer->base.bytes += layer->values->base.bytes;
    *out = layer;
    return HG_OK;
}

void hg_fpga_release_layer(hg_card *card, hg_fpga_layer *layer) {
    while (layer) {
        for (int64_t i = 0; layer->weights && i < layer->cpu.groups * layer->passes * layer->bands; i++)
            hg_card_release(card, &layer->weights[i]);
        hg_arena arena = layer->arena;
        layer = layer->values;
        hg_arena_fini(&arena);
    }
}
