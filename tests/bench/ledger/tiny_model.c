/* write_tiny_model FILE: a model whose arithmetic costs next to nothing. */
#include "tests/support/onnx_writer.h"

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    test_onnx_write(argv[1], "input x FP32[N,4]; y = Gemm(x, FP32[4,2]~1, FP32[2]~1); output y FP32[N,2]");
    return 0;
}
