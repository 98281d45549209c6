hg_test(remote_wire SOURCES wire_test.c LINKS hg_server hg_test_support)

# It lets the conformance suite, which knows only modules, check a remote device.
add_library(remote_module MODULE module.c)
target_link_libraries(remote_module PRIVATE hg_server)

hg_test(remote_device SOURCES device_test.c liar.c LINKS hg_server hg_test_program)
target_compile_definitions(test_remote_device PRIVATE CONFORMANCE="$<TARGET_FILE:conformance>"
                           MODULE="$<TARGET_FILE:remote_module>")
add_dependencies(test_remote_device conformance remote_module)
hg_test(remote_serve SOURCES serve_test.c LINKS hg_test_program)
