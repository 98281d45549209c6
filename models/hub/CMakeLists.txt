pkg_check_modules(hub_libraries REQUIRED IMPORTED_TARGET libcurl>=7.85 libcrypto jansson)

hg_library(hg_hub LINKS hg_onnx hg_checkpoint PkgConfig::hub_libraries)
