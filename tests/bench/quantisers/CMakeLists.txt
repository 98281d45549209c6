add_executable(bench_quantisers main.c)
target_link_libraries(bench_quantisers PRIVATE hg_policy hg_hub hg_cpu)
