hg_test(models_split SOURCES split_test.c LINKS hg_models hg_cpu hg_test_support)
