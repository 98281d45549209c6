add_library(hg_test_gemm_client STATIC client.c)
target_link_libraries(hg_test_gemm_client PUBLIC hg_wire hg_test_client)

hg_test(gemm_calls SOURCES calls_test.c LINKS hg_test_gemm_client hg_test_service)
hg_cuda_test(gemm_calls_cuda SOURCES calls_test.c LINKS hg_test_gemm_client hg_test_service)
hg_test(gemm_doors SOURCES doors_test.c LINKS hg_test_gemm_client hg_test_program PkgConfig::ssl)
