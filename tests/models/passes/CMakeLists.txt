add_library(hg_test_export STATIC export.c)
target_link_libraries(hg_test_export PUBLIC hg_models hg_cpu hg_test_support PkgConfig::cmocka)
# The examples leave most parts of a text to their defaults.
target_compile_options(hg_test_export PUBLIC -Wno-missing-field-initializers)

hg_test(passes_sequences SOURCES sequences_test.c LINKS hg_test_export)
hg_test(passes_allocation SOURCES allocation_test.c LINKS hg_test_export hg_test_failing)
