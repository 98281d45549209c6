#include "gemm/cpu/vec/neon.h"

static HG_INLINE vf vd_splat(double x) { return (vf)vdupq_n_f64(x); }
static HG_INLINE vf vd_fma(vf a, vf b, vf c) { return (vf)vfmaq_f64((float64x2_t)c, (float64x2_t)a, (float64x2_t)b); }

#include "gemm/cpu/f64/tile.h"

const hg_f64_kernel hg_f64_neon = {HG_CPU_NEON, TILE_COLUMNS, run_tile, gather};
