hg_test(tokenizer SOURCES tokenizer_test.c ../../allocation/failing.c LINKS hg_tokenizer)
target_compile_definitions(test_tokenizer PRIVATE SAMPLES="${CMAKE_SOURCE_DIR}/tests/fuzz/seeds/tokenizer/")
foreach(name malloc calloc realloc aligned_alloc mmap hg_memory_reserve hg_arena_array hg_arena_bytes hg_arena_text)
    target_link_options(test_tokenizer PRIVATE LINKER:--wrap=${name})
endforeach()

add_executable(tokenizer_driver driver.c)
target_link_libraries(tokenizer_driver PRIVATE hg_tokenizer)
