# Tests again, as `threads_NAME`, under ThreadSanitizer. Only code that threads share is compiled again: the linker takes
# these objects before the plain libraries, which supply the rest.
if(NOT HELMGEMM_SANITIZE_THREADS)
    return()
endif()
# The plain build gives the warnings. Without optimisation GCC gives false ones.
add_compile_options(-fsanitize=thread -O0 -g1 -w)
add_link_options(-fsanitize=thread)

set(patterns
    base/*.c gemm/cpu/device.c
    models/runner.c models/run/*.c models/speech/transcriber.c models/text/forward/*.c models/text/generate/*.c
    store/*.c store/accounts/*.c
    server/*.c server/metrics/*.c server/planning/*.c server/registry/*.c server/tasks/*.c server/tenants/*.c
    server/api/*.c server/http/*.c tests/server/service/*rig.c)
list(TRANSFORM patterns PREPEND ${CMAKE_SOURCE_DIR}/)
file(GLOB sources CONFIGURE_DEPENDS ${patterns})
add_library(hg_watched OBJECT ${sources})
target_link_libraries(hg_watched PUBLIC hg_server hg_test_support hg_test_client)

add_custom_target(thread_tests)
foreach(name base_pool store_ledger server_fairness server_yielding tenants_admission registry_changes
        registry_traffic)
    get_target_property(folder test_${name} SOURCE_DIR)
    get_target_property(sources test_${name} SOURCES)
    get_target_property(links test_${name} LINK_LIBRARIES)
    list(TRANSFORM sources PREPEND ${folder}/ REGEX "^[^/]")
    hg_test(threads_${name} SOURCES ${sources} LINKS hg_watched ${links})
    set_property(TEST threads_${name} APPEND PROPERTY ENVIRONMENT TSAN_OPTIONS=halt_on_error=1)
    add_dependencies(thread_tests test_threads_${name})
endforeach()
if(TARGET helmgemm_media)
    add_dependencies(thread_tests helmgemm_media)
endif()
