add_executable(bench_costs main.c ${CMAKE_SOURCE_DIR}/server/cli/samples.c)
target_link_libraries(bench_costs PRIVATE hg_policy hg_cpu)
