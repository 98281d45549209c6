hg_library(hg_gemm LINKS hg_base ${CMAKE_DL_LIBS})
