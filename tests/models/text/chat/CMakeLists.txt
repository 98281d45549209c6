add_executable(chat_driver driver.c)
target_link_libraries(chat_driver PRIVATE hg_chat hg_test_walk)

hg_test(chat SOURCES chat_test.c ../../allocation/failing.c LINKS hg_chat hg_test_walk)
foreach(name malloc calloc realloc aligned_alloc mmap hg_memory_reserve hg_arena_array hg_arena_bytes hg_arena_text)
    target_link_options(test_chat PRIVATE LINKER:--wrap=${name})
endforeach()
