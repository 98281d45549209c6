hg_library(hg_chat LINKS hg_grammar hg_jinja)
