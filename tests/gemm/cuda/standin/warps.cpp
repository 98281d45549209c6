/* Shuffles, asynchronous copies, ldmatrix and mma, with the fragment layouts of the PTX manual. */
#include "base/half.h"
#include "tests/gemm/cuda/standin/blocks.h"
#include "tests/gemm/cuda/standin/primitives.h"
#include "tests/gemm/cuda/standin/state.h"

using namespace standin;

namespace {

enum { ROW_BYTES = 16 };

struct exchange_operands {
    uint64_t given, taken;
    int source;
};

struct load_operands {
    uint16_t row[8];
    uint32_t out[4];
};

struct mma_operands {
    union {
        float reals[4];
        uint32_t integers[4];
    };
    uint32_t a[4], b[2];
};

const std::vector<float> f16_values = [] {
    std::vector<float> values(1 << 16);
    for (int bits = 0; bits < 1 << 16; bits++) values[bits] = hg_f16_widen(bits);
    return values;
}();

void check_aligned(const void *address) {
    if (reinterpret_cast<uintptr_t>(address) % ROW_BYTES) kernel_fault("gave a 16-byte operation a misaligned address");
}

template <typename T> T &of_lane(void *const operands[LANES], int lane) {
    if (!operands[lane]) kernel_fault("is in a matrix operation without its whole warp");
    return *static_cast<T *>(operands[lane]);
}

void combine_exchange(void *const operands[LANES]) {
    for (int lane = 0; lane < LANES; lane++) {
        auto *taker = static_cast<exchange_operands *>(operands[lane]);
        if (!taker) continue;
        const auto *giver = static_cast<exchange_operands *>(operands[taker->source]);
        taker->taken = giver ? giver->given : UINT64_MAX;
    }
}

template <bool is_transposed> void combine_load(void *const operands[LANES]) {
    uint16_t matrices[4][8][8];
    for (int lane = 0; lane < LANES; lane++)
        __builtin_memcpy(matrices[lane / 8][lane % 8], of_lane<load_operands>(operands, lane).row, ROW_BYTES);
    for (int lane = 0; lane < LANES; lane++) {
        const int g = lane / 4, t = lane % 4;
        for (int i = 0; i < 4; i++) {
            uint32_t low = is_transposed ? matrices[i][2 * t][g] : matrices[i][g][2 * t];
            uint32_t high = is_transposed ? matrices[i][2 * t + 1][g] : matrices[i][g][2 * t + 1];
            static_cast<load_operands *>(operands[lane])->out[i] = low | high << 16;
        }
    }
}

/* Element `i` of a register. A product of 32 bytes is below 2^24, so floats hold it exactly. */
template <mma_format format> HG_INLINE float element(uint32_t bits, int i) {
    if (format == INT8) return static_cast<int8_t>(bits >> 8 * i);
    const uint32_t half = bits >> 16 * i & 0xffff;
    if (format == F16) return f16_values[half];
    return __builtin_bit_cast(float, format == BF16 ? half << 16 : bits & ~0x1fffu);
}

template <mma_format format> void combine_mma(void *const operands[LANES]) {
    constexpr int packed = format == TF32 ? 1 : format == INT8 ? 4 : 2, depth = 8 * packed;
    float a[16][depth], b[depth][8], products[16][8] = {};
    for (int lane = 0; lane < LANES; lane++) {
        const mma_operands &in = of_lane<mma_operands>(operands, lane);
        const int g = lane / 4, t = lane % 4;
        for (int i = 0; i < 2 * packed; i++) {
            const int side = i / packed, k = (4 * side + t) * packed + i % packed;
            a[g][k] = element<format>(in.a[2 * side], i % packed);
            a[g + 8][k] = element<format>(in.a[2 * side + 1], i % packed);
            b[k][g] = element<format>(in.b[side], i % packed);
        }
    }
    for (int k = 0; k < depth; k++)
        for (int row = 0; row < 16; row++)
            for (int column = 0; column < 8; column++) products[row][column] += a[row][k] * b[k][column];
    for (int lane = 0; lane < LANES; lane++) {
        auto *out = static_cast<mma_operands *>(operands[lane]);
        for (int i = 0; i < 4; i++) {
            const float product = products[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
            if (format == INT8)
                out->integers[i] += static_cast<int32_t>(product);
            else
                out->reals[i] += product;
        }
    }
}

} // namespace

namespace standin {

uint64_t exchange(unsigned mask, uint64_t value, int source) {
    exchange_operands operands = {value, 0, source % LANES};
    meet_warp(mask, combine_exchange, &operands);
    return operands.taken;
}

void copy_async(void *shared, const void *global, int bytes) {
    check_aligned(shared);
    if (bytes < 0 || bytes > ROW_BYTES) kernel_fault("asked an asynchronous copy for more than 16 bytes");
    if (bytes) check_aligned(global);
    memset(shared, 0xff, ROW_BYTES);
    copies_of_thread().push_back({shared, global, bytes});
}

void copy_commit() { copies_of_thread().push_back({}); }

void copy_wait(int pending) {
    std::vector<async_copy> &copies = copies_of_thread();
    size_t due = copies.size();
    while (due > 0 && (copies[due - 1].to || pending-- > 0)) due--;
    for (size_t i = 0; i < due; i++) {
        if (copies[i].to) memset(copies[i].to, 0, ROW_BYTES);
        if (copies[i].bytes) memcpy(copies[i].to, copies[i].from, copies[i].bytes);
    }
    copies.erase(copies.begin(), copies.begin() + due);
}

void load_matrices(uint32_t *out, const void *shared_row, bool is_transposed) {
    check_aligned(shared_row);
    load_operands operands;
    memcpy(operands.row, shared_row, ROW_BYTES);
    meet_warp(~0u, is_transposed ? combine_load<true> : combine_load<false>, &operands);
    __builtin_memcpy(out, operands.out, sizeof operands.out);
}

bool has_warpgroups() { return driver().capability == 90; }

void mma(mma_format format, void *sums, const uint32_t *a, uint32_t b0, uint32_t b1) {
    static constexpr warp_operation operations[] = {combine_mma<F16>, combine_mma<BF16>, combine_mma<TF32>,
                                                    combine_mma<INT8>};
    if ((format == BF16 || format == TF32) && driver().capability < 80)
        kernel_fault("used a format that the card lacks");
    mma_operands operands = {{}, {a[0], a[1], a[2], a[3]}, {b0, b1}};
    __builtin_memcpy(operands.reals, sums, sizeof operands.reals);
    meet_warp(~0u, operations[format], &operands);
    __builtin_memcpy(sums, operands.reals, sizeof operands.reals);
}

} // namespace standin
