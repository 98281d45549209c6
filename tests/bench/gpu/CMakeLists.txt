add_executable(seeded_model seeded_model.c)
target_link_libraries(seeded_model PRIVATE hg_test_support hg_onnx_proto m)

add_executable(gpu_steps gpu_steps.c)
target_link_libraries(gpu_steps PRIVATE hg_gemm)

if(TARGET helmgemm_cuda)
    find_package(CUDAToolkit REQUIRED)
    set(products ${CMAKE_SOURCE_DIR}/gemm/cuda/products)
    add_executable(gpu_gemm gpu_gemm.c direct.c layer.c power.c product.c
        ${products}/blas.c ${products}/plan.c ${products}/f64_plan.c)
    target_link_libraries(gpu_gemm PRIVATE hg_gemm CUDA::cublasLt CUDA::cudart_static)
endif()

add_executable(gpu_model gpu_model.c)
target_link_libraries(gpu_model PRIVATE hg_test_rig)

if(TARGET helmgemm)
    add_executable(gpu_server gpu_server.c)
    target_link_libraries(gpu_server PRIVATE hg_test_program PkgConfig::cmocka)
    add_executable(gpu_text gpu_text.c power.c)
    target_link_libraries(gpu_text PRIVATE hg_gemm hg_test_program PkgConfig::cmocka)
endif()
