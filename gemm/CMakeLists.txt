find_package(ZLIB REQUIRED)
hg_library(hg_gemm FOLDERS check LINKS hg_base ZLIB::ZLIB ${CMAKE_DL_LIBS})
