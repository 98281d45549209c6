pkg_check_modules(history REQUIRED IMPORTED_TARGET jansson)
add_library(hg_test_history STATIC history.c)
target_link_libraries(hg_test_history PUBLIC hg_store hg_test_support PkgConfig::history PkgConfig::cmocka)

hg_test(query_times SOURCES times_test.c LINKS hg_store)
hg_test(query_totals SOURCES totals_test.c LINKS hg_test_history)
hg_test(query_fleet SOURCES fleet_test.c LINKS hg_test_history)
hg_test(query_reader SOURCES reader_test.c LINKS hg_test_history)
