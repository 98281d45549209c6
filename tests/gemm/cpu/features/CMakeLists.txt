hg_test(cpu_features SOURCES features_test.c ${CMAKE_SOURCE_DIR}/gemm/cpu/features.c LINKS hg_base)

# Kernels must still assemble under -march=native on a CPU that has both encodings of VNNI.
if(HELMGEMM_IS_X86 AND NOT HELMGEMM_SANITIZE)
    hg_kernel_sources(sources ${CMAKE_SOURCE_DIR}/gemm/cpu/steps/attention/pairs_*vnni.c)
    add_library(kernels_with_march OBJECT ${sources})
    target_compile_options(kernels_with_march PRIVATE -march=sapphirerapids -O1)
    set_target_properties(kernels_with_march PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
