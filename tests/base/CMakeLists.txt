# Each NAME_test.c here is a program of its own.
file(GLOB sources CONFIGURE_DEPENDS *_test.c)
foreach(source ${sources})
    string(REGEX REPLACE ".*/(.*)_test\\.c" "\\1" name ${source})
    hg_test(base_${name} SOURCES ${source} LINKS hg_base)
endforeach()

foreach(kind same other none)
    add_library(module_${kind} MODULE tiny_module.c)
    add_dependencies(test_base_module module_${kind})
endforeach()
target_link_libraries(module_same PRIVATE hg_digest)
target_compile_definitions(module_other PRIVATE DIGEST="0123456789abcdef")
target_compile_definitions(test_base_module PRIVATE FOLDER="${CMAKE_CURRENT_BINARY_DIR}" SOURCES="${CMAKE_SOURCE_DIR}"
                           DIGEST="${CMAKE_BINARY_DIR}/base/digest")
