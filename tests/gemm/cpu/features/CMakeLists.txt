hg_test(cpu_features SOURCES features_test.c ${CMAKE_SOURCE_DIR}/gemm/cpu/features.c LINKS hg_base)
