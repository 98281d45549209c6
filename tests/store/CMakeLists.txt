hg_test(store_ledger SOURCES ledger_test.c LINKS hg_store hg_test_support hg_test_client)
