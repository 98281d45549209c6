#include "gemm/cpu/vec/avx512.h"

static HG_INLINE vf vd_splat(double x) { return (vf)_mm512_set1_pd(x); }
static HG_INLINE vf vd_fma(vf a, vf b, vf c) { return (vf)_mm512_fmadd_pd((__m512d)a, (__m512d)b, (__m512d)c); }

#include "gemm/cpu/f64/tile.h"

const hg_f64_kernel hg_f64_avx512 = {HG_CPU_AVX2 | HG_CPU_AVX512, TILE_COLUMNS, run_tile, gather};
