hg_test(cost_table SOURCES table_test.c LINKS hg_test_sketch)
hg_test(cost_measure SOURCES measure_test.c LINKS hg_policy hg_cpu)
hg_test(cost_workload SOURCES workload_test.c LINKS hg_policy hg_cpu hg_test_support)
