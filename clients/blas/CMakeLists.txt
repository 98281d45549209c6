# It is loaded into other people's programs, so it needs only libc, and exports only its five functions.
pkg_check_modules(xxhash REQUIRED libxxhash>=0.8)
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(helmgemm_blas SHARED ${sources})
target_include_directories(helmgemm_blas SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
target_include_directories(helmgemm_blas INTERFACE .)
target_link_libraries(helmgemm_blas PRIVATE hg_wire)
target_link_options(helmgemm_blas PRIVATE LINKER:--as-needed)
# The run path finds libhelmgemm, for HTTP.
set_target_properties(helmgemm_blas PROPERTIES OUTPUT_NAME helmgemm-blas LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}
                      INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
add_dependencies(helmgemm_blas helmgemm_client)
set_source_files_properties(product.c residents.c PROPERTIES COMPILE_OPTIONS -O3)

install(TARGETS helmgemm_blas COMPONENT clients)
install(FILES helmgemm-blas.h TYPE INCLUDE COMPONENT clients)
