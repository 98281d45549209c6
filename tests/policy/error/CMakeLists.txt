hg_test(policy_error SOURCES error_test.c LINKS hg_test_bench)
