hg_library(hg_models FOLDERS graph control ops bind passes passes/runtime passes/sequences ops/quantised run split text/forward speech/whisper LINKS hg_gemm hg_onnx hg_checkpoint)
