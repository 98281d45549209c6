hg_test(repository_config SOURCES config_test.c LINKS hg_server hg_test_support)
