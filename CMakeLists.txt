cmake_minimum_required(VERSION 3.20)
project(helmgemm VERSION 0.1.0 LANGUAGES C CXX)

include(cmake/options.cmake)
include(cmake/instruction_sets.cmake)
include(cmake/targets.cmake)

foreach(folder base gemm gemm/cpu gemm/cuda models models/onnx models/checkpoint models/hub models/text/tokenizer
        models/text/grammar models/text/jinja models/text/chat models/text models/media models/speech models/vision
        policy store fpga/rtl fpga clients server)
    add_subdirectory(${folder})
endforeach()

include(cmake/package.cmake)

if(HELMGEMM_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
