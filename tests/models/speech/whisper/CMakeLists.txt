add_library(hg_test_listener STATIC listener.c)
target_link_libraries(hg_test_listener PUBLIC hg_models hg_cpu hg_test_support PkgConfig::cmocka)

hg_test(whisper_model SOURCES model_test.c LINKS hg_test_listener hg_test_failing
    ARGS ${CMAKE_CURRENT_SOURCE_DIR}/expected.json)
hg_cuda_test(cuda_whisper SOURCES cards_test.c LINKS hg_test_listener)
