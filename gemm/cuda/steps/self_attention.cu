/* Self-attention is two launches. The first turns q and k, fills the cache, zeroes the filler rows and lists the tiles.
 * The second attends, in tiles if the heads fit one and otherwise a query at a time. */
#include "gemm/cuda/steps/executors.h"
#include "gemm/cuda/steps/sequence_share.cuh"

namespace {

constexpr int THREADS = 1024, MOST_SPLITS = 32, SLOTS_PER_MULTIPROCESSOR = 3, SCRATCH_ALIGNMENT = 256;

__device__ __forceinline__ bool is_same_piece(const hg_step &step, hg_token_place place, int64_t row, int further) {
    const hg_token_place other = hg_place_of(step, row + further);
    return other.position == place.position + further && (hg_is_causal(step) || other.length == place.length) &&
           (!step.in[HG_SELF_CACHE].data || other.table == place.table);
}

/* How many rows from `row` on, up to `most`, are of its sequence. */
__device__ __forceinline__ int count_tile_rows(const hg_step &step, hg_token_place place, int row, int most) {
    if (!step.in[HG_SELF_CACHE].data) return min(most, place.length - place.position);
    int count = 1;
    while (count < most && row + count < step.self.rows && is_same_piece(step, place, row, count)) count++;
    return count;
}

/* One block does this. The order changes no answer; late rows go first because they have the most keys. */
__device__ __forceinline__ void list_tiles(const hg_sequence_job &job) {
    __shared__ unsigned count;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    const int tile_rows = HG_TILE / job.group;
    for (int row = (int)job.step.self.rows - 1 - (int)threadIdx.x; row >= 0; row -= THREADS) {
        const hg_token_place place = hg_place_of(job.step, row);
        if (place.position < 0) continue;
        const int passed = place.position % tile_rows;
        if (passed > 0 && row > 0 && is_same_piece(job.step, place, row, -1)) continue;
        job.tiles[atomicAdd(&count, 1u)] = {row, count_tile_rows(job.step, place, row, tile_rows - passed)};
    }
    for (int slot = threadIdx.x; slot < job.slots; slot += THREADS) job.arrivals[slot] = 0;
    __syncthreads();
    if (threadIdx.x == 0) *job.tile_count = (int)count;
}

__device__ __forceinline__ void store_saturated(const hg_operand &to, int64_t at, float (&values)[HG_CHUNK], int count,
                                                int64_t stride) {
#pragma unroll
    for (float &value : values) value = to.type == HG_F16 ? hg_clamp(value, -HG_LARGEST_F16, HG_LARGEST_F16) : value;
    hg_store_chunk(to, at, values, count, stride);
}

/* Moves one piece of a head: a chunk of its pairs, or past those a chunk of its other channels. */
__device__ __forceinline__ void move_piece(const hg_step &step, int input, int64_t row, int64_t head, int64_t piece,
                                           const hg_operand &to, int64_t to_at) {
    const hg_self_attention_step &a = step.self;
    const hg_operand &from = step.in[input];
    const int64_t from_at = row * from.strides[0] + head * from.strides[1], pair = piece * HG_CHUNK;
    const bool has_pairs = pair < a.pairs, is_spread = has_pairs && a.is_interleaved;
    const int64_t stride = is_spread ? 2 : 1, distance = is_spread ? 1 : a.pairs;
    const int64_t column = has_pairs ? pair * stride : 2 * a.pairs + (pair - a.pairs) / HG_CHUNK * HG_CHUNK;
    const int count = has_pairs ? hg_count_from(pair, a.pairs, HG_CHUNK) : hg_count_from(column, a.depth, HG_CHUNK);
    float x[HG_CHUNK], y[HG_CHUNK];
    hg_load_chunk(x, from, from_at + column, count, stride);
    if (has_pairs) hg_load_chunk(y, from, from_at + column + distance, count, stride);
    if (has_pairs && input != HG_SELF_V) {
        const float *turns = static_cast<const float *>(step.in[HG_SELF_TURNS].data) + 2 * row * a.pairs + pair;
        float cosines[HG_CHUNK], sines[HG_CHUNK];
        hg_load_typed(cosines, turns, count, 1);
        hg_load_typed(sines, turns + a.pairs, count, 1);
#pragma unroll
        for (int i = 0; i < HG_CHUNK; i++) {
            const float turned = x[i] * cosines[i] - y[i] * sines[i];
            y[i] = y[i] * cosines[i] + x[i] * sines[i];
            x[i] = turned;
        }
    }
    store_saturated(to, to_at + column, x, count, stride);
    if (has_pairs) store_saturated(to, to_at + column + distance, y, count, stride);
}

/* An item is a piece of a head of q, or of a k or v that is to be stored. The first block only lists tiles. */
struct items {
    int64_t count, heads, pieces;
};

__global__ void __launch_bounds__(THREADS)
    prepare_rows(items all, const __grid_constant__ hg_step step, const __grid_constant__ hg_sequence_job job) {
    if (blockIdx.x == 0) return job.tiles ? list_tiles(job) : void();
    const hg_self_attention_step &a = step.self;
    for (int64_t item = hg_first_item() - THREADS; item < all.count; item += hg_item_stride() - THREADS) {
        int64_t row = item, piece = hg_pop_digit(row, all.pieces), head = hg_pop_digit(row, all.heads);
        const hg_token_place place = hg_place_of(step, row);
        if (place.position < 0) {
            const int64_t first = row * step.out.strides[0] + head * step.out.strides[1];
            for (int64_t column = piece; head < a.heads && column < a.depth; column += all.pieces)
                hg_store_real(step.out.data, step.out.type, first + column, 0);
        } else if (step.in[HG_SELF_CACHE].data) {
            const int input = head < a.heads ? HG_SELF_Q : head < a.heads + a.key_heads ? HG_SELF_K : HG_SELF_V;
            if (input != HG_SELF_Q) head -= a.heads + (input == HG_SELF_V ? a.key_heads : 0);
            const int64_t at = input == HG_SELF_Q ? (row * a.heads + head) * a.depth
                                                  : hg_tokens_of(step, input, row, place, head, place.position)[0];
            move_piece(step, input, row, head, piece, job.step.in[input == HG_SELF_Q ? input : HG_SELF_CACHE], at);
        }
    }
}

/* An f16 cache goes to the tensor cores as it is, which is also more exact than bf16. */
hg_precision precision_of(const hg_step *step) {
    const hg_operand &cache = step->in[HG_SELF_CACHE];
    const bool is_f16 = step->precision == HG_PRECISION_BF16 && cache.data && cache.type == HG_F16;
    return is_f16 ? HG_PRECISION_F16 : step->precision;
}

/* Takes the job's memory from the step's scratch, which is absent while that is being sized. */
struct planner {
    hg_sequence_job job = {};
    size_t bytes = 0;
    bool is_tiled;

    template <typename T> T *take(const hg_step *step, int64_t count) {
        const size_t offset = bytes;
        bytes += hg_round_up(count * (int64_t)sizeof(T), SCRATCH_ALIGNMENT);
        return step->scratch ? reinterpret_cast<T *>(static_cast<char *>(step->scratch) + offset) : nullptr;
    }

    planner(const hg_cuda_card *card, const hg_step *step) {
        const hg_self_attention_step &a = step->self;
        job.step = *step;
        job.group = (int)(a.heads / a.key_heads);
        const hg_precision precision = job.step.precision = precision_of(step);
        is_tiled = job.group <= HG_TILE &&
                   (precision == HG_PRECISION_F32 ? hg_f32_attention_takes(card, a.depth)
                                                  : hg_tensor_attention_takes(card, precision, a.depth));
        if (step->in[HG_SELF_CACHE].data) {
            const hg_type type = precision == HG_PRECISION_F32   ? HG_F32
                                 : precision == HG_PRECISION_F16 ? HG_F16
                                                                 : HG_BF16;
            char *turned = take<char>(step, a.rows * a.heads * a.depth * (int64_t)hg_type_bytes(type));
            job.step.in[HG_SELF_Q] = {turned, type, {a.heads * a.depth, a.depth}};
        }
        if (!is_tiled) {
            job.step.scratch = take<char>(step, (int64_t)hg_query_attention_scratch_bytes(card, step));
            return;
        }
        job.most_splits = (int)hg_min(hg_divide_up(a.max_positions, 2 * HG_TILE), MOST_SPLITS);
        if (job.most_splits > 1)
            job.slots =
                (int)hg_min(card->multiprocessors * SLOTS_PER_MULTIPROCESSOR, a.rows * a.key_heads * job.most_splits);
        job.part_rows = (int)hg_min(a.rows * job.group, HG_TILE);
        job.part_pitch = (int)hg_round_up(a.depth, HG_CHUNK) + 4;
        job.tile_count = take<int>(step, 1);
        job.tiles = take<hg_row_span>(step, a.rows);
        job.arrivals = take<unsigned>(step, job.slots);
        job.parts = take<float>(step, (int64_t)job.slots * job.part_rows * job.part_pitch);
    }
};

} // namespace

size_t hg_self_attention_scratch_bytes(const hg_cuda_card *card, const hg_step *step) {
    hg_step unplaced = *step;
    unplaced.scratch = nullptr;
    return planner(card, &unplaced).bytes;
}

cudaError_t hg_launch_self_attention(const hg_cuda_target *target, const hg_step *step) {
    const hg_self_attention_step &a = step->self;
    const planner plan(target->card, step);
    items all = {0, a.heads + (hg_is_causal(*step) ? 2 * a.key_heads : 0), 1};
    if (step->in[HG_SELF_CACHE].data)
        all.pieces = hg_divide_up(a.pairs, HG_CHUNK) + hg_divide_up(a.depth - 2 * a.pairs, HG_CHUNK);
    all.count = a.rows * all.heads * all.pieces;
    const cudaError_t error = hg_launch(target, prepare_rows, 1 + hg_grid_for(target->card, all.count, THREADS),
                                        THREADS, 0, all, *step, plan.job);
    if (error != cudaSuccess) return error;
    if (!plan.is_tiled) return hg_launch_query_attention(target, &plan.job.step);
    if (plan.job.step.precision == HG_PRECISION_F32) return hg_launch_f32_attention(target, plan.job);
    return hg_launch_tensor_attention(target, plan.job);
}
