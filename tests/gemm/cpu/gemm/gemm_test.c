/* Every kernel in the table against the reference. With --emulated the program is linked to emulated kernels, and tests
 * those that this CPU lacks or HELMGEMM_MAX_ISA rules out. `--brief TEXT` is for an emulated CPU: fewer cases, on the
 * kernels whose names hold that text. */
#include "gemm/cpu/features.h"
#include "tests/check.h"
#include "tests/gemm/cpu/gemm/bench.h"

static void layers_that_a_precision_would_ruin_stay_wider(void **state) {
    (void)state;
    const struct {
        bool is_windowed;
        int64_t channels, height, width;
        hg_precision bf16, int8, w8, w4;
    } cases[] = {
        {false, 3, 1, 1, HG_PRECISION_BF16, HG_PRECISION_INT8, HG_PRECISION_W8, HG_PRECISION_W8},
        {false, 66311, 1, 1, HG_PRECISION_BF16, HG_PRECISION_INT8, HG_PRECISION_W8, HG_PRECISION_W4},
        {false, 66312, 1, 1, HG_PRECISION_BF16, HG_PRECISION_W8, HG_PRECISION_W8,
         HG_PRECISION_W4}, /* x 255 x 127 passes 2^31 */
        {true, 3, 7, 7, HG_PRECISION_F32, HG_PRECISION_INT8, HG_PRECISION_F32, HG_PRECISION_F32},
        {true, 3, 3, 3, HG_PRECISION_F32, HG_PRECISION_F32, HG_PRECISION_F32, HG_PRECISION_F32},
        {true, 1, 1, 251, HG_PRECISION_F32, HG_PRECISION_F32, HG_PRECISION_F32, HG_PRECISION_F32},
        {true, 63, 1, 1, HG_PRECISION_BF16, HG_PRECISION_BF16, HG_PRECISION_BF16, HG_PRECISION_BF16},
        {true, 64, 1, 1, HG_PRECISION_BF16, HG_PRECISION_BF16, HG_PRECISION_BF16, HG_PRECISION_BF16},
        {true, 128, 1, 1, HG_PRECISION_BF16, HG_PRECISION_INT8, HG_PRECISION_W8, HG_PRECISION_W8},
        {true, 64, 3, 3, HG_PRECISION_BF16, HG_PRECISION_INT8, HG_PRECISION_W8, HG_PRECISION_W8},
        {true, 512, 1, 3, HG_PRECISION_BF16, HG_PRECISION_W8, HG_PRECISION_W8, HG_PRECISION_W8},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        hg_weights w = {.is_windowed = cases[i].is_windowed,
                        .outputs = 1,
                        .channels = cases[i].channels,
                        .kernel = {cases[i].height, cases[i].width}};
        assert_int_equal(hg_layer_precision(&w, HG_PRECISION_F32), HG_PRECISION_F32);
        assert_int_equal(hg_layer_precision(&w, HG_PRECISION_BF16), cases[i].bf16);
        assert_int_equal(hg_layer_precision(&w, HG_PRECISION_INT8), cases[i].int8);
        assert_int_equal(hg_layer_precision(&w, HG_PRECISION_W8), cases[i].w8);
        assert_int_equal(hg_layer_precision(&w, HG_PRECISION_W4), cases[i].w4);
        w.moments = &(hg_moments){0};
        const bool is_64_deep = w.channels * cases[i].height * cases[i].width == 64;
        assert_int_equal(hg_layer_precision(&w, HG_PRECISION_INT8), is_64_deep ? HG_PRECISION_INT8 : cases[i].int8);
        /* The cost model takes it for a deep one, in each of the three. */
        assert_int_equal(hg_layer_precision(&w, HG_PRECISION_W8), is_64_deep ? HG_PRECISION_W8 : cases[i].w8);
        assert_int_equal(hg_layer_precision(&w, HG_PRECISION_W4), is_64_deep ? HG_PRECISION_W8 : cases[i].w4);
    }
}

static void int8_gives_way_to_blocks_without_a_dot_product(void **state) {
    (void)state;
    const struct {
        unsigned features;
        bool is_windowed;
        const char *kernel;
    } cases[] = {
#ifdef __x86_64__
        {HG_CPU_AVX2, false, "w8_avx2"},
        {HG_CPU_AVX2, true, "int8_avx2"},
        {HG_CPU_AVX2 | HG_CPU_AVX_VNNI, false, "int8_avxvnni"},
        {HG_CPU_AVX2 | HG_CPU_AVX512 | HG_CPU_AVX512_VNNI, false, "int8_avx512vnni"},
#else
        {HG_CPU_NEON, false, "w8_neon"},
        {HG_CPU_NEON, true, "int8_neon"},
        {HG_CPU_NEON | HG_CPU_NEON_DOT, false, "int8_neondot"},
#endif
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        hg_error err;
        const hg_kernel *kernel;
        const hg_weights w = {.is_windowed = cases[i].is_windowed, .outputs = 1, .channels = 128, .kernel = {1, 1}};
        expect_ok(
            hg_layer_choose_kernel(&(hg_cpu){.features = cases[i].features}, &w, HG_PRECISION_INT8, &kernel, &err),
            &err);
        assert_string_equal(kernel->name, cases[i].kernel);
    }
}

/* A kernel's tiles are tested without its blocks, which would take most plain layers from them. */
static int test_kernel(bench *b, const hg_kernel *kernel) {
    print_message("kernel %s\n", kernel->name);
    b->cpu.features = b->cramped.features = kernel->needs;
    hg_kernel tiled = *kernel;
    tiled.blocks = NULL;
    b->kernel = &tiled;
    int failures = kernel->tile ? test_tiles(b) + test_plain_layers(b) : 0;
    b->kernel = kernel;
    return failures + (kernel->blocks ? test_blocks(b) + test_plain_layers(b) : 0);
}

int main(int argc, char **argv) {
    hg_error err;
    hg_cpu real;
    expect_ok(hg_cpu_detect(NULL, &real, &err), &err);
    const bool has_stand_ins = argc > 1 && !strcmp(argv[1], "--emulated");
    const char *only = argc > 2 && !strcmp(argv[1], "--brief") ? argv[2] : NULL;
    bench b = {.cpu = real, .cramped = real, .is_emulated = has_stand_ins || only, .seed = {1, 2, 3}};
    b.cramped.l2_bytes = 8 << 10;
    expect_ok(hg_pool_create(1, &b.cpu.pool, &err), &err);
    expect_ok(hg_pool_create(3, &b.cramped.pool, &err), &err);
    const struct CMUnitTest tests[] = {cmocka_unit_test(layers_that_a_precision_would_ruin_stay_wider),
                                       cmocka_unit_test(int8_gives_way_to_blocks_without_a_dot_product)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    for (const hg_kernel *const *each = hg_kernels; *each; each++) {
        /* One kernel is always emulated, so that the emulation itself stays in order. */
        bool needs_emulation = !hg_kernel_fits(*each, &real);
        if (only && !strstr((*each)->name, only)) continue;
        if (has_stand_ins ? needs_emulation || each == hg_kernels : !needs_emulation)
            failures += test_kernel(&b, *each);
    }
    hg_pool_destroy(b.cpu.pool);
    hg_pool_destroy(b.cramped.pool);
    return failures != 0;
}
