hg_test(planning_drift SOURCES drift_test.c LINKS hg_server)
hg_test(planning_budgets SOURCES budgets_test.c plans.c LINKS hg_test_service)
hg_cuda_test(planning_cuda SOURCES cards_test.c plans.c LINKS hg_test_service cuda_standin
    -Wl,--wrap=hg_planning_note_window)
hg_test(planning_routes SOURCES routes_test.c plans.c LINKS hg_test_service hg_test_replies)
