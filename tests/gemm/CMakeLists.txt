hg_test(reference SOURCES reference_test.c LINKS hg_gemm)
