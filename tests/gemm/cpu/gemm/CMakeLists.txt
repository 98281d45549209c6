set(test_sources gemm_test.c blocks_test.c packing_test.c calibrated_test.c checked_test.c trial.c)
hg_test(cpu_gemm SOURCES ${test_sources} LINKS hg_cpu)
hg_test(cpu_device SOURCES device_test.c trial.c LINKS hg_cpu)

# The same kernels' source over plain C versions of their instructions, so that any CPU tests them all.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS ${CMAKE_SOURCE_DIR}/gemm/cpu/gemm/*_avx*.c)
add_library(emulated_kernels OBJECT ${kernel_sources})
target_include_directories(emulated_kernels BEFORE PRIVATE emulated)
target_compile_options(emulated_kernels PRIVATE -Wno-psabi -O1)
set_target_properties(emulated_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
hg_test(cpu_gemm_emulated SOURCES ${test_sources} LINKS emulated_kernels hg_cpu ARGS --emulated)
hg_test(cpu_pause SOURCES pause_test.c LINKS hg_cpu)
