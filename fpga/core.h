/* What the host and the GEMM core in fpga/rtl/ agree on: registers, kernel arguments, and layouts in card memory.
 *
 * A run makes results[rows][columns] = activations[rows][depth] * weights[depth][columns]. All three matrices are cut
 * into strips 64 values wide, so that every tile is one long burst. No layout depends on the array's size. Values are
 * little-endian. A row's results depend on no other row. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define HG_CORE_KERNEL "helmgemm_core"
#define HG_CORE_PORT "m_axi_gmem" /* carries all three buffers */

enum {
    HG_CORE_STRIP = 64,
    HG_CORE_BLOCK = 32,           /* how much of the depth one scale covers */
    HG_CORE_BEAT_BYTES = 64,      /* every buffer's address is a multiple of it */
    HG_CORE_MAX_SIDE = 0xffffff,  /* rows, columns and depth are from 1 to this */
    HG_CORE_IDENTITY = 0x48470001 /* "HG", and the version of this contract */
};

/*        activations           weights                         results
 * INT8   int8                  int8                            int32, which wraps if the depth is 2^17 or more
 * INT4   int8                  nibbles that pick a level       likewise
 * W8     int8, f32 to a block  int8, uint8 to a block          f32
 * W4     int8, f32 to a block  nibbles, int8 to a block        f32
 * FLOAT  the build's format    the same                        f32
 *
 * The core applies the blocks' scales. Whatever covers a whole row or column is the host's: scales, zero points, bias.
 * In W8 and W4 a result starts at zero, and for each block in turn becomes exactly
 *     fmaf((float)(the sum of activation * weight * weight's scale), activation's scale, result).
 * docs/fpga-core.md says how FLOAT rounds. */
typedef enum { HG_CORE_INT8, HG_CORE_INT4, HG_CORE_W8, HG_CORE_W4, HG_CORE_FLOAT, HG_CORE_MODE_COUNT } hg_core_mode;

/* The kernel's arguments, in order. The first five have 64 bits, the others 32. */
typedef enum {
    HG_CORE_ARG_ACTIVATIONS,
    HG_CORE_ARG_WEIGHTS,
    HG_CORE_ARG_RESULTS,
    HG_CORE_ARG_LOW_LEVELS,  /* byte i is the int8 that nibble i stands for */
    HG_CORE_ARG_HIGH_LEVELS, /* likewise for nibble 8 + i */
    HG_CORE_ARG_ROWS,
    HG_CORE_ARG_COLUMNS,
    HG_CORE_ARG_DEPTH,
    HG_CORE_ARG_MODE,
    HG_CORE_ARG_BLOCK, /* 32, or 64 to sum two blocks as one, under the activation scale that both have. W8 and W4 only
                        */
    HG_CORE_ARG_COUNT
} hg_core_argument;

static inline bool hg_core_argument_is_buffer(int argument) { return argument <= HG_CORE_ARG_RESULTS; }
static inline uint32_t hg_core_argument_bytes(int argument) { return argument < HG_CORE_ARG_ROWS ? 8 : 4; }
static inline uint32_t hg_core_argument_offset(int argument) { return 0x10 + 8 * (uint32_t)argument; }

/* Registers, by offset. Those from IDENTITY on are read-only, and XRT reads them only for a kernel that was opened with
 * xrtPLKernelOpenExclusive. STATUS and the counts describe the last run, until the next one starts. */
enum {
    HG_CORE_REG_CONTROL = 0x00,
    HG_CORE_REG_GLOBAL_INTERRUPT = 0x04,
    HG_CORE_REG_INTERRUPT_ENABLE = 0x08, /* bit 0: done; bit 1: ready */
    HG_CORE_REG_INTERRUPT_STATUS = 0x0c, /* the same bits; writing 1 toggles one */
    HG_CORE_REG_IDENTITY = 0x80,
    HG_CORE_REG_BUILD = 0x84, /* for hg_core_build_of */
    HG_CORE_REG_STATUS = 0x88,
    HG_CORE_REG_CYCLES = 0x90,      /* 64 bits: from start to done */
    HG_CORE_REG_BUSY_CYCLES = 0x98, /* 64 bits: those in which a row of activations entered the array */
    HG_CORE_REGISTER_BYTES = 0x1000
};

/* CONTROL's bits. Reading clears DONE and READY. */
enum { HG_CORE_START = 1, HG_CORE_DONE = 2, HG_CORE_IDLE = 4, HG_CORE_READY = 8 };

/* STATUS's bits. A run with bad arguments touches no memory. One that meets a bus error goes on to its end. */
enum { HG_CORE_BAD_ARGUMENTS = 1, HG_CORE_READ_ERROR = 2, HG_CORE_WRITE_ERROR = 4 };

typedef struct {
    int size;       /* the array has size x size multipliers */
    unsigned modes; /* bit i is hg_core_mode i */
    /* FLOAT's format: 8, 7 and true is bf16. Without infinities only all ones is NaN, as in E4M3. */
    int exponent_bits, mantissa_bits;
    bool has_infinity;
} hg_core_build;

static inline hg_core_build hg_core_build_of(uint32_t word) {
    const hg_core_build build = {(int)(word & 0xff), word >> 8 & 0xff, (int)(word >> 16 & 0xf), (int)(word >> 20 & 0xf),
                                 (word >> 24 & 1) != 0};
    return build;
}

/* The sizes of a run's buffers. Values past `depth` in a strip must be zero, in both operands. Weights past `columns`
 * may be anything, and the results there mean nothing.
 *
 * activations  For each strip of the depth: [rows][64] values. Then, in W8 and W4, [rows][2] f32 scales, filled out
 *              to whole beats.
 * weights      For each strip of the columns, for each strip of the depth, a tile: [64 of depth][64 columns] values,
 *              an even column in the low nibble. Then, in W8 and W4, [2 blocks][64 columns] scales.
 * results      For each strip of the columns: [rows][64] values.
 *
 * A float lies in the low bits of one byte if it fits, and otherwise of two. */
typedef struct {
    int activation_bits, weight_bits;
    int64_t depth_strips, column_strips;
    int64_t activation_scales_offset, activation_strip_bytes, activation_bytes; /* offsets count from the strip */
    int64_t weight_scales_offset, weight_tile_bytes, weight_bytes;              /* or the tile */
    int64_t result_strip_bytes, result_bytes;
} hg_core_layout;

static inline bool hg_core_has_nibbles(hg_core_mode mode) { return mode == HG_CORE_INT4 || mode == HG_CORE_W4; }
static inline bool hg_core_has_scales(hg_core_mode mode) { return mode == HG_CORE_W8 || mode == HG_CORE_W4; }

static inline hg_core_layout hg_core_layout_of(hg_core_build build, hg_core_mode mode, int64_t rows, int64_t columns,
                                               int64_t depth) {
    const int64_t strip = HG_CORE_STRIP, beat = HG_CORE_BEAT_BYTES;
    const int64_t blocks = hg_core_has_scales(mode) ? strip / HG_CORE_BLOCK : 0;
    hg_core_layout l;
    l.activation_bits = mode == HG_CORE_FLOAT && 1 + build.exponent_bits + build.mantissa_bits > 8 ? 16 : 8;
    l.weight_bits = hg_core_has_nibbles(mode) ? 4 : l.activation_bits;
    l.depth_strips = (depth + strip - 1) / strip;
    l.column_strips = (columns + strip - 1) / strip;
    l.activation_scales_offset = rows * strip * l.activation_bits / 8;
    l.activation_strip_bytes = l.activation_scales_offset + (rows * blocks * 4 + beat - 1) / beat * beat;
    l.activation_bytes = l.depth_strips * l.activation_strip_bytes;
    l.weight_scales_offset = strip * strip * l.weight_bits / 8;
    l.weight_tile_bytes = l.weight_scales_offset + blocks * strip;
    l.weight_bytes = l.column_strips * l.depth_strips * l.weight_tile_bytes;
    l.result_strip_bytes = rows * strip * 4;
    l.result_bytes = l.column_strips * l.result_strip_bytes;
    return l;
}
