# These start the real program, and know it only by its port, its log and its ledger.
if(NOT TARGET helmgemm)
    return()
endif()
pkg_check_modules(end_to_end REQUIRED IMPORTED_TARGET jansson sqlite3)

add_library(hg_test_program STATIC program.c)
target_compile_definitions(hg_test_program PUBLIC PROGRAM="$<TARGET_FILE:helmgemm>")
target_link_libraries(hg_test_program PUBLIC hg_test_client hg_test_support PkgConfig::end_to_end)
add_dependencies(hg_test_program helmgemm)

hg_test(serve_routes SOURCES routes_test.c LINKS hg_test_program)
hg_test(serve_openapi SOURCES openapi_test.c LINKS hg_test_program hg_server)
hg_test(serve_balance SOURCES balance_test.c LINKS hg_test_program)
hg_test(serve_load SOURCES load_test.c LINKS hg_test_program)
hg_test(serve_crash SOURCES crash_test.c LINKS hg_test_program)
hg_test(serve_embeddings SOURCES embeddings_test.c LINKS hg_test_program)
hg_test(serve_minilm SOURCES minilm_test.c LINKS hg_test_program ARGS ${CMAKE_CURRENT_SOURCE_DIR}/minilm.json)
