if(NOT HELMGEMM_HAS_STANDIN)
    return()
endif()

# The runtime, cuBLASLt and NVML in one library. Only the toolkit's headers are used.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cuda_standin SHARED ${sources})
target_include_directories(cuda_standin SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(cuda_standin PUBLIC -fno-strict-aliasing)
target_link_libraries(cuda_standin PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(cuda_standin PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions INTERFACE LINKER:--wrap=dlopen)
# Most of the time goes to these. They touch a kernel's memory only through memcpy and memset, which ASan still sees.
set_source_files_properties(blas_math.cpp blocks.cpp warps.cpp PROPERTIES
    COMPILE_OPTIONS "-O3;-fno-sanitize=all;-fno-semantic-interposition")
if(HELMGEMM_SANITIZE)
    set_property(SOURCE warps.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-builtin-memcpy -fno-builtin-memset)
endif()

# The CUDA module as it is, but built by the host's compiler on top of that library.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${CMAKE_SOURCE_DIR}/gemm/cuda/*.c ${CMAKE_SOURCE_DIR}/gemm/cuda/*.cpp)
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${CMAKE_SOURCE_DIR}/gemm/cuda/*.cu)
hg_host_kernels(${kernels})
add_library(helmgemm_cuda_standin SHARED ${sources} ${kernels})
target_link_libraries(helmgemm_cuda_standin PRIVATE hg_digest hg_gemm PUBLIC cuda_standin)
target_link_options(helmgemm_cuda_standin PRIVATE LINKER:--no-undefined)
set_target_properties(helmgemm_cuda_standin PROPERTIES CXX_VISIBILITY_PRESET hidden)
