file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(helmgemm ${sources})
target_link_libraries(helmgemm PRIVATE hg_server)
set_target_properties(helmgemm PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
