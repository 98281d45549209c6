add_library(hg_test_clients STATIC rig.c)
target_compile_definitions(hg_test_clients PUBLIC BUILD="${CMAKE_BINARY_DIR}")
target_link_libraries(hg_test_clients PUBLIC hg_test_program)

hg_test(clients_library SOURCES library_test.c LINKS hg_test_clients helmgemm_client)
hg_test(clients_hgctl SOURCES hgctl_test.c LINKS hg_test_clients)
add_dependencies(test_clients_hgctl hgctl)
hg_test(clients_blas SOURCES blas_test.c LINKS hg_test_clients)
add_dependencies(test_clients_blas helmgemm_blas)
