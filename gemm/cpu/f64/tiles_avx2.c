#include "gemm/cpu/vec/avx2.h"

static HG_INLINE vf vd_splat(double x) { return (vf)_mm256_set1_pd(x); }
static HG_INLINE vf vd_fma(vf a, vf b, vf c) { return (vf)_mm256_fmadd_pd((__m256d)a, (__m256d)b, (__m256d)c); }

#include "gemm/cpu/f64/tile.h"

const hg_f64_kernel hg_f64_avx2 = {HG_CPU_AVX2, TILE_COLUMNS, run_tile, gather};
