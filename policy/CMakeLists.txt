hg_library(hg_policy LINKS hg_models)
