add_library(hg_test_subject STATIC subject.c)
target_link_libraries(hg_test_subject PUBLIC hg_models hg_cpu hg_test_support PkgConfig::cmocka)

find_path(ONNX_TEST_DATA node/test_abs/model.onnx PATHS /usr/share/libonnx-testdata/data REQUIRED)
hg_test(models_backend SOURCES backend_test.c LINKS hg_test_subject)
target_compile_definitions(test_models_backend PRIVATE ONNX_TEST_DATA="${ONNX_TEST_DATA}")

hg_test(models_manual SOURCES manual.c LINKS hg_test_subject ARGS ${CMAKE_SOURCE_DIR}/docs/operators.md)

foreach(name layers quantised operators optimised fusion unread_rows batching runner long_work random_graphs)
    hg_test(models_${name} SOURCES ${name}_test.c LINKS hg_test_subject)
endforeach()
