add_executable(seeded_model seeded_model.c)
target_link_libraries(seeded_model PRIVATE hg_test_support hg_onnx_proto m)

add_executable(gpu_steps gpu_steps.c)
target_link_libraries(gpu_steps PRIVATE hg_gemm)

if(TARGET helmgemm_cuda)
    find_package(CUDAToolkit REQUIRED)
    add_executable(gpu_gemm gpu_gemm.c direct.c layer.c)
    target_link_libraries(gpu_gemm PRIVATE hg_gemm CUDA::cublasLt CUDA::cudart_static)
endif()

add_executable(gpu_model gpu_model.c)
target_link_libraries(gpu_model PRIVATE hg_test_rig)
