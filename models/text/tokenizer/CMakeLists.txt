pkg_check_modules(tokenizer_libraries REQUIRED IMPORTED_TARGET libpcre2-8>=10.40 libutf8proc libcrypto)

hg_library(hg_tokenizer LINKS hg_wire hg_onnx PkgConfig::tokenizer_libraries)
