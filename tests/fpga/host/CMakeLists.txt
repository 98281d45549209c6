if(NOT TARGET helmgemm_fpga_sim)
    message(STATUS "The FPGA's tests are left out: they need XRT 2.13 and Verilator")
    if("$ENV{CI}")
        add_test(NAME fpga_needs_xrt_and_verilator COMMAND false)
    endif()
    return()
endif()

add_library(hg_test_fpga STATIC ${CMAKE_SOURCE_DIR}/fpga/host/meter.c ${CMAKE_SOURCE_DIR}/fpga/host/xclbin.c)
target_include_directories(hg_test_fpga SYSTEM PUBLIC ${XRT_INCLUDE})
target_compile_definitions(hg_test_fpga INTERFACE BUILT="${CMAKE_BINARY_DIR}/")
target_link_libraries(hg_test_fpga PUBLIC hg_base)
add_dependencies(hg_test_fpga helmgemm_fpga_sim)

hg_test(fpga_meter SOURCES meter_test.c LINKS hg_test_fpga)
hg_test(fpga_xclbin SOURCES xclbin_test.c LINKS hg_test_fpga)
hg_test(fpga_device SOURCES device_test.c LINKS hg_test_fpga hg_cpu)
hg_test(fpga_serve SOURCES serve_test.c LINKS hg_test_fpga hg_test_program)

function(conformance_on_card name program module stalls isa)
    add_test(NAME conformance_fpga_${name}
        COMMAND ${program} --module $<TARGET_FILE:${module}> --fpga sim --size small --seed ${stalls} ${ARGN})
    set_tests_properties(conformance_fpga_${name} PROPERTIES TIMEOUT 600
        ENVIRONMENT "HELMGEMM_FPGA_SIM_STALLS=${stalls};HELMGEMM_MAX_ISA=${isa}")
endfunction()

# The host rounds as its CPU does. One without FMA cannot scale blocks as the core does.
conformance_on_card(avx2 conformance helmgemm_fpga 60 avx2 --verify)
conformance_on_card(portable conformance helmgemm_fpga 0 portable --precision int8,bf16)

if(NOT HELMGEMM_IS_X86)
    return()
endif()
add_library(helmgemm_fpga_vnni MODULE vnni.c)
add_executable(conformance_vnni vnni.c)
set_target_properties(helmgemm_fpga_vnni PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
target_link_libraries(helmgemm_fpga_vnni PRIVATE hg_fpga emulated_kernels -Wl,--wrap=hg_cpu_detect)
target_link_libraries(conformance_vnni PRIVATE conformance_cases emulated_kernels hg_cpu -Wl,--wrap=hg_cpu_detect)
conformance_on_card(vnni conformance_vnni helmgemm_fpga_vnni 10 "")
