# It links nothing but our own code and libc, so that it can be carried to a GPU host.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(conformance_cases OBJECT ${sources})
add_executable(conformance)
target_link_libraries(conformance PRIVATE conformance_cases hg_cpu)

function(conformance_test name)
    add_test(NAME conformance_${name} COMMAND ${ARGN})
    set_tests_properties(conformance_${name} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77)
endfunction()

# Sanitized kernels are ten times as slow, so only one instruction set has the full size there.
set(size full)
if(HELMGEMM_SANITIZE)
    set(size small)
endif()
conformance_test(portable conformance --isa portable --seed 1 --size ${size})
if(NOT HELMGEMM_IS_X86)
    conformance_test(neon conformance --isa neon --seed 2)
    conformance_test(neon_dot conformance --isa neon_dot --seed 3 --size ${size} --kind gemm)
    return()
endif()
conformance_test(avx2 conformance --isa avx2 --seed 2)
conformance_test(avx512 conformance --isa avx512 --seed 3 --size ${size})
# These have only a few kernels of their own.
conformance_test(avx_vnni conformance --isa avx_vnni --seed 6 --size ${size} --kind gemm,attention,self_attention)
conformance_test(avx512_vnni conformance --isa avx512_vnni --seed 4 --size ${size} --kind gemm,attention,packed_attention)
conformance_test(avx512_bf16 conformance --isa avx512_bf16 --seed 5 --size ${size} --kind gemm,attention,self_attention)

# The AVX-512 and AVX-VNNI kernels of all steps but GEMM over plain C versions of their instructions.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS ${CMAKE_SOURCE_DIR}/gemm/cpu/steps/*_avx512*.c
     ${CMAKE_SOURCE_DIR}/gemm/cpu/steps/*_avxvnni.c)
add_library(emulated_steps OBJECT ${kernel_sources})
target_include_directories(emulated_steps BEFORE PRIVATE ../cpu/gemm/emulated)
target_compile_options(emulated_steps PRIVATE -Wno-psabi -O1)
set_target_properties(emulated_steps PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_executable(conformance_emulated emulated/features.c)
target_link_libraries(conformance_emulated PRIVATE conformance_cases emulated_steps hg_cpu)
target_link_options(conformance_emulated PRIVATE LINKER:--wrap=hg_cpu_detect)
conformance_test(emulated conformance_emulated --size small
                 --kind depthwise,pool,attention,self_attention,norm,softmax,reduce,map)
conformance_test(emulated_without_vnni conformance_emulated --isa avx512 --size small --kind cached_attention,hidden_tokens)
conformance_test(emulated_avx_vnni conformance_emulated --isa avx_vnni --size small --kind attention,hidden_tokens
                 --precision f32,int8,w8)
