/* The CUDA C++ that the kernels use, for the host's compiler. It is put before every .cu file. */
#pragma once

#include <cuda_runtime.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

// NOLINTBEGIN(clang-diagnostic-reserved-*): CUDA's names

/* One block runs at a time, so it can have the only copy. */
#undef __shared__
#define __shared__ static
#define __launch_bounds__(...)
#define __noinline__
#define cudaLaunchKernelEx standin_launch

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace standin {

using any_kernel = void (*)();
/* `call` is plain bytes, which `invoke` hands to the kernel as its arguments. */
cudaError_t launch(const cudaLaunchConfig_t *config, any_kernel kernel, void (*invoke)(any_kernel, const void *call),
                   const void *call, size_t call_bytes);
void wait_for_block();
/* The value that lane `source` gives; all ones if it takes no part. */
uint64_t exchange(unsigned mask, uint64_t value, int source);
[[noreturn]] void kernel_fault(const char *why);

inline int lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }

template <typename To, typename From> To bits_as(From value) {
    To out{};
    memcpy(static_cast<void *>(&out), &value, sizeof out < sizeof value ? sizeof out : sizeof value);
    return out;
}

template <typename T> T shuffle(unsigned mask, T value, int source) {
    static_assert(sizeof value <= sizeof(uint64_t));
    return bits_as<T>(exchange(mask, bits_as<uint64_t>(value), source));
}

} // namespace standin

template <typename... Parameters, typename... Arguments>
cudaError_t standin_launch(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...), Arguments... arguments) {
    auto call = [](Parameters... values) {
        return [=](standin::any_kernel any) { reinterpret_cast<void (*)(Parameters...)>(any)(values...); };
    }(arguments...);
    using call_type = decltype(call);
    auto invoke = [](standin::any_kernel any, const void *bytes) { (*static_cast<const call_type *>(bytes))(any); };
    return standin::launch(config, reinterpret_cast<standin::any_kernel>(kernel), invoke, &call, sizeof call);
}

template <typename... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute attribute, int value) {
    return cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel), attribute, value);
}

inline void __syncthreads() { standin::wait_for_block(); }
inline void __syncwarp(unsigned mask = ~0u) { standin::exchange(mask, 0, 0); }
[[noreturn]] inline void __trap() { standin::kernel_fault("trapped"); }

template <typename T> T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = 32) {
    int lane = standin::lane(), source = lane ^ flipped;
    return standin::shuffle(mask, value, source > (lane | (width - 1)) ? lane : source);
}

inline unsigned atomicCAS(unsigned *at, unsigned expected, unsigned value) {
    unsigned old = *at;
    if (old == expected) *at = value;
    return old;
}

inline unsigned atomicAdd(unsigned *at, unsigned value) { return (*at += value) - value; }
inline void __threadfence() {}

template <typename T> T min(T a, T b) { return b < a ? b : a; }
template <typename T> T max(T a, T b) { return a < b ? b : a; }
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __uint_as_float(unsigned bits) { return standin::bits_as<float>(bits); }
inline unsigned __float_as_uint(float x) { return standin::bits_as<unsigned>(x); }
inline float __int_as_float(int bits) { return standin::bits_as<float>(bits); }
inline int __float_as_int(float x) { return standin::bits_as<int>(x); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }

inline int __float2int_rn(float x) {
    return isnan(x) ? 0 : static_cast<int>(fmin(fmax(rintf(x), INT32_MIN), INT32_MAX));
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    const uint64_t bytes = uint64_t{high} << 32 | low;
    unsigned out = 0;
    for (int i = 0; i < 4; i++) out |= (bytes >> (selectors >> 4 * i & 7) * 8 & 0xff) << 8 * i;
    return out;
}

// NOLINTEND(clang-diagnostic-reserved-*)
