/* The arithmetic of a cuBLASLt product. Its bounds are checked beforehand, so it is built without sanitizers. */
#include <vector>

#include "base/half.h"
#include "tests/gemm/cuda/standin/blas.h"

using namespace standin;

namespace {

enum { SUMS = 16 }; /* independent partial sums, which the compiler turns into vectors */

float widen_e4m3(uint8_t bits) {
    if ((bits & 0x7f) == 0x7f) return NAN;
    return hg_f16_widen((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256;
}

template <typename T> T load(const void *data, cudaDataType type, int64_t at) {
    switch (type) {
    case CUDA_R_64F: return static_cast<const double *>(data)[at];
    case CUDA_R_32F: return static_cast<const float *>(data)[at];
    case CUDA_R_16F: return hg_f16_widen(static_cast<const uint16_t *>(data)[at]);
    case CUDA_R_16BF: return hg_bf16_widen(static_cast<const uint16_t *>(data)[at]);
    case CUDA_R_32I: return static_cast<const int32_t *>(data)[at];
    case CUDA_R_8I: return static_cast<const int8_t *>(data)[at];
    default: return widen_e4m3(static_cast<const uint8_t *>(data)[at]);
    }
}

void store(void *data, cudaDataType type, int64_t at, double value) {
    switch (type) {
    case CUDA_R_64F: static_cast<double *>(data)[at] = value; break;
    case CUDA_R_32F: static_cast<float *>(data)[at] = value; break;
    case CUDA_R_16F: static_cast<uint16_t *>(data)[at] = hg_f16_narrow(value); break;
    case CUDA_R_16BF: static_cast<uint16_t *>(data)[at] = hg_bf16_narrow(value); break;
    default: static_cast<int32_t *>(data)[at] = value;
    }
}

float round_to_tf32(float x) { return isfinite(x) ? hg_bits_float((hg_float_bits(x) + 0x1000) & ~0x1fffu) : x; }

int64_t offset(const matrix_layout &layout, int batch, int64_t row, int64_t column) {
    return batch * layout.batch_stride +
           (layout.order == CUBLASLT_ORDER_COL ? column * layout.leading + row : row * layout.leading + column);
}

/* `count` lines of k values, padded with zeros to `depth`. */
template <typename T>
std::vector<T> gather(const product &p, int matrix, int batch, size_t count, size_t depth, bool is_k_down) {
    const matrix_layout &layout = p.layouts[matrix];
    const int64_t down = offset(layout, 0, 1, 0), across = offset(layout, 0, 0, 1), k = p.k();
    std::vector<T> lines(count * depth);
    for (size_t line = 0; line < count; line++) {
        const int64_t first = offset(layout, batch, 0, 0) + line * (is_k_down ? across : down);
        for (int64_t i = 0; i < k; i++)
            lines[line * depth + i] = load<T>(p.data[matrix], layout.type, first + i * (is_k_down ? down : across));
    }
    if (p.settings.compute == CUBLAS_COMPUTE_32F_FAST_TF32)
        for (T &value : lines) value = round_to_tf32(value);
    return lines;
}

template <typename T> T dot(const T *a, const T *b, size_t depth) {
    T sums[SUMS] = {}, total = 0;
    for (size_t at = 0; at < depth; at += SUMS)
        for (int i = 0; i < SUMS; i++) sums[i] += a[at + i] * b[at + i];
    for (T sum : sums) total += sum;
    return total;
}

double scale(const product &p, const void *scales, int64_t at) {
    return scales ? static_cast<const float *>(scales)[p.has_scale_vectors() ? at : 0] : 1;
}

double finish(const product &p, double x, int batch, int64_t row, int64_t column) {
    const matmul_settings &s = p.settings;
    x *= p.alpha * scale(p, s.a_scale, row) * scale(p, s.b_scale, column);
    if (p.beta != 0) x += p.beta * load<double>(p.data[C], p.layouts[C].type, offset(p.layouts[C], batch, row, column));
    if (p.has_bias()) x += load<double>(s.bias, p.bias_type(), row);
    if (s.epilogue & CUBLASLT_EPILOGUE_RELU) return fmax(x, 0);
    if (s.epilogue & CUBLASLT_EPILOGUE_GELU) return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    return x;
}

template <typename T> void multiply_one(const product &p, int batch) {
    const size_t depth = (p.k() + SUMS - 1) / SUMS * SUMS;
    const std::vector<T> a = gather<T>(p, A, batch, p.m(), depth, p.settings.op_a != CUBLAS_OP_N);
    const std::vector<T> b = gather<T>(p, B, batch, p.n(), depth, p.settings.op_b == CUBLAS_OP_N);
    for (size_t column = 0; column < p.n(); column++)
        for (size_t row = 0; row < p.m(); row++) {
            double value = finish(p, dot(a.data() + row * depth, b.data() + column * depth, depth), batch, row, column);
            store(const_cast<void *>(p.data[D]), p.layouts[D].type, offset(p.layouts[D], batch, row, column), value);
        }
}

} // namespace

void standin::multiply(const product &p) {
    for (int batch = 0; batch < p.layouts[D].batch; batch++) {
        if (p.settings.compute == CUBLAS_COMPUTE_64F)
            multiply_one<double>(p, batch);
        else if (p.settings.compute == CUBLAS_COMPUTE_32I)
            multiply_one<int32_t>(p, batch);
        else
            multiply_one<float>(p, batch);
    }
}
