hg_kernel_sources(sources *.c)
add_library(hg_cpu STATIC ${sources})
target_link_libraries(hg_cpu PUBLIC hg_gemm)
