hg_test(policy_search SOURCES search_test.c LINKS hg_test_bench hg_test_failing)
