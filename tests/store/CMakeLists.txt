add_library(hg_test_book STATIC book.c)
target_link_libraries(hg_test_book PUBLIC hg_store hg_test_support hg_test_client)
target_compile_definitions(hg_test_book PUBLIC MANUAL="${CMAKE_SOURCE_DIR}/docs/ledger.md"
    STORED_LEDGERS="${CMAKE_CURRENT_SOURCE_DIR}/ledgers")
hg_test(store_ledger SOURCES ledger_test.c LINKS hg_test_book)
hg_test(store_books SOURCES books_test.c LINKS hg_test_book)
hg_test(store_outage SOURCES outage_test.c faulty_disk.c LINKS hg_test_book)
hg_test(store_age SOURCES age_test.c LINKS hg_test_book)
hg_test(store_shelf SOURCES shelf_test.c LINKS hg_test_book)
