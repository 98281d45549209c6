hg_test(cli_commands SOURCES commands_test.c LINKS hg_test_program)
hg_test(cli_samples SOURCES samples_test.c ${CMAKE_SOURCE_DIR}/server/cli/samples.c LINKS hg_wire hg_test_support)
hg_cuda_test(cli_cuda SOURCES cuda_test.c LINKS hg_test_program)
