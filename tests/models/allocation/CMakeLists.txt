add_library(hg_test_failing OBJECT failing.c)
foreach(name malloc calloc realloc aligned_alloc mmap hg_memory_reserve hg_arena_array hg_arena_bytes hg_arena_text)
    target_link_options(hg_test_failing INTERFACE LINKER:--wrap=${name})
endforeach()

find_path(ONNX_TEST_DATA node/test_abs/model.onnx PATHS /usr/share/libonnx-testdata/data REQUIRED)
hg_test(models_allocation SOURCES sweep_test.c LINKS hg_test_failing hg_models hg_cpu hg_test_support
    ARGS ${ONNX_TEST_DATA})
