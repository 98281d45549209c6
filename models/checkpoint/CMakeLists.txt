hg_library(hg_checkpoint FOLDERS architectures LINKS hg_onnx hg_wire)
