# Only a file whose name ends in an instruction set is compiled for it; the rest run on any x86-64.
set(flags_avx2 -mavx2 -mfma -mf16c)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(flags_avx512vnni ${flags_avx512} -mavx512vnni)
set(flags_avx512bf16 ${flags_avx512vnni} -mavx512bf16)
set(flags_amx ${flags_avx512bf16} -mamx-tile -mamx-int8 -mamx-bf16)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
foreach(source ${sources})
    if(source MATCHES "_(avx2|avx512|avx512vnni|avx512bf16|amx)\\.c$")
        set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${flags_${CMAKE_MATCH_1}}")
    endif()
endforeach()

add_library(hg_cpu STATIC ${sources})
target_link_libraries(hg_cpu PUBLIC hg_gemm)
