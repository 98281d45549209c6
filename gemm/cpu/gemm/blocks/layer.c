#include "gemm/cpu/gemm/blocks/blocks.h"

#include "gemm/cpu/gemm/blocks/format.h"

bool hg_blocks_suit(const hg_weights *weights) {
    return !weights->is_windowed && 3 * hg_round_up(weights->channels, HG_SPAN) <= 4 * weights->channels;
}

static int64_t head_bytes(const hg_block_kernel *k, int64_t channels) {
    return hg_panel_head_bytes(k->precision, k->columns, k->block, channels);
}

hg_packed_layer hg_blocks_describe(const hg_kernel *kernel, int64_t outputs, int64_t channels) {
    const hg_block_kernel *k = kernel->blocks;
    const int64_t filled = hg_round_up(channels, HG_SPAN);
    return (hg_packed_layer){
        .base = {.precision = k->precision},
        .kernel = kernel,
        .is_blocked = true,
        .groups = 1,
        .outputs = outputs,
        .channels = channels,
        .taps = 1,
        .blocks = filled / k->block,
        .block_words = k->block / HG_WORD_BYTES,
        .padded_outputs = hg_round_up(outputs, k->columns),
        .column_bytes = (head_bytes(k, filled) + hg_panel_weight_bytes(k->precision, k->columns, filled)) / k->columns,
    };
}

bool hg_blocks_can_gate(const hg_packed_layer *layer) {
    return !layer->values && layer->outputs % (2 * layer->kernel->blocks->columns) == 0;
}

float hg_blocks_column_scale(const hg_packed_layer *layer, int64_t output) {
    const int64_t column = output % layer->kernel->blocks->columns;
    return ((const float *)(layer->panels + (output - column) * layer->column_bytes))[column];
}

void hg_blocks_weights(const hg_packed_layer *layer, int64_t output, int count, int64_t channel,
                       hg_rounded_weight *out) {
    const hg_block_kernel *k = layer->kernel->blocks;
    const int first = (int)(output % k->columns);
    const char *panel = layer->panels + (output - first) * layer->column_bytes;
    const int64_t block = channel / k->block;
    const int in_block = (int)(channel % k->block), byte = hg_block_byte(k->block, in_block), lanes = k->columns / 2;
    const char *scale = panel + k->columns * sizeof(float) + (block * k->columns + first) * k->block_scales +
                        in_block * k->block_scales / k->block;
    const uint8_t *word =
        (const uint8_t *)panel + head_bytes(k, layer->blocks * k->block) + byte % HG_WORD_BYTES +
        hg_panel_weight_bytes(k->precision, k->columns, block * k->block + byte - byte % HG_WORD_BYTES);
    for (int column = first; column < first + count; column++, scale += k->block_scales) {
        if (k->precision == HG_PRECISION_W8) {
            *out++ = (hg_rounded_weight){(int8_t)(word[column * HG_WORD_BYTES] - k->zero), (uint8_t)*scale};
            continue;
        }
        const int nibble =
            column < lanes ? word[column * HG_WORD_BYTES] & 0xf : word[(column - lanes) * HG_WORD_BYTES] >> 4;
        *out++ = (hg_rounded_weight){hg_w4_levels[nibble] - HG_W4_ZERO, (int8_t)*scale};
    }
}

static void rotate_back(float span[HG_SPAN]) {
    hg_span_mix(span);
    for (int i = 0; i < HG_SPAN; i++) span[i] *= hg_span_sign(i) / HG_SPAN;
}

void hg_blocks_read_output(const hg_packed_layer *layer, int64_t output, float *to) {
    const float unit = hg_blocks_column_scale(layer, output);
    for (int64_t first = 0; first < layer->channels; first += HG_SPAN) {
        float span[HG_SPAN];
        for (int i = 0; i < HG_SPAN; i++) {
            const hg_rounded_weight weight = hg_layer_weight(layer, output, 0, first + i);
            span[i] = (float)weight.steps * weight.scale;
        }
        if (layer->base.precision == HG_PRECISION_W8) rotate_back(span);
        for (int64_t i = 0; i < hg_min(HG_SPAN, layer->channels - first); i++) to[first + i] = span[i] * unit;
    }
}
