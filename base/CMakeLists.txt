# hg_digest: the program and each of its modules link it, and must agree on it. It covers the folders that modules are
# made of, so nobody has to judge whether a change matters to them.
foreach(folder base gemm fpga models/media)
    foreach(kind c h cpp cu cuh)
        list(APPEND patterns ${CMAKE_SOURCE_DIR}/${folder}/*.${kind})
    endforeach()
endforeach()
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_SOURCE_DIR} ${patterns})
list(JOIN files "\n" lines)
set(digest ${CMAKE_CURRENT_BINARY_DIR}/digest)
file(CONFIGURE OUTPUT ${digest}.txt CONTENT "${lines}")
list(TRANSFORM files PREPEND ${CMAKE_SOURCE_DIR}/)
add_custom_command(OUTPUT ${digest}.c
    COMMAND ${CMAKE_COMMAND} -DLIST=${digest}.txt -DOUTPUT=${digest}.c -P cmake/digest.cmake
    WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} DEPENDS ${files} ${digest}.txt ${CMAKE_SOURCE_DIR}/cmake/digest.cmake)
add_library(hg_digest OBJECT ${digest}.c)

hg_library(hg_base LINKS Threads::Threads m)
target_sources(hg_base PRIVATE $<TARGET_OBJECTS:hg_digest>)
add_subdirectory(wire)
