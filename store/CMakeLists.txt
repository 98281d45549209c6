pkg_check_modules(sqlite3 REQUIRED IMPORTED_TARGET sqlite3)
hg_library(hg_store FOLDERS accounts query LINKS hg_wire PkgConfig::sqlite3)
