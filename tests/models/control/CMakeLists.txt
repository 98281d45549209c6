hg_test(models_control SOURCES answers_test.c LINKS hg_test_subject)
hg_test(models_walk SOURCES walk_test.c LINKS hg_test_subject hg_policy)
