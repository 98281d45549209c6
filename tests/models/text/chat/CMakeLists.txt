add_executable(chat_driver driver.c)
target_link_libraries(chat_driver PRIVATE hg_chat hg_test_walk)

hg_test(chat SOURCES chat_test.c LINKS hg_chat hg_test_walk hg_test_failing)
