hg_library(hg_jinja LINKS hg_tokenizer m)
