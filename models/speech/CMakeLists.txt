pkg_check_modules(speech_libraries REQUIRED IMPORTED_TARGET zlib)

hg_library(hg_speech LINKS hg_text hg_media PkgConfig::speech_libraries)
