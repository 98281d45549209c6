add_library(hg_test_transformer STATIC transformer.c)
target_link_libraries(hg_test_transformer PUBLIC hg_models hg_cpu hg_test_support PkgConfig::cmocka)
target_link_options(hg_test_transformer INTERFACE LINKER:--wrap=hg_onnx_read)

hg_test(forward_operators SOURCES operators_test.c LINKS hg_test_transformer hg_test_subject)
hg_test(forward_packed SOURCES packed_test.c LINKS hg_test_transformer)
hg_test(forward_phases SOURCES phases_test.c LINKS hg_test_transformer)
hg_cuda_test(cuda_forward SOURCES cards_test.c LINKS hg_test_transformer)

hg_test(forward_allocation SOURCES allocation_test.c LINKS hg_test_transformer hg_test_failing)
