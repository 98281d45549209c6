hg_library(hg_grammar LINKS hg_tokenizer m)
