# It links nothing but our own code and libc, so that it can be carried to a GPU host.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(conformance_cases OBJECT ${sources})
add_executable(conformance)
target_link_libraries(conformance PRIVATE conformance_cases hg_cpu)

function(conformance_test name)
    add_test(NAME conformance_${name} COMMAND ${ARGN})
    set_tests_properties(conformance_${name} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77)
endfunction()

conformance_test(portable conformance --isa portable --seed 1)
conformance_test(avx2 conformance --isa avx2 --seed 2)
conformance_test(avx512 conformance --isa avx512 --seed 3)
# These two differ from the last in their GEMMs alone.
conformance_test(avx512_vnni conformance --isa avx512_vnni --seed 4 --kind gemm)
conformance_test(avx512_bf16 conformance --isa avx512_bf16 --seed 5 --kind gemm)

# The other steps' AVX-512 kernels over plain C versions of their instructions, linked in place of the portable ones,
# so that any CPU tests them.
add_library(emulated_steps OBJECT ${CMAKE_SOURCE_DIR}/gemm/cpu/steps/kernels_avx512.c)
target_include_directories(emulated_steps BEFORE PRIVATE ../cpu/gemm/emulated)
target_compile_options(emulated_steps PRIVATE -Wno-psabi -O1 -Dhg_step_kernels_avx512=hg_step_kernels_portable)
set_target_properties(emulated_steps PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_executable(conformance_emulated)
target_link_libraries(conformance_emulated PRIVATE conformance_cases emulated_steps hg_cpu)
conformance_test(emulated conformance_emulated --isa portable --size small
                 --kind depthwise,pool,attention,paged_attention,norm,softmax,reduce,map)
