#include "fpga/host/rows.h"

#include <string.h>

#include "gemm/cpu/gemm/blocks/format.h"

enum { SIGN_FLIP = 0x80 };

static int64_t staged_row_bytes(const hg_packed_layer *cpu) {
    return hg_round_up(cpu->blocks * (cpu->kernel->blocks->block + (int64_t)sizeof(hg_block_tail)), HG_LINE_BYTES);
}

hg_row_source hg_rows_describe(const hg_fpga_layer *layer, const hg_step *step) {
    hg_row_source source = {.layer = layer, .step = step};
    if (layer->cpu.is_blocked) {
        source.scratch_bytes = staged_row_bytes(&layer->cpu) + layer->cpu.channels * sizeof(float);
    } else {
        source.input = hg_input_describe(&layer->cpu, step, 1);
        source.scratch_bytes = source.input.scratch_bytes;
    }
    return source;
}

void hg_rows_begin(const hg_row_source *source, hg_pool *pool) {
    if (source->input.is_staged)
        hg_input_stage(&source->input, source->step->in[HG_GEMM_A].data, source->step->scratch, pool);
}

static char *strip_of(const hg_row_range *range, int64_t depth) {
    return range->to + depth / HG_CORE_STRIP * range->layout.activation_strip_bytes;
}

static char *place_of(const hg_row_range *range, int64_t row, int64_t depth) {
    return strip_of(range, depth) + (row * HG_CORE_STRIP + depth % HG_CORE_STRIP) * range->layout.activation_bits / 8;
}

static void write_blocked_row(const hg_row_source *source, const hg_row_range *range, int64_t row) {
    const hg_packed_layer *cpu = &source->layer->cpu;
    const hg_operand *a = &source->step->in[HG_GEMM_A];
    const int block = cpu->kernel->blocks->block;
    const float *from = (const float *)a->data + (range->first + row) * a->strides[2];
    char *staged = source->step->scratch;
    if (cpu->means) {
        float *centred = (float *)(staged + staged_row_bytes(cpu));
        range->notes->offsets[row] =
            cpu->kernel->routines->centre(from, cpu->means, cpu->spreads, centred, cpu->channels);
        from = centred;
    }
    cpu->kernel->blocks->stage(&(hg_block_rows){.from = from,
                                                .end = 1,
                                                .channels = cpu->channels,
                                                .to = staged,
                                                .tile_rows = 1,
                                                .weight_length = cpu->weight_length});
    for (int64_t depth = 0; depth < source->layer->depth; depth += block, staged += block + sizeof(hg_block_tail)) {
        char *to = place_of(range, row, depth);
        for (int pair = 0; pair < block / 2; pair += 2) {
            memcpy(to + pair, staged + 2 * pair, 2);
            memcpy(to + block / 2 + pair, staged + 2 * pair + 2, 2);
        }
        float *scales = (float *)(strip_of(range, depth) + range->layout.activation_scales_offset);
        for (int64_t at = depth % HG_CORE_STRIP; at < depth % HG_CORE_STRIP + block; at += HG_CORE_BLOCK)
            memcpy(&scales[(row * HG_CORE_STRIP + at) / HG_CORE_BLOCK], staged + block + offsetof(hg_block_tail, scale),
                   sizeof *scales);
    }
}

/* The CPU's words hold f32, bf16, bytes, or bytes widened to 16 bits. */
static void convert_values(const hg_fpga_layer *layer, const char *restrict from, char *restrict to, int64_t count) {
    const int word_values = layer->cpu.kernel->depth;
    if (word_values == 1)
        for (int64_t i = 0; i < count; i++) ((uint16_t *)to)[i] = hg_bf16_narrow(((const float *)from)[i]);
    else if (layer->mode == HG_CORE_FLOAT)
        memcpy(to, from, 2 * count);
    else
        for (int64_t i = 0, stride = HG_WORD_BYTES / word_values; i < count; i++)
            to[i] = (char)(from[i * stride] ^ SIGN_FLIP);
}

static void write_gathered_row(const hg_row_source *source, const hg_row_range *range, int64_t row) {
    const hg_fpga_layer *layer = source->layer;
    const hg_input *in = &source->input;
    const char *data = in->is_staged ? source->step->scratch : source->step->in[HG_GEMM_A].data, *start;
    hg_quantum *quantum = &range->notes->quanta[row];
    hg_input_locate(in, data, range->group, range->first + row, 1, &start, quantum);
    if (layer->cpu.has_means)
        range->notes->offsets[row] = ((const float *)(data + in->products_offset))[range->first + row];
    const int64_t value_bytes = HG_WORD_BYTES / layer->cpu.kernel->depth, width = in->window.kernel[1];
    for (int64_t depth = 0, segment = range->pass; depth < layer->depth; segment++) {
        const int64_t tap = segment / layer->cpu.blocks, end = depth + layer->segment_values;
        const char *from = start + tap / width * in->tap_bytes[0] + tap % width * in->tap_bytes[1] +
                           segment % layer->cpu.blocks * in->block_bytes;
        for (int64_t count; depth < end; depth += count, from += count * value_bytes) {
            count = hg_min(end - depth, HG_CORE_STRIP - depth % HG_CORE_STRIP);
            convert_values(layer, from, place_of(range, row, depth), count);
        }
        if (layer->base.precision != HG_PRECISION_W8) continue;
        memcpy(quantum, from, sizeof *quantum);
        quantum->zero &= SIGN_FLIP;
    }
}

void hg_rows_write(const hg_row_source *source, const hg_row_range *range) {
    const hg_fpga_layer *layer = source->layer;
    if (layer->depth % HG_CORE_STRIP) memset(strip_of(range, layer->depth), 0, range->layout.activation_strip_bytes);
    for (int64_t row = 0; row < range->count; row++)
        (layer->cpu.is_blocked ? write_blocked_row : write_gathered_row)(source, range, row);
}
