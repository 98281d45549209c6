# It links nothing but our own code and libc, so that it can be carried to a GPU host.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(conformance ${sources})
target_link_libraries(conformance PRIVATE hg_cpu)

foreach(isa portable avx2 avx512 avx512_vnni avx512_bf16)
    add_test(NAME conformance_${isa} COMMAND conformance --isa ${isa})
    set_tests_properties(conformance_${isa} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77)
endforeach()
