add_subdirectory(http)
add_subdirectory(dashboard)
hg_library(hg_server FOLDERS repository gemm tasks planning metrics api api/openai LINKS hg_http hg_dashboard hg_text hg_speech hg_vision hg_policy hg_store hg_hub hg_cpu)
add_subdirectory(cli)
