# Each NAME_test.c here is a program of its own.
file(GLOB sources CONFIGURE_DEPENDS *_test.c)
foreach(source ${sources})
    string(REGEX REPLACE ".*/(.*)_test\\.c" "\\1" name ${source})
    hg_test(base_${name} SOURCES ${source} LINKS hg_base)
endforeach()
