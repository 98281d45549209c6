# hg_fuzzer(NAME SOURCES file... LINKS target...): the libFuzzer program `fuzz_NAME`, in the build that `run` makes.
# Other builds only compile it, so that it cannot rot.
add_custom_target(fuzzers)
if(CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
    # Following the kernels' loops would slow them, and is no guide to new models.
    target_compile_options(hg_cpu PRIVATE -fno-sanitize=fuzzer-no-link)
endif()
function(hg_fuzzer name)
    cmake_parse_arguments(ARG "" "" "SOURCES;LINKS" ${ARGN})
    if(CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
        add_executable(fuzz_${name} ${ARG_SOURCES})
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    else()
        add_library(fuzz_${name} OBJECT ${ARG_SOURCES})
    endif()
    target_link_libraries(fuzz_${name} PRIVATE ${ARG_LINKS})
    add_dependencies(fuzzers fuzz_${name})
endfunction()

hg_fuzzer(onnx_reader SOURCES onnx_reader.c LINKS hg_test_support)
hg_fuzzer(onnx_model SOURCES onnx_model.c mutator.c LINKS hg_models hg_cpu hg_test_support)
hg_fuzzer(checkpoint SOURCES checkpoint.c LINKS hg_models hg_test_support)
hg_fuzzer(http_request SOURCES http_request.c LINKS hg_http)
hg_fuzzer(infer_body SOURCES infer_body.c LINKS hg_wire)
hg_fuzzer(openai_body SOURCES openai_body.c LINKS hg_test_scripted)
hg_fuzzer(tokenizer SOURCES tokenizer.c LINKS hg_tokenizer)

add_executable(write_seed_models write_seed_models.c)
target_link_libraries(write_seed_models PRIVATE hg_test_support)
