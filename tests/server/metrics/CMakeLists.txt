hg_test(metrics_counts SOURCES counts_test.c LINKS hg_server)
hg_test(metrics_scrape SOURCES scrape_test.c LINKS hg_test_service)
