pkg_check_modules(sqlite3 REQUIRED IMPORTED_TARGET sqlite3)
hg_library(hg_store FOLDERS accounts LINKS hg_base PkgConfig::sqlite3)
