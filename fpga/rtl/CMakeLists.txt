# The Verilated core and its clock, as the library hg_core_model. Without Verilator there is no such target.
set(HELMGEMM_CORE_FROM "" CACHE PATH "Another build folder, whose hg_core_model is up to date and is used as it is")
if(HELMGEMM_CORE_FROM)
    set(built ${HELMGEMM_CORE_FROM}/fpga/rtl)
    add_library(hg_core_model INTERFACE)
    target_link_libraries(hg_core_model INTERFACE ${built}/libhg_core_model.a ${built}/libhg_verilated.a Threads::Threads)
    return()
endif()

find_program(VERILATOR verilator)
if(NOT VERILATOR)
    message(STATUS "The simulated FPGA is left out: it needs Verilator")
    return()
endif()
execute_process(COMMAND ${VERILATOR} --getenv VERILATOR_ROOT OUTPUT_VARIABLE root OUTPUT_STRIP_TRAILING_WHITESPACE)

# Code that is not ours gets neither warnings nor sanitizers.
set(HELMGEMM_VERILATED_FLAGS -w -fno-sanitize=all -g0 CACHE INTERNAL "")

set(runtime ${root}/include/verilated.cpp ${root}/include/verilated_threads.cpp)
add_library(hg_verilated STATIC ${runtime} ../sim/axi_memory.cpp)
set_source_files_properties(${runtime} PROPERTIES COMPILE_OPTIONS "${HELMGEMM_VERILATED_FLAGS};-O0")
target_include_directories(hg_verilated SYSTEM PUBLIC ${root}/include ${root}/include/vltstd)
target_link_libraries(hg_verilated PUBLIC Threads::Threads)

# hg_core_model(NAME LEVEL [PARAMETER=VALUE...]): the library for one build of the core, compiled with -OLEVEL.
function(hg_core_model name level)
    set(rtl ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
    set(made ${CMAKE_CURRENT_BINARY_DIR}/${name})
    file(GLOB sources CONFIGURE_DEPENDS ${rtl}/*.sv ${rtl}/*.v)
    list(TRANSFORM ARGN PREPEND -G)
    # Verilator names its files by hashes, so they are joined: those that run in each cycle, and those that run once.
    add_custom_command(OUTPUT ${made}/clocked.cc ${made}/once.cc ${made}/Vcore.h DEPENDS ${sources}
        COMMAND rm -rf ${made}
        COMMAND ${VERILATOR} --cc --prefix Vcore --top-module helmgemm_core --Mdir ${made} --output-split-cfuncs 1000
            ${ARGN} ${sources}
        COMMAND sh -c "cd \"$0\" && cat *__Slow.cpp >once.cc && rm *__Slow.cpp && cat *.cpp >clocked.cc" ${made}
        COMMENT "Verilating ${name}" VERBATIM)
    set_source_files_properties(${made}/clocked.cc PROPERTIES COMPILE_OPTIONS "${HELMGEMM_VERILATED_FLAGS};-O${level}")
    set_source_files_properties(${made}/once.cc PROPERTIES COMPILE_OPTIONS "${HELMGEMM_VERILATED_FLAGS};-O0")
    add_library(${name} STATIC ${rtl}/../sim/core_model.cpp ${made}/clocked.cc ${made}/once.cc ${made}/Vcore.h)
    target_include_directories(${name} SYSTEM PRIVATE ${made})
    target_link_libraries(${name} PRIVATE hg_verilated)
endfunction()

hg_core_model(hg_core_model 1)
