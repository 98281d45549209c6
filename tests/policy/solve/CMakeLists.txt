add_library(hg_test_sketch STATIC sketch.c)
target_compile_definitions(hg_test_sketch PUBLIC TABLES="${CMAKE_SOURCE_DIR}/tests/policy/tables")
target_link_libraries(hg_test_sketch PUBLIC hg_policy hg_test_support PkgConfig::cmocka)

hg_test(solve_exhaustive SOURCES exhaustive_test.c LINKS hg_test_sketch)
hg_test(solve_placing SOURCES placing_test.c LINKS hg_test_sketch)

if(TARGET helmgemm_fpga_sim AND HELMGEMM_HAS_STANDIN)
    hg_cuda_test(solve_devices SOURCES devices_test.c LINKS hg_test_sketch hg_server)
    add_dependencies(test_solve_devices helmgemm_fpga_sim)
    set_property(TEST solve_devices APPEND PROPERTY ENVIRONMENT HELMGEMM_FPGA_MODULE=$<TARGET_FILE:helmgemm_fpga>)
endif()
