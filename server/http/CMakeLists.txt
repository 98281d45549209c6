pkg_check_modules(libevent REQUIRED IMPORTED_TARGET GLOBAL libevent_core)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET GLOBAL zlib)
pkg_check_modules(ssl REQUIRED IMPORTED_TARGET GLOBAL openssl>=3)

# Debian 12 ships llhttp as C sources, in node-llhttp; later systems have it as a library.
pkg_check_modules(llhttp QUIET IMPORTED_TARGET GLOBAL libllhttp)
if(llhttp_FOUND)
    add_library(hg_llhttp ALIAS PkgConfig::llhttp)
else()
    find_path(LLHTTP_SOURCES llhttp.c PATHS /usr/share/llhttp REQUIRED)
    find_path(LLHTTP_HEADERS llhttp.h PATHS /usr/share/include/llhttp REQUIRED)
    add_library(hg_llhttp STATIC ${LLHTTP_SOURCES}/api.c ${LLHTTP_SOURCES}/http.c ${LLHTTP_SOURCES}/llhttp.c)
    target_include_directories(hg_llhttp SYSTEM PUBLIC ${LLHTTP_HEADERS})
    target_compile_options(hg_llhttp PRIVATE -w)
endif()

hg_library(hg_http LINKS hg_wire hg_llhttp PkgConfig::libevent PkgConfig::zlib PkgConfig::ssl)
