hg_library(hg_test_support LINKS hg_wire hg_onnx hg_onnx_proto)
