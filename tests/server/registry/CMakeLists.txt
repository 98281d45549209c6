hg_test(registry_naming SOURCES naming_test.c repository.c LINKS hg_test_service)
hg_test(registry_changes SOURCES changes_test.c repository.c ../planning/plans.c LINKS hg_test_service)
hg_test(registry_traffic SOURCES traffic_test.c repository.c LINKS hg_test_service hg_test_replies)
