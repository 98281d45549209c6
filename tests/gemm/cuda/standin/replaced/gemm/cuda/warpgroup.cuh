/* Takes the place of the module's header of this name. Each warp makes its own rows, and at once. */
#pragma once

#include "gemm/cuda/primitives.cuh"

inline bool hg_has_warpgroups() { return standin::has_warpgroups(); }

inline void hg_warpgroup_publish() {}

template <typename T, typename Sum, int fragments>
void hg_warpgroup_start(Sum (&sums)[fragments][4], const void *a_rows, const void *b_rows) {
    const auto format = std::is_integral_v<T>       ? standin::INT8
                        : std::is_same_v<T, __half> ? standin::F16
                                                    : standin::BF16;
    const auto chunk_of = [](const void *rows, unsigned row, unsigned chunk) {
        return static_cast<const char *>(rows) + row * 128 + (chunk ^ row % 8) * 16;
    };
    const unsigned warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32;
    for (unsigned chunk = 0; chunk < 8; chunk += 2) {
        uint32_t a[4];
        hg_load_matrices(a, chunk_of(a_rows, 16 * warp + lane % 16, chunk + lane / 16));
        for (unsigned j = 0; j < fragments; j++) {
            const auto b = [&](unsigned side) {
                return reinterpret_cast<const uint32_t *>(chunk_of(b_rows, 8 * j + lane / 4, chunk + side))[lane % 4];
            };
            standin::mma(format, sums[j], a, b(0), b(1));
        }
    }
}

template <typename Sum, int fragments> void hg_warpgroup_wait(Sum (&)[fragments][4]) {}
