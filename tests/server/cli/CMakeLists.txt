hg_test(cli_commands SOURCES commands_test.c LINKS hg_test_program)
hg_test(cli_samples SOURCES samples_test.c ${CMAKE_SOURCE_DIR}/server/cli/samples.c LINKS hg_wire hg_test_support)
hg_cuda_test(cli_cuda SOURCES cuda_test.c LINKS hg_test_program)
hg_test(cli_energy SOURCES energy_test.c LINKS hg_test_program)
target_compile_definitions(test_cli_energy PRIVATE MANUAL="${CMAKE_SOURCE_DIR}/docs/reports.md"
                           STORED_LEDGER="${CMAKE_SOURCE_DIR}/tests/store/ledgers/version-2.db")
hg_test(cli_plan SOURCES plan_test.c LINKS hg_test_program hg_test_bench hg_server)
