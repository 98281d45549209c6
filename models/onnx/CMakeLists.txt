pkg_check_modules(protobuf_c REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(PROTOC_C protoc-c REQUIRED)
find_path(ONNX_PROTO_FOLDER onnx.proto PATH_SUFFIXES onnx REQUIRED)

set(generated ${CMAKE_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
    OUTPUT ${generated}/onnx.pb-c.c ${generated}/onnx.pb-c.h
    COMMAND ${PROTOC_C} --proto_path=${ONNX_PROTO_FOLDER} --c_out=${generated} onnx.proto
    DEPENDS ${ONNX_PROTO_FOLDER}/onnx.proto)
add_library(hg_onnx_proto STATIC ${generated}/onnx.pb-c.c)
target_include_directories(hg_onnx_proto SYSTEM PUBLIC ${generated})
target_link_libraries(hg_onnx_proto PUBLIC PkgConfig::protobuf_c)

hg_library(hg_onnx LINKS hg_base)
target_sources(hg_onnx PRIVATE ../weight_file.c)
target_link_libraries(hg_onnx PRIVATE hg_onnx_proto)
