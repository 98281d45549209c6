hg_library(hg_policy LINKS hg_gemm $<TARGET_NAME_IF_EXISTS:hg_models>)
