hg_test(server_meters SOURCES meters_test.c LINKS hg_server)
