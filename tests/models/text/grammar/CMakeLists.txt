add_library(hg_test_walk STATIC walk.c)
target_link_libraries(hg_test_walk PUBLIC hg_grammar)
hg_test(grammar SOURCES grammar_test.c LINKS hg_test_walk)
