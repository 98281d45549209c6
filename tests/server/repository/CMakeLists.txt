hg_test(repository_config SOURCES config_test.c LINKS hg_server hg_test_support)
hg_test(repository_serve SOURCES serve_test.c LINKS hg_test_program)
