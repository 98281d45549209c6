add_library(gemm_cases OBJECT gemm_test.c tiles_test.c plain_test.c blocks_test.c packing_test.c calibrated_test.c
    checked_test.c bench.c trial.c)
target_link_libraries(gemm_cases PRIVATE PkgConfig::cmocka)
hg_test(cpu_gemm LINKS gemm_cases hg_cpu)
hg_test(cpu_device SOURCES device_test.c trial.c LINKS hg_cpu)
hg_test(cpu_given SOURCES given_test.c LINKS hg_cpu)
hg_test(cpu_pause SOURCES pause_test.c LINKS hg_cpu)
if(NOT HELMGEMM_IS_X86)
    return()
endif()

# The same kernels' source over plain C versions of their instructions, so that any CPU tests them all.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS ${CMAKE_SOURCE_DIR}/gemm/cpu/gemm/*_avx*.c)
list(FILTER kernel_sources EXCLUDE REGEX /given/)
add_library(emulated_kernels OBJECT ${kernel_sources})
target_include_directories(emulated_kernels BEFORE PRIVATE emulated)
target_compile_options(emulated_kernels PRIVATE -Wno-psabi -O1)
set_target_properties(emulated_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
hg_test(cpu_gemm_emulated LINKS gemm_cases emulated_kernels hg_cpu ARGS --emulated)
