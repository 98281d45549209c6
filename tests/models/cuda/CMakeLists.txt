add_library(hg_test_rig STATIC rig.c sequences.c)
target_link_libraries(hg_test_rig PUBLIC hg_models hg_cpu hg_test_support)

# The program takes any CUDA module: scripts/gpu-check gives it the real one.
add_executable(test_cuda_models models_test.c graphs.c)
target_link_libraries(test_cuda_models PRIVATE hg_test_rig PkgConfig::cmocka)

if(NOT HELMGEMM_HAS_STANDIN)
    return()
endif()
foreach(model minilm resnet llama checkpoints walk)
    add_test(NAME cuda_${model} COMMAND test_cuda_models $<TARGET_FILE:helmgemm_cuda_standin> ${model}_*)
    set_tests_properties(cuda_${model} PROPERTIES
        TIMEOUT 600 ENVIRONMENT HELMGEMM_STANDIN_CARDS=2 FAIL_REGULAR_EXPRESSION "left out| 0 test")
endforeach()
