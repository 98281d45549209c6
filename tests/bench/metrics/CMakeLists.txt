add_executable(bench_metrics main.c)
target_link_libraries(bench_metrics PRIVATE hg_server)
