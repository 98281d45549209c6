pkg_check_modules(crypto REQUIRED IMPORTED_TARGET GLOBAL libcrypto)

hg_library(hg_text FOLDERS embed generate LINKS hg_models hg_checkpoint hg_chat hg_grammar hg_tokenizer PkgConfig::crypto)
