/* Norms and softmaxes. Each reads its lane three times, the later two from the cache, and so is as exact as f32
 * allows. */
#include <math.h>

#include "gemm/cuda/steps/executors.h"
#include "gemm/cuda/steps/team.cuh"

namespace {

template <int width>
__device__ __forceinline__ void load_parameters(float (&out)[width], const hg_operand &from, int64_t index, int count,
                                                float absent) {
    if (!from.data) return hg_fill(out, absent);
    hg_load_typed(out, static_cast<const float *>(from.data) + index, count, 1);
}

template <int width>
__global__ void __launch_bounds__(HG_LARGEST_BLOCK)
    norm_lanes(int64_t rounds, hg_teams teams, const __grid_constant__ hg_step step) {
    const hg_operand &x = step.in[HG_NORM_X];
    const float length = (float)step.norm.lanes.length;
    for (int64_t round = blockIdx.x; round < rounds; round += gridDim.x) {
        const hg_member member(step.norm.lanes, teams, round);
        float mean = 0;
        if (!step.norm.is_rms)
            mean = member.sum(member.fold<width>(x, 0, [](float sum, float value) { return sum + value; })) / length;
        const float squares = member.sum(
            member.fold<width>(x, 0, [=](float sum, float value) { return sum + (value - mean) * (value - mean); }));
        const float factor = rsqrtf(squares / length + step.norm.epsilon);

        member.read<width>(x, [&](int64_t index, float(&values)[width], int count) {
            float scale[width], shift[width];
            load_parameters(scale, step.in[HG_NORM_SCALE], index, count, 1);
            load_parameters(shift, step.in[HG_NORM_SHIFT], index, count, 0);
#pragma unroll
            for (int i = 0; i < width; i++) values[i] = (values[i] - mean) * factor * scale[i] + shift[i];
            hg_store_chunk(step.out, member.at(index), values, count);
        });
    }
}

template <int width>
__global__ void __launch_bounds__(HG_LARGEST_BLOCK)
    softmax_lanes(int64_t rounds, hg_teams teams, const __grid_constant__ hg_step step) {
    const hg_operand &x = step.in[0];
    const bool is_log = step.softmax.is_log;
    for (int64_t round = blockIdx.x; round < rounds; round += gridDim.x) {
        const hg_member member(step.softmax.lanes, teams, round);
        /* It passes over a NaN, which still reaches every output by way of the sum. */
        const auto larger = [](float a, float b) { return fmaxf(a, b); };
        const float largest = member.combine(member.fold<width>(x, -INFINITY, larger), larger);
        const float total =
            member.sum(member.fold<width>(x, 0, [=](float sum, float value) { return sum + expf(value - largest); }));
        float correction = 1 / total;
        if (is_log) {
            /* Beside the largest's 1, a total has lost most bits of the rest. */
            const float lesser = member.sum(member.fold<width>(
                x, 0, [=](float sum, float value) { return value == largest ? sum : sum + expf(value - largest); }));
            correction = total < 1.5f ? log1pf(lesser) : logf(total);
        }

        member.read<width>(x, [&](int64_t index, float(&values)[width], int count) {
#pragma unroll
            for (int i = 0; i < width; i++)
                values[i] = is_log ? values[i] - largest - correction : expf(values[i] - largest) * correction;
            hg_store_chunk(step.out, member.at(index), values, count);
        });
    }
}

} // namespace

cudaError_t hg_launch_norm(const hg_cuda_target *target, const hg_step *step) {
    const hg_lanes &lanes = step->norm.lanes;
    return hg_launch_teams(target, lanes.inner == 1 ? norm_lanes<HG_CHUNK> : norm_lanes<1>, step, lanes);
}

cudaError_t hg_launch_softmax(const hg_cuda_target *target, const hg_step *step) {
    const hg_lanes &lanes = step->softmax.lanes;
    return hg_launch_teams(target, lanes.inner == 1 ? softmax_lanes<HG_CHUNK> : softmax_lanes<1>, step, lanes);
}
