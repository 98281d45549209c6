if(NOT HELMGEMM_HAS_STANDIN)
    return()
endif()

# The module takes other paths on each generation of card. Those of 8.0 differ from 9.0's in few kinds of step.
set(only_sm80 --kind gemm,attention)
foreach(capability 75 80 90)
    add_test(NAME conformance_cuda_sm${capability}
        COMMAND conformance --module $<TARGET_FILE:helmgemm_cuda_standin> --size small --seed ${capability}
            ${only_sm${capability}})
    set_tests_properties(conformance_cuda_sm${capability} PROPERTIES
        TIMEOUT 600 ENVIRONMENT HELMGEMM_STANDIN_CAPABILITY=${capability})
endforeach()
add_test(NAME conformance_cuda_verified
    COMMAND conformance --module $<TARGET_FILE:helmgemm_cuda_standin> --size small --kind gemm --verify)

hg_cuda_test(cuda_products SOURCES products_test.c LINKS hg_gemm)
target_include_directories(test_cuda_products SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
hg_test(cuda_device SOURCES device_test.c LINKS helmgemm_cuda_standin hg_base)
hg_test(cuda_meter SOURCES meter_test.c ${CMAKE_SOURCE_DIR}/gemm/cuda/meter.c LINKS cuda_standin hg_base)
