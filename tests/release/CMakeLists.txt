foreach(name ledger plans)
    hg_test(release_${name} SOURCES ${name}_test.c LINKS hg_test_program hg_test_book hg_test_bench hg_server)
    target_compile_definitions(test_release_${name} PRIVATE RELEASES="${CMAKE_CURRENT_SOURCE_DIR}")
endforeach()
