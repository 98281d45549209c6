# hg_library(NAME [FOLDERS sub...] [LINKS target...]): a static library of the C files here and in those subfolders.
function(hg_library name)
    cmake_parse_arguments(ARG "" "" "FOLDERS;LINKS" ${ARGN})
    list(TRANSFORM ARG_FOLDERS APPEND /*.c)
    file(GLOB sources CONFIGURE_DEPENDS *.c ${ARG_FOLDERS})
    add_library(${name} STATIC ${sources})
    target_link_libraries(${name} PUBLIC ${ARG_LINKS})
endfunction()

# hg_test(NAME SOURCES file... [LINKS target...] [ARGS word...]): a cmocka program, `test_NAME`, that CTest runs.
function(hg_test name)
    cmake_parse_arguments(ARG "" "" "SOURCES;LINKS;ARGS" ${ARGN})
    add_executable(test_${name} ${ARG_SOURCES})
    target_link_libraries(test_${name} PRIVATE ${ARG_LINKS} PkgConfig::cmocka)
    add_test(NAME ${name} COMMAND test_${name} ${ARG_ARGS})
    set_tests_properties(${name} PROPERTIES TIMEOUT 600
        ENVIRONMENT HELMGEMM_MEDIA_MODULE=${CMAKE_BINARY_DIR}/libhelmgemm_media.so)
endfunction()
