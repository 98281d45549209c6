#include "gemm/cpu/vec/avx2.h"

#define BYTES_FORMAT(precision) ((tile_format){precision, 4, 4, load_words, .multiply_add = multiply_add_bytes})
enum { BYTES_DEPTH = 4 };
#define NEEDS (HG_CPU_AVX2 | HG_CPU_AVX_VNNI)
#define ROUTINES hg_gemm_routines_avx2

#include "gemm/cpu/gemm/byte_tiles.h"

const hg_kernel hg_int8_avxvnni = INT8_KERNEL("int8_avxvnni");
const hg_kernel hg_w8_avxvnni = W8_KERNEL("w8_avxvnni", hg_w8_blocks_avxvnni);
const hg_kernel hg_w4_avxvnni = W4_KERNEL("w4_avxvnni", hg_w4_blocks_avxvnni);
