add_library(hg_test_bench STATIC bench.c)
target_link_libraries(hg_test_bench PUBLIC hg_policy hg_cpu hg_test_recording)

hg_test(policy_samples SOURCES samples_test.c LINKS hg_test_bench)
target_compile_definitions(test_policy_samples PRIVATE ARRAYS="${CMAKE_SOURCE_DIR}/tests/fuzz/seeds/npy")
