#include "gemm/cpu/vec/portable.h"

#include "gemm/cpu/gemm/words.h"

typedef int16_t vpairs __attribute__((vector_size(sizeof(vf))));

static HG_INLINE vf load_byte_pairs(const char *weights) {
    int8_t __attribute__((vector_size(sizeof(vf) / 2))) bytes;
    memcpy(&bytes, weights, sizeof bytes);
    return (vf) __builtin_convertvector(bytes, vpairs);
}

/* One product, at most 255 x 127, fits in 16 bits. */
static HG_INLINE vf multiply_add_pairs(vf activation, vf weights, vf sums) {
    vbits products = (vbits)((vpairs)activation * (vpairs)weights);
    return (vf)((vbits)sums + (vbits)((vint)products >> 16) + (vbits)((vint)(products << 16) >> 16));
}

#include "gemm/cpu/gemm/plain_tiles.h"

const hg_kernel hg_f32_portable = {
    "f32_portable", HG_PRECISION_F32,           0,    VF_LANES,  TILE_COLUMNS, 1, 4, f32_tile,
    f32_spin,       &hg_gemm_routines_portable, NULL, f32_expect};
const hg_kernel hg_bf16_portable = {
    "bf16_portable", HG_PRECISION_BF16,          0,    VF_LANES,  TILE_COLUMNS, 1, 2, bf16_tile,
    f32_spin,        &hg_gemm_routines_portable, NULL, f32_expect};
const hg_kernel hg_int8_portable = {
    "int8_portable", HG_PRECISION_INT8,          0,    VF_LANES,   TILE_COLUMNS, 2, 2, int8_tile,
    int8_spin,       &hg_gemm_routines_portable, NULL, int8_expect};
const hg_kernel hg_w8_portable = {
    "w8_portable",          HG_PRECISION_W8, 0, VF_LANES, TILE_COLUMNS, 2, 2, w8_tile, NULL, &hg_gemm_routines_portable,
    &hg_w8_blocks_portable, scaled_expect};
const hg_kernel hg_w4_portable = {"w4_portable",
                                  HG_PRECISION_W4,
                                  0,
                                  VF_LANES,
                                  .routines = &hg_gemm_routines_portable,
                                  .blocks = &hg_w4_blocks_portable,
                                  .expect = scaled_expect};
