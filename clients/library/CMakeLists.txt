pkg_check_modules(client_curl REQUIRED IMPORTED_TARGET GLOBAL libcurl>=7.87)

# The server links the static form; the shared one is the same objects, and exports only what helmgemm.h declares.
hg_library(hg_client LINKS hg_wire PkgConfig::client_curl)
add_library(helmgemm_client SHARED $<TARGET_OBJECTS:hg_client>)
target_link_libraries(helmgemm_client PRIVATE hg_wire PkgConfig::client_curl)
target_link_options(helmgemm_client PRIVATE LINKER:--as-needed)
target_include_directories(helmgemm_client INTERFACE .)
set_target_properties(helmgemm_client PROPERTIES OUTPUT_NAME helmgemm VERSION ${PROJECT_VERSION} SOVERSION 0
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})

file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(helmgemm.pc.in helmgemm.pc @ONLY)
install(TARGETS helmgemm_client COMPONENT clients)
install(FILES helmgemm.h TYPE INCLUDE COMPONENT clients)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/helmgemm.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT clients)
