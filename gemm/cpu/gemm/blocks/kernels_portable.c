#include "gemm/cpu/vec/portable.h"

#include "gemm/cpu/gemm/blocks/format.h"
#include "gemm/cpu/gemm/words.h"

enum { SUMS_PAIRS = true, HAS_SIGNED_WEIGHTS = false, LOADED_WORDS = 1 };

typedef uint16_t vpairs __attribute__((vector_size(sizeof(vf))));
typedef int16_t vsigned_pairs __attribute__((vector_size(sizeof(vf))));

static HG_INLINE vf multiply_add(vf weights, vf activation, const int lane, vf sums) {
    (void)lane;
    const vpairs even = (vpairs)((vsigned_pairs)((vpairs)activation << 8) >> 8),
                 odd = (vpairs)((vsigned_pairs)activation >> 8);
    return (vf)((vpairs)sums + ((vpairs)weights & 0xff) * even + ((vpairs)weights >> 8) * odd);
}

static HG_INLINE vf look_up(sixteen_bytes table, vf nibbles) {
    uint8_t __attribute__((vector_size(sizeof(vf)))) bytes = (__typeof__(bytes))nibbles;
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = table[bytes[i]];
    return (vf)bytes;
}

static HG_INLINE vf load_scales(const char *from, const bool is_w4) {
    vsigned_pairs scales = {0};
    for (int i = 0; i < 2 * VF_LANES; i++) scales[i] = (int16_t)(is_w4 ? (int8_t)from[i] : (uint8_t)from[i / 2]);
    return (vf)scales;
}

static HG_INLINE vint low_halves(vf x) { return (vint)((vbits)x << 16) >> 16; }

static HG_INLINE vf scale_sums(vf sums, vf scales) {
    return vf_from_int(low_halves(sums) * low_halves(scales) + ((vint)sums >> 16) * ((vint)scales >> 16));
}

#include "gemm/cpu/gemm/blocks/kernels.h"

const hg_block_kernel hg_w8_blocks_portable = W8_KERNEL, hg_w4_blocks_portable = W4_KERNEL;
