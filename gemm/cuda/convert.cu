#include "gemm/cuda/launch.cuh"
#include "gemm/cuda/primitives.cuh"
#include "gemm/cuda/real.cuh"
