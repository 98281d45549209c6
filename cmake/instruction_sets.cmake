# A file whose name ends in an instruction set is compiled for it, and left out on another architecture. The rest run on
# any CPU of the target's.
# The two encodings of VNNI cannot be mixed, so each turns off what a user's -march may have turned on.
set(x86_sets x86 avx2 avxvnni avx512 avx512vnni avx512bf16)
set(flags_avx2 -mavx2 -mfma -mf16c)
set(flags_avxvnni ${flags_avx2} -mavxvnni -mno-avx512f)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(flags_avx512vnni ${flags_avx512} -mavx512vnni -mno-avxvnni)
set(flags_avx512bf16 ${flags_avx512vnni} -mavx512bf16)

# Scheduling before registers are allocated hoists a tile's loads, and spills its sums.
set(arm_sets arm neon neondot)
set(flags_neon $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
set(flags_neondot ${flags_neon} -march=armv8.2-a+dotprod)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    set(HELMGEMM_IS_X86 ON)
    set(foreign_sets ${arm_sets})
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    set(foreign_sets ${x86_sets})
else()
    message(FATAL_ERROR "helmgemm runs on x86_64 and aarch64, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()

# hg_kernel_sources(VARIABLE GLOB): the target's files that match, here and below, each with its flags.
function(hg_kernel_sources variable)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
    foreach(source ${sources})
        if(source MATCHES "_([a-z0-9]+)\\.c$")
            set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${flags_${CMAKE_MATCH_1}}")
            if(CMAKE_MATCH_1 IN_LIST foreign_sets)
                list(REMOVE_ITEM sources ${source})
            endif()
        endif()
    endforeach()
    set(${variable} ${sources} PARENT_SCOPE)
endfunction()
