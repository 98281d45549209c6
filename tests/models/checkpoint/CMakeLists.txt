add_executable(write_checkpoint write_checkpoint.c)
target_link_libraries(write_checkpoint PRIVATE hg_test_support)

hg_test(checkpoint_answers SOURCES answers_test.c LINKS hg_test_subject ARGS ${CMAKE_CURRENT_SOURCE_DIR}/expected.json)
hg_test(checkpoint_reader SOURCES reader_test.c LINKS hg_checkpoint hg_test_support hg_test_failing)
hg_test(checkpoint_exported SOURCES exported_test.c LINKS hg_test_subject)
