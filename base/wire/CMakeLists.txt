pkg_check_modules(yajl REQUIRED IMPORTED_TARGET GLOBAL yajl)
hg_library(hg_wire LINKS hg_base PkgConfig::yajl)
