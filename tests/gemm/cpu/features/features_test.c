/* The choice of an instruction set, on CPUs that this file makes up. */
#include <string.h>

#include "gemm/cpu/probe.h"
#include "tests/check.h"

enum {
    CORTEX_A72 = HG_CPU_NEON,
    NEOVERSE_N1 = HG_CPU_NEON | HG_CPU_NEON_DOT,
    ALDER_LAKE = HG_CPU_AVX2 | HG_CPU_AVX_VNNI,
    ICE_LAKE = HG_CPU_AVX2 | HG_CPU_AVX512 | HG_CPU_AVX512_VNNI,
    SAPPHIRE_RAPIDS = ICE_LAKE | HG_CPU_AVX_VNNI | HG_CPU_AVX512_BF16 | HG_CPU_AMX,
    WITHOUT_SAVED_ZMM = SAPPHIRE_RAPIDS & ~HG_CPU_AVX512,
    WITHOUT_SAVED_YMM = WITHOUT_SAVED_ZMM & ~HG_CPU_AVX2,
};

hg_cpu hg_cpu_probe(void) { return (hg_cpu){.features = mock_type(unsigned)}; }

static void the_best_set_under_the_ceiling_is_chosen(void **state) {
    (void)state;
    static const struct {
        unsigned present;
        const char *ceiling, *chosen;
        bool has_dot;
    } cases[] = {
        {0, "", "portable", false},
        {CORTEX_A72, "", "neon", false},
        {NEOVERSE_N1, "", "neon_dot", true},
        {NEOVERSE_N1, "neon", "neon", false},
        {NEOVERSE_N1, "avx2", "neon", false},
        {NEOVERSE_N1, "portable", "portable", false},
        {ALDER_LAKE, "", "avx_vnni", true},
        {ALDER_LAKE, "avx2", "avx2", false},
        {ALDER_LAKE, "neon_dot", "avx2", false},
        {ICE_LAKE, "", "avx512_vnni", true},
        {ICE_LAKE, "avx_vnni", "avx2", false},
        {SAPPHIRE_RAPIDS, "", "amx", true},
        {SAPPHIRE_RAPIDS, "avx512", "avx512", false},
        {SAPPHIRE_RAPIDS, "avx_vnni", "avx_vnni", true},
        {WITHOUT_SAVED_ZMM, "", "avx_vnni", true},
        {WITHOUT_SAVED_YMM, "", "portable", false},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        hg_cpu cpu;
        hg_error err;
        will_return(hg_cpu_probe, cases[i].present);
        expect_ok(hg_cpu_detect(cases[i].ceiling, &cpu, &err), &err);
        assert_string_equal(hg_cpu_isa_name(cpu.features), cases[i].chosen);
        assert_int_equal(cpu.features & ~cases[i].present, 0);
        assert_int_equal((cpu.features & HG_CPU_BYTE_DOT) != 0, cases[i].has_dot);
        assert_true(cpu.l2_bytes > 0);
    }
}

static void an_unknown_ceiling_is_named(void **state) {
    (void)state;
    hg_cpu cpu;
    hg_error err;
    assert_int_equal(hg_cpu_detect("sve", &cpu, &err), HG_INVALID);
    assert_non_null(strstr(err.text, "\"sve\": expected portable, neon"));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_best_set_under_the_ceiling_is_chosen),
                                       cmocka_unit_test(an_unknown_ceiling_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
