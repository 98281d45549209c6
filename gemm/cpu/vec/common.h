/* The vector functions that are the same at every width. Arithmetic is C's own: a + b, a * 0.5f, -a. */
#pragma once

static HG_INLINE vf vf_zero(void) { return vf_splat(0); }
static HG_INLINE vf vf_abs(vf x) { return (vf)((vbits)x & 0x7fffffffu); }

/* `size`, which is not negative, with the sign of `sign`. */
static HG_INLINE vf vf_with_sign(vf size, vf sign) { return (vf)((vbits)size | ((vbits)sign & 0x80000000u)); }

/* As many of the lanes as `left`, which may be any number above zero. */
static HG_INLINE vf vf_load_upto(const float *from, int64_t left) {
    return left >= VF_LANES ? vf_load(from) : vf_load_first(from, left);
}
static HG_INLINE void vf_store_upto(float *to, vf x, int64_t left) {
    if (left >= VF_LANES)
        vf_store(to, x);
    else
        vf_store_first(to, x, left);
}

/* NaN wins in these two. */
static HG_INLINE vf vf_min_or_nan(vf a, vf b) { return vf_select(vf_is_nan(a), a, vf_min(a, b)); }
static HG_INLINE vf vf_max_or_nan(vf a, vf b) { return vf_select(vf_is_nan(a), a, vf_max(a, b)); }
