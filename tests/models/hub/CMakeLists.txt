hg_test(hub_local SOURCES local_test.c LINKS hg_hub hg_test_support)
hg_test(hub_download SOURCES download_test.c mock_hub.c LINKS hg_hub hg_test_support)
