hg_library(hg_models FOLDERS graph control ops ops/layers bind passes passes/layers passes/runtime passes/sequences ops/quantised ops/ml ops/sampling ops/selection passes/quantised run split text/forward speech/whisper LINKS hg_gemm hg_onnx hg_checkpoint)
# At -O2, GCC leaves their loops over channels scalar.
set_source_files_properties(ops/sampling/grid.c ops/sampling/regions.c ops/sampling/resize.c ops/scatter.c
    ops/layers/deformed.c ops/layers/linear_attention.c ops/layers/transposed.c PROPERTIES COMPILE_OPTIONS -O3)
