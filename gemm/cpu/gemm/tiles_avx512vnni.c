#include "gemm/cpu/vec/avx512.h"

#define BYTES_FORMAT(precision) ((tile_format){precision, 4, 4, load_words, .multiply_add = multiply_add_bytes})
enum { BYTES_DEPTH = 4 };
#define NEEDS (HG_CPU_AVX2 | HG_CPU_AVX512 | HG_CPU_AVX512_VNNI)
#define ROUTINES hg_gemm_routines_avx512

#include "gemm/cpu/gemm/byte_tiles.h"

const hg_kernel hg_int8_avx512vnni = INT8_KERNEL("int8_avx512vnni");
const hg_kernel hg_w8_avx512vnni = W8_KERNEL("w8_avx512vnni", hg_w8_blocks_avx512vnni);
const hg_kernel hg_w4_avx512vnni = W4_KERNEL("w4_avx512vnni", hg_w4_blocks_avx512vnni);
