pkg_check_modules(protobuf_c REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(PROTOC_C protoc-c REQUIRED)
find_path(ONNX_PROTO_FOLDER onnx.proto PATH_SUFFIXES onnx REQUIRED)

set(generated ${CMAKE_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

# Debian 12's schema is that of IR 8. Functions gained their overloads and their attributes' defaults later.
file(READ ${ONNX_PROTO_FOLDER}/onnx.proto schema)
if(NOT schema MATCHES "attribute_proto = 11")
    string(REPLACE "message FunctionProto {" "message FunctionProto { repeated AttributeProto attribute_proto = 11;" schema "${schema}")
endif()
if(NOT schema MATCHES "overload = 13")
    string(REPLACE "message FunctionProto {" "message FunctionProto { optional string overload = 13;" schema "${schema}")
    string(REPLACE "message NodeProto {" "message NodeProto { optional string overload = 8;" schema "${schema}")
endif()
file(GENERATE OUTPUT ${generated}/onnx.proto CONTENT "${schema}")

add_custom_command(
    OUTPUT ${generated}/onnx.pb-c.c ${generated}/onnx.pb-c.h
    COMMAND ${PROTOC_C} --proto_path=${generated} --c_out=${generated} onnx.proto
    DEPENDS ${generated}/onnx.proto)
add_library(hg_onnx_proto STATIC ${generated}/onnx.pb-c.c)
target_include_directories(hg_onnx_proto SYSTEM PUBLIC ${generated})
target_link_libraries(hg_onnx_proto PUBLIC PkgConfig::protobuf_c)

hg_library(hg_onnx LINKS hg_base)
target_sources(hg_onnx PRIVATE ../weight_file.c)
target_link_libraries(hg_onnx PRIVATE hg_onnx_proto)
