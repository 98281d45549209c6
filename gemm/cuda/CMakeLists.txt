# The CUDA device: a module that the server loads at run time. It links the runtime statically and loads cuBLASLt and
# NVML itself, so it opens on a machine that has none of them.
option(HELMGEMM_CUDA "Build the CUDA module if the toolkit is found" ON)
set(HELMGEMM_CUDA_ARCHITECTURES "75-real;80-real;90a-real;90-virtual" CACHE STRING "Compute capabilities of the CUDA module")

if(HELMGEMM_CUDA)
    find_package(CUDAToolkit 13 QUIET)
endif()
if(NOT HELMGEMM_CUDA OR NOT CUDAToolkit_FOUND)
    message(STATUS "The CUDA module is not built: it needs HELMGEMM_CUDA and CUDA Toolkit 13")
    return()
endif()

set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
set(CMAKE_CUDA_ARCHITECTURES ${HELMGEMM_CUDA_ARCHITECTURES})
enable_language(CXX CUDA)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2")

# Only .cu files hold kernels; host code goes to the host compilers alone, which is much quicker.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c *.cpp *.cu)
add_library(helmgemm_cuda MODULE ${sources})
target_link_libraries(helmgemm_cuda PRIVATE hg_digest hg_gemm CUDA::cudart_static)
target_link_options(helmgemm_cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
set(kernel_flags -Xcompiler=-Wall,-Wextra,-Wshadow)
if(HELMGEMM_WERROR)
    list(APPEND kernel_flags --Werror=all-warnings)
endif()
target_compile_options(helmgemm_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${kernel_flags}>")
set_target_properties(helmgemm_cuda PROPERTIES
    CXX_STANDARD 17 CUDA_STANDARD 17
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}
    BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})
