add_library(hg_test_walk STATIC walk.c)
target_link_libraries(hg_test_walk PUBLIC hg_grammar)
