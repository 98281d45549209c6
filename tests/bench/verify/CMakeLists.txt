add_executable(bench_verify main.c)
target_link_libraries(bench_verify PRIVATE hg_policy hg_hub hg_cpu)
