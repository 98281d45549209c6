hg_test(checks SOURCES checks_test.c LINKS hg_cpu)
