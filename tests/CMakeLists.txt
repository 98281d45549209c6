pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
if(HELMGEMM_SANITIZE)
    target_compile_options(hg_gemm PRIVATE -O2) # many tests spend most of their time in its reference
endif()

find_package(CUDAToolkit 13 QUIET)
if(CUDAToolkit_FOUND AND HELMGEMM_IS_X86)
    set(HELMGEMM_HAS_STANDIN ON)
else()
    message(STATUS "The cuda tests are left out: their stand-in needs x86-64, and the headers of CUDA Toolkit 13")
endif()

# hg_cuda_test(...): as hg_test, with HELMGEMM_CUDA_MODULE naming the module that runs on the stand-in.
function(hg_cuda_test name)
    if(HELMGEMM_HAS_STANDIN)
        hg_test(${name} ${ARGN})
        add_dependencies(test_${name} helmgemm_cuda_standin)
        set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT HELMGEMM_CUDA_MODULE=$<TARGET_FILE:helmgemm_cuda_standin>)
    endif()
endfunction()

# hg_host_kernels(FILE...): has the host's compiler build these .cu files, for the stand-in to run.
function(hg_host_kernels)
    set(standin ${CMAKE_SOURCE_DIR}/tests/gemm/cuda/standin)
    set(flags -O1 -Wno-unknown-pragmas -Wno-unused-function -iquote ${standin}/replaced -include ${standin}/kernel.h)
    set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${flags}")
endfunction()

file(GLOB_RECURSE lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CMakeLists.txt)
list(REMOVE_ITEM lists CMakeLists.txt)
foreach(list ${lists})
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
endforeach()
