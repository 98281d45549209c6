#include "gemm/cpu/gemm/kernel.h"

const hg_kernel *const hg_kernels[] = {
#ifdef __x86_64__
    &hg_bf16_avx512bf16, &hg_int8_avx512vnni, &hg_w8_avx512vnni, &hg_w4_avx512vnni, &hg_f32_avx512,  &hg_bf16_avx512,
    &hg_int8_avx512,     &hg_w8_avx512,       &hg_w4_avx512,     &hg_int8_avxvnni,  &hg_w8_avxvnni,  &hg_w4_avxvnni,
    &hg_f32_avx2,        &hg_bf16_avx2,       &hg_int8_avx2,     &hg_w8_avx2,       &hg_w4_avx2,
#else
    &hg_int8_neondot, &hg_w8_neondot,    &hg_w4_neondot,    &hg_f32_neon,    &hg_bf16_neon,   &hg_int8_neon,
    &hg_w8_neon,      &hg_w4_neon,
#endif
    &hg_f32_portable,    &hg_bf16_portable,   &hg_int8_portable, &hg_w8_portable,   &hg_w4_portable, NULL,
};

hg_status hg_kernel_find(const hg_cpu *cpu, hg_precision precision, const hg_kernel **out, hg_error *err) {
    for (const hg_kernel *const *each = hg_kernels; *each; each++) {
        *out = *each;
        if ((*each)->precision == precision && hg_kernel_fits(*each, cpu)) return HG_OK;
    }
    *out = NULL;
    return hg_fail(err, HG_UNSUPPORTED, "the CPU has no %s kernels", hg_precision_name(precision));
}

const hg_kernel *hg_kernel_widening(const hg_kernel *f32) {
    const hg_kernel *const *each = hg_kernels;
    while ((*each)->precision != HG_PRECISION_BF16 || (*each)->needs != f32->needs) each++;
    return *each;
}
