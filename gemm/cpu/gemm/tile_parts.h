/* How a tile begins, adds its words and ends. Include a vec header first. Integer sums travel in float vectors, as
 * bits. */
#pragma once

#include "gemm/cpu/gemm/assembly.h"
#include "gemm/cpu/gemm/check/fold.h"
#include "gemm/cpu/gemm/words.h"

/* The sums, one row of weights and one activation fill the registers. */
enum {
    TILE_VECTORS = VF_REGISTERS / 8,
    TILE_COLUMNS = TILE_VECTORS * VF_LANES,
    /* w8 holds two sums for each output, a block's and the total. With all rows at once the totals would lie in memory,
     * which costs 5% of the peak on Zen 4. */
    W8_ROWS = HG_TILE_ROWS / 2,
    /* A core that runs two threads is short of instructions before it is short of multipliers. */
    BURST_WORDS = 4,
    LINE_FLOATS = HG_LINE_BYTES / sizeof(float)
};

typedef struct {
    hg_precision precision;
    int depth, lane_bytes;
    vf (*load)(const char *weights);
    vf (*multiply_add)(vf activation, vf weights, vf sums);
    /* Where there is one, a tile uses this instead, and loads a vector of each row's words at once. */
    vf (*multiply_add_lane)(vf activations, int lane, vf weights, vf sums);
    int lane_offset; /* 128 if that takes signed bytes, which a tile makes by flipping their top bits; or 0 */
} tile_format;

/* All of it is constant wherever it is used. */
typedef struct {
    tile_format format;
    int rows, vectors;
} tile_shape;

typedef vf tile_sums[HG_TILE_ROWS][TILE_VECTORS];

/* Where a tile has got to in its weights, and in what it fetches. */
typedef struct {
    const char *weights, *upcoming[2];
    const float *next_out, *next_residual;
    uintptr_t next_row_at; /* a row of those is due once the weights are here */
    int64_t row_gap_bytes;
    uintptr_t next_step_at; /* and a step of a lone tile's own weights once they are here */
} tile_cursor;

static HG_INLINE vf load_widened_bf16(const char *weights) { return vf_load_bf16((const uint16_t *)weights); }

/* Only a row's last vector can be partly outside it. */
static HG_INLINE vf load_columns(const float *row, int columns, int v, const int vectors) {
    return v < vectors - 1 ? vf_load(row + v * VF_LANES) : vf_load_first(row + v * VF_LANES, columns - v * VF_LANES);
}

static HG_INLINE void store_columns(float *row, vf x, int columns, int v, const int vectors) {
    if (v < vectors - 1)
        vf_store(row + v * VF_LANES, x);
    else
        vf_store_upto(row + v * VF_LANES, x, columns - v * VF_LANES);
}

/* The next tile's outputs and residuals, spread over this one's time. All at once, they would stall the loop. */
static HG_INLINE void fetch_due_rows(const hg_tile *t, tile_cursor *at, const tile_shape shape) {
    while (__builtin_expect((uintptr_t)at->weights >= at->next_row_at, 0)) {
        HG_UNROLL for (int c = 0; c < shape.vectors * VF_LANES; c += LINE_FLOATS) {
            __builtin_prefetch(at->next_out + c, 0, 2);
        }
        at->next_out += t->out_stride, at->next_row_at += at->row_gap_bytes;
        if (!at->next_residual) continue;
        HG_UNROLL for (int c = 0; c < shape.vectors * VF_LANES; c += LINE_FLOATS) {
            __builtin_prefetch(at->next_residual + c, 0, 2);
        }
        at->next_residual += t->residual_stride;
    }
}

static HG_INLINE void fetch_own_weights(tile_cursor *at) {
    if ((uintptr_t)at->weights < at->next_step_at) return;
    hg_fetch_stream(at->weights - ((uintptr_t)at->weights - at->next_step_at) + HG_STREAM_LEAD_BYTES);
    at->next_step_at += HG_STREAM_STEP_BYTES;
}

/* After a ReLU there is none. */
static HG_INLINE bool has_zero_points(const hg_tile *t, const tile_shape shape) {
    int32_t zeros = 0;
    HG_UNROLL for (int r = 0; r < shape.rows; r++) zeros |= t->row_quanta[r].zero - shape.format.lane_offset;
    return zeros != 0;
}

static HG_INLINE void begin_tile(const hg_tile *t, tile_sums sums, const tile_shape shape) {
    if (t->resumes) {
        HG_UNROLL for (int r = 0; r < shape.rows; r++) {
            HG_UNROLL for (int v = 0; v < shape.vectors; v++) {
                sums[r][v] = load_columns(t->out + r * t->out_stride, t->columns, v, shape.vectors);
            }
        }
    } else if (shape.format.precision == HG_PRECISION_INT8 && has_zero_points(t, shape)) {
        HG_UNROLL for (int r = 0; r < shape.rows; r++) {
            HG_UNROLL for (int v = 0; v < shape.vectors; v++) {
                sums[r][v] = opaque((vf)((vbits)load_words((const char *)(t->negated_sums + v * VF_LANES)) *
                                         (uint32_t)(t->row_quanta[r].zero - shape.format.lane_offset)));
            }
        }
    } else {
        HG_UNROLL for (int r = 0; r < shape.rows; r++) {
            HG_UNROLL for (int v = 0; v < shape.vectors; v++) sums[r][v] = vf_zero();
        }
    }
}

/* Around the loop, this keeps what the compiler does outside it from costing registers inside. */
static HG_INLINE void hold_sums(tile_sums sums, const tile_shape shape) {
    HG_UNROLL for (int r = 0; r < shape.rows; r++) {
        HG_UNROLL for (int v = 0; v < shape.vectors; v++) sums[r][v] = opaque(sums[r][v]);
    }
}

/* Left to itself, the compiler would advance a pointer for each row. */
static HG_INLINE int64_t opaque_index(int64_t k) {
    __asm__("" : "+r"(k));
    return k;
}

static HG_INLINE void add_word(const char *const rows[HG_TILE_ROWS], int64_t k, const char *from, tile_sums sums,
                               const tile_shape shape) {
    vf weights[TILE_VECTORS];
    HG_UNROLL for (int v = 0; v < shape.vectors; v++) {
        weights[v] = opaque(shape.format.load(from + v * VF_LANES * shape.format.lane_bytes));
    }
    HG_UNROLL for (int r = 0; r < shape.rows; r++) {
        vf activation = spread_word(rows[r] + k);
        HG_UNROLL for (int v = 0; v < shape.vectors; v++) {
            sums[r][v] = shape.format.multiply_add(activation, weights[v], sums[r][v]);
        }
    }
}

/* One word of each row, or a vector of them. These and the sums leave a single register for weights. */
static HG_INLINE void add_words_by_lane(const char *const rows[HG_TILE_ROWS], int64_t k, const char *from,
                                        tile_sums sums, const tile_shape shape, const int words) {
    vf activations[HG_TILE_ROWS];
    HG_UNROLL for (int r = 0; r < shape.rows; r++) {
        const vf loaded = words == 1 ? spread_word(rows[r] + k) : load_words(rows[r] + k);
        activations[r] = opaque((vf)((vbits)loaded ^ shape.format.lane_offset * 0x01010101u));
    }
    HG_UNROLL for (int lane = 0; lane < words; lane++) {
        HG_UNROLL for (int v = 0; v < shape.vectors; v++, from += VF_LANES * shape.format.lane_bytes) {
            const vf weights = shape.format.load(from);
            HG_UNROLL for (int r = 0; r < shape.rows; r++) {
                sums[r][v] = shape.format.multiply_add_lane(activations[r], lane, weights, sums[r][v]);
            }
        }
    }
}

static HG_INLINE void add_words_at(const hg_tile *t, const char *const rows[HG_TILE_ROWS], int64_t k, tile_cursor *at,
                                   tile_sums sums, const tile_shape shape, const int words) {
    const int64_t word_bytes = shape.vectors * VF_LANES * shape.format.lane_bytes;
    const bool is_wide = word_bytes > HG_LINE_BYTES;
    const int streams = is_wide ? 2 : 1;
    HG_UNROLL for (int word = 0; word < words; word++) {
        HG_UNROLL for (int i = 0; i < streams; i++) {
            if (word % 2 == 0 && (is_wide || word == 0))
                __builtin_prefetch(at->upcoming[i] + word / 2 * HG_LINE_BYTES, 0, 2);
        }
        if (shape.format.multiply_add_lane) continue;
        add_word(rows, k + word * HG_WORD_BYTES, at->weights + word * word_bytes, sums, shape);
        if (words > 1) hold_sums(sums, shape);
    }
    if (shape.format.multiply_add_lane) add_words_by_lane(rows, k, at->weights, sums, shape, words);
    at->weights += words * word_bytes;
    HG_UNROLL for (int i = 0; i < streams; i++) at->upcoming[i] += words * t->upcoming[i].step_bytes;
}

static HG_INLINE void add_words_and_fetch(const hg_tile *t, const char *const rows[HG_TILE_ROWS], int64_t k,
                                          tile_cursor *at, tile_sums sums, const tile_shape shape, const int words) {
    add_words_at(t, rows, k, at, sums, shape, words);
    fetch_due_rows(t, at, shape);
}

/* A burst fetches too little for a tile that has few fellows, but by lane it saves more than that costs. Otherwise it
 * gains nothing on four lanes. */
static HG_INLINE bool takes_bursts(const hg_tile *t, const tile_shape shape) {
    if (shape.vectors <= TILE_VECTORS / 2 || t->is_alone) return false;
    if (shape.format.multiply_add_lane) return shape.rows >= W8_ROWS;
    if (VF_LANES == 4 || shape.rows < HG_TILE_ROWS) return false;
    const bool is_wide = shape.vectors * VF_LANES * shape.format.lane_bytes > HG_LINE_BYTES;
    return t->upcoming[0].step_bytes * BURST_WORDS <= (is_wide ? 2 : 1) * HG_LINE_BYTES;
}

static HG_INLINE void add_segment(const hg_tile *t, hg_segment segment, tile_cursor *at, tile_sums sums,
                                  const tile_shape shape) {
    const char *rows[HG_TILE_ROWS];
    HG_UNROLL for (int r = 0; r < shape.rows; r++) rows[r] = t->row_starts[r];
    int64_t k = segment.offset_bytes, end = k + segment.words * HG_WORD_BYTES;
    hold_sums(sums, shape);
    if (takes_bursts(t, shape)) {
        for (const int64_t last = end - BURST_WORDS * HG_WORD_BYTES; k <= last;
             k = opaque_index(k + BURST_WORDS * HG_WORD_BYTES))
            add_words_and_fetch(t, rows, k, at, sums, shape, BURST_WORDS);
        hold_sums(sums, shape);
    }
    for (; k != end; k = opaque_index(k + HG_WORD_BYTES)) {
        fetch_own_weights(at);
        add_words_and_fetch(t, rows, k, at, sums, shape, 1);
    }
    hold_sums(sums, shape);
}

static HG_INLINE void add_w8_block(const hg_tile *t, hg_segment block, tile_cursor *at, tile_sums totals,
                                   const tile_shape shape) {
    const char *headers = at->weights;
    const int64_t quantum_at = block.offset_bytes + block.words * HG_WORD_BYTES;
    tile_sums sums;
    HG_UNROLL for (int r = 0; r < shape.rows; r++) {
        __builtin_prefetch(t->row_starts[r] + quantum_at + 2 * HG_LINE_BYTES); /* the next block starts by reading it */
        vint is_offset = (vint)spread_word(t->row_starts[r] + quantum_at + offsetof(hg_quantum, zero));
        HG_UNROLL for (int v = 0; v < shape.vectors; v++) {
            vint times_128 = (vint)((vbits)load_words(headers + v * sizeof(vf)) << 16) >> 9;
            sums[r][v] = (vf)(shape.format.lane_offset ? -times_128 & ~is_offset : times_128 & is_offset);
        }
    }
    at->weights += shape.vectors * sizeof(vf);
    add_segment(t, block, at, sums, shape);
    vf scales[TILE_VECTORS];
    HG_UNROLL for (int v = 0; v < shape.vectors; v++) {
        scales[v] = (vf)((vbits)load_words(headers + v * sizeof(vf)) & 0xffff0000u);
    }
    HG_UNROLL for (int r = 0; r < shape.rows; r++) {
        vf scale = opaque(spread_word(t->row_starts[r] + quantum_at));
        HG_UNROLL for (int v = 0; v < shape.vectors; v++) {
            totals[r][v] = vf_fma(vf_from_int((vint)sums[r][v]), scales[v] * scale, totals[r][v]);
        }
    }
}

static HG_INLINE void add_to_row_lanes(const float *from, float *lanes, tile_sums sums, const tile_shape shape) {
    HG_UNROLL for (int r = 0; r < shape.rows; r++) {
        vf sum = vf_load(from + r * VF_LANES);
        HG_UNROLL for (int v = 0; v < shape.vectors; v++) {
            sum = add_lanes(sum, sums[r][v], shape.format.precision == HG_PRECISION_INT8);
        }
        vf_store(lanes + r * VF_LANES, sum);
    }
}

static HG_INLINE void store_sums(const hg_tile *t, tile_sums sums, const tile_shape shape) {
    float *out = t->out;
    const int64_t stride = t->out_stride;
    const int columns = t->columns;
    HG_UNROLL for (int r = 0; r < shape.rows; r++, out += stride) {
        HG_UNROLL for (int v = 0; v < shape.vectors; v++) store_columns(out, sums[r][v], columns, v, shape.vectors);
    }
}

/* A row at a time, so that the registers hold nothing but sums and that row's work. */
static HG_INLINE void finish_tile(const hg_tile *tile, tile_sums sums, const tile_shape shape) {
    const bool is_int8 = shape.format.precision == HG_PRECISION_INT8;
    const hg_tile t = *tile;
    static const float no_bias[TILE_COLUMNS];
    const float *bias = t.bias ? t.bias : no_bias;
    HG_UNROLL for (int r = 0; r < shape.rows; r++) {
        const vf scale = vf_splat(is_int8 ? t.row_quanta[r].scale : t.alpha);
        vf *row = sums[r];
        HG_UNROLL for (int v = 0; v < shape.vectors; v++) {
            if (is_int8) row[v] = vf_from_int((vint)row[v]) * vf_load(t.column_scales + v * VF_LANES);
            row[v] = vf_fma(row[v], scale, vf_load(bias + v * VF_LANES));
        }
        if (t.row_offsets) {
            HG_UNROLL for (int v = 0; v < shape.vectors; v++) row[v] += t.row_offsets[r];
        }
        if (t.residual) {
            HG_UNROLL for (int v = 0; v < shape.vectors; v++) {
                row[v] += load_columns(t.residual + r * t.residual_stride, t.columns, v, shape.vectors);
            }
        }
        HG_UNROLL for (int v = 0; v < shape.vectors; v++) {
            store_columns(t.out + r * t.out_stride, vf_max(vf_splat(t.least), row[v]), t.columns, v, shape.vectors);
        }
    }
}
