#include "gemm/cpu/gemm/check/spare.h"

#include <string.h>

#include "gemm/cpu/gemm/blocks/blocks.h"
#include "gemm/cpu/gemm/check/rows.h"

/* Only the portable kernels round twice. */
static float multiply_add(const hg_kernel *kernel, float a, float b, float c) {
    return kernel->needs ? fmaf(a, b, c) : a * b + c;
}

static float at_least(float least, float x) { return least > x ? least : x; }

/* One row against one column. Each pointer is at its first word. */
typedef struct {
    const char *row, *weights;
    int64_t words, word_bytes;
} run;

static float add_real_products(const hg_kernel *kernel, run r, float sum) {
    const hg_type weight_type = kernel->precision == HG_PRECISION_F32 ? HG_F32 : HG_BF16;
    for (int64_t word = 0; word < r.words; word++, r.weights += r.word_bytes)
        for (int i = kernel->depth - 1; i >= 0; i--)
            sum =
                multiply_add(kernel, hg_real_at(r.row, kernel->depth == 1 ? HG_F32 : HG_BF16, word * kernel->depth + i),
                             hg_real_at(r.weights, weight_type, i), sum);
    return sum;
}

static uint32_t add_whole_products(const hg_kernel *kernel, run r, int zero, uint32_t sum) {
    for (int64_t word = 0; word < r.words; word++, r.weights += r.word_bytes, r.row += HG_WORD_BYTES)
        for (int i = 0; i < kernel->depth; i++)
            sum += (uint32_t)(((uint8_t)r.row[i * HG_WORD_BYTES / kernel->depth] - zero) * (int8_t)r.weights[i]);
    return sum;
}

/* An integer travels as a float's bits. */
static float sum_of(const hg_kernel *kernel, const hg_tile *t, int row, int column) {
    const int64_t width = hg_round_up(t->columns, kernel->lanes);
    const char *weights = t->weights;
    float sum = t->resumes ? t->out[row * t->out_stride + column] : 0;
    for (const hg_segment *s = t->segments; s < t->segments + t->segment_count; s++) {
        const char *headers = weights;
        weights += hg_segment_bytes(kernel, s->words) * width;
        run r = {t->row_starts[row] + s->offset_bytes, NULL, s->words, width * kernel->lane_bytes};
        r.weights = weights - s->words * r.word_bytes + column * kernel->lane_bytes;
        if (kernel->precision == HG_PRECISION_INT8) {
            sum = hg_bits_float(add_whole_products(kernel, r, t->row_quanta[row].zero, hg_float_bits(sum)));
        } else if (kernel->precision == HG_PRECISION_W8) {
            hg_quantum quantum;
            memcpy(&quantum, r.row + s->words * HG_WORD_BYTES, sizeof quantum);
            sum = multiply_add(kernel, (float)(int32_t)add_whole_products(kernel, r, quantum.zero & 128, 0),
                               hg_real_at(headers, HG_BF16, 2 * column + 1) * quantum.scale, sum);
        } else {
            sum = add_real_products(kernel, r, sum);
        }
    }
    return sum;
}

static float finish(const hg_kernel *kernel, const hg_tile *t, int row, int column, float sum) {
    const bool is_whole = kernel->precision == HG_PRECISION_INT8;
    if (is_whole) sum = (float)(int32_t)hg_float_bits(sum) * t->column_scales[column];
    sum = multiply_add(kernel, sum, is_whole ? t->row_quanta[row].scale : t->alpha, t->bias ? t->bias[column] : 0);
    if (t->row_offsets) sum += t->row_offsets[row];
    if (t->residual) sum += t->residual[row * t->residual_stride + column];
    return at_least(t->least, sum);
}

void hg_spare_tile(const hg_kernel *kernel, const hg_tile *t) {
    for (int row = 0; row < t->rows; row++) {
        for (int column = 0; column < t->columns; column++) {
            const float sum = sum_of(kernel, t, row, column);
            t->out[row * t->out_stride + column] = t->pauses ? sum : finish(kernel, t, row, column, sum);
            if (!t->row_lanes) continue;
            float *lane = t->row_lanes + row * kernel->lanes + column % kernel->lanes;
            *lane = kernel->precision == HG_PRECISION_INT8 ? hg_bits_float(hg_float_bits(*lane) + hg_float_bits(sum))
                                                           : *lane + sum;
        }
    }
}

typedef float block_totals[HG_TILE_ROWS][2 * HG_MOST_LANES];

static void add_block(const hg_packed_layer *layer, const hg_block_tile *t, int64_t block, block_totals totals) {
    const int length = layer->kernel->blocks->block, row_bytes = length + (int)sizeof(hg_block_tail);
    const char *rows = t->activations + block * t->block_stride_bytes;
    int32_t sums[HG_TILE_ROWS][2 * HG_MOST_LANES] = {{0}};
    for (int at = 0; at < length; at++) {
        hg_rounded_weight weights[2 * HG_MOST_LANES];
        hg_blocks_weights(layer, (t->panel - layer->panels) / layer->column_bytes, t->columns, block * length + at,
                          weights);
        for (int row = 0; row < t->rows; row++)
            for (int c = 0; c < t->columns; c++)
                sums[row][c] += (int8_t)rows[row * row_bytes + hg_block_byte(length, at)] * weights[c].steps *
                                (int)weights[c].scale;
    }
    for (int row = 0; row < t->rows; row++) {
        hg_block_tail tail;
        memcpy(&tail, rows + row * row_bytes + length, sizeof tail);
        for (int c = 0; c < t->columns; c++)
            totals[row][c] = multiply_add(layer->kernel, (float)sums[row][c], tail.scale, totals[row][c]);
    }
}

void hg_spare_block_tile(const hg_packed_layer *layer, const hg_block_tile *t) {
    const hg_kernel *kernel = layer->kernel;
    const float *scales = (const float *)t->panel;
    block_totals totals = {{0}};
    for (int64_t block = 0; block < t->blocks; block++) add_block(layer, t, block, totals);
    for (int row = 0; row < t->rows; row++) {
        for (int c = 0; c < t->columns; c++) {
            t->row_lanes[row * kernel->lanes + c % kernel->lanes] += totals[row][c] * scales[c];
            float *out = t->out + row * t->out_stride + c;
            float x = multiply_add(kernel, totals[row][c], scales[c], t->bias ? t->bias[c] : 0);
            if (t->row_offsets) x += t->row_offsets[row];
            if (t->is_gated) x *= *out;
            if (t->residual) x += t->residual[row * t->residual_stride + c];
            *out = at_least(t->least, x);
        }
    }
}
