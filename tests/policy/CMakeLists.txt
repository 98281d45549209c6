hg_test(policy_planner SOURCES planner_test.c LINKS hg_policy)
