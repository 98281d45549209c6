add_subdirectory(http)
add_subdirectory(dashboard)
add_subdirectory(api/openapi)
pkg_check_modules(inih REQUIRED IMPORTED_TARGET GLOBAL inih)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET GLOBAL libzstd)
# At -O2 its loops would not become vectors.
set_source_files_properties(remote/codec.c PROPERTIES COMPILE_OPTIONS -O3)
hg_library(hg_server FOLDERS remote tenants repository gemm tasks planning registry metrics api api/openai LINKS PkgConfig::zstd hg_client PkgConfig::inih hg_http hg_dashboard hg_openapi hg_text hg_speech hg_vision hg_policy hg_store hg_hub hg_cpu)
add_subdirectory(cli)
