hg_test(store_tariff SOURCES tariff_test.c LINKS hg_store)
hg_test(store_accounts SOURCES accounts_test.c LINKS hg_store)
