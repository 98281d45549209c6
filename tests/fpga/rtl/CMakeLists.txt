# The sanitizers see nothing of the RTL.
if(NOT TARGET hg_core_model OR HELMGEMM_SANITIZE OR HELMGEMM_CORE_FROM)
    return()
endif()

add_library(hg_core_tests OBJECT test_core.c problem.c)
target_link_libraries(hg_core_tests PUBLIC PkgConfig::cmocka m)

hg_test(fpga_core LINKS hg_core_tests hg_core_model ARGS 16 8 7 1)
hg_core_model(hg_core_model_f16 0 SIZE=8 EXPONENT_BITS=5 MANTISSA_BITS=10)
hg_test(fpga_core_f16 LINKS hg_core_tests hg_core_model_f16 ARGS 8 5 10 1)
hg_core_model(hg_core_model_e4m3 0 SIZE=4 EXPONENT_BITS=4 MANTISSA_BITS=3 HAS_INFINITY=0)
hg_test(fpga_core_e4m3 LINKS hg_core_tests hg_core_model_e4m3 ARGS 4 4 3 0)
