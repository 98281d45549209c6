# Build options, and the compiler flags that every target gets.
option(HELMGEMM_TESTS "Build the tests and benchmarks" ON)
option(HELMGEMM_WERROR "Treat warnings as errors" OFF)
option(HELMGEMM_SANITIZE "Build with ASan and UBSan" OFF)
option(HELMGEMM_SANITIZE_THREADS "Add tests under ThreadSanitizer; not with HELMGEMM_SANITIZE" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Assertions guard our own invariants and stay on.
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include_directories(${CMAKE_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE HG_VERSION="${PROJECT_VERSION}")

# No contraction: a fused step must round exactly as the steps that it replaces.
set(host_flags -Wall -Wextra -Wshadow -ffp-contract=off -fno-math-errno)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    list(APPEND host_flags -fsigned-char) # as on x86-64
endif()
if(HELMGEMM_WERROR)
    list(APPEND host_flags -Werror)
endif()
if(HELMGEMM_SANITIZE)
    # -O2 takes twice as long to compile, which no run of the tests wins back. At -O1 GCC gives false warnings, so
    # they are left to the plain build.
    set(CMAKE_C_FLAGS_RELEASE "-O1")
    set(CMAKE_CXX_FLAGS_RELEASE "-O1")
    list(APPEND host_flags -w -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_compile_definitions(HG_SANITIZE)
    add_link_options(-fsanitize=address,undefined)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_flags}>")

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
