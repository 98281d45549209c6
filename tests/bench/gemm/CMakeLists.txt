add_executable(bench_gemm main.c)
target_link_libraries(bench_gemm PRIVATE hg_cpu)
