#include "gemm/cpu/vec/portable.h"

typedef double vd __attribute__((vector_size(sizeof(vf))));

static HG_INLINE vf vd_splat(double x) { return (vf)(vd){x, x}; }
static HG_INLINE vf vd_fma(vf a, vf b, vf c) { return (vf)((vd)a * (vd)b + (vd)c); }

#include "gemm/cpu/f64/tile.h"

const hg_f64_kernel hg_f64_portable = {0, TILE_COLUMNS, run_tile, gather};
