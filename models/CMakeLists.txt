hg_library(hg_models FOLDERS graph ops bind passes run LINKS hg_gemm hg_onnx)
