add_library(hg_test_client STATIC client.c)
target_link_libraries(hg_test_client PUBLIC hg_base PkgConfig::cmocka)

hg_test(http_protocol SOURCES protocol_test.c site.c LINKS hg_http hg_test_client)
hg_test(http_pressure SOURCES pressure_test.c site.c LINKS hg_http hg_test_client)
hg_test(http_stream SOURCES stream_test.c site.c LINKS hg_http hg_test_client)
hg_test(http_upload SOURCES upload_test.c site.c LINKS hg_http hg_test_client)
hg_test(http_doors SOURCES doors_test.c site.c LINKS hg_http hg_test_client hg_test_support)
hg_test(http_access_log SOURCES access_log_test.c site.c LINKS hg_http hg_test_client hg_test_support)
