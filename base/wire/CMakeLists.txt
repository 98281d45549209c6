pkg_check_modules(yajl REQUIRED IMPORTED_TARGET GLOBAL yajl)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET GLOBAL jansson)
hg_library(hg_wire LINKS hg_base PkgConfig::yajl PkgConfig::jansson)
