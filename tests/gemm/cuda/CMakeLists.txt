if(NOT HELMGEMM_HAS_STANDIN)
    return()
endif()

# The module takes other paths on each generation of card.
foreach(capability 75 80 90)
    add_test(NAME conformance_cuda_sm${capability}
        COMMAND conformance --module $<TARGET_FILE:helmgemm_cuda_standin> --size small --seed ${capability})
    set_tests_properties(conformance_cuda_sm${capability} PROPERTIES
        TIMEOUT 600 ENVIRONMENT HELMGEMM_STANDIN_CAPABILITY=${capability})
endforeach()

hg_cuda_test(cuda_products SOURCES products_test.c LINKS hg_gemm)
