/* How the CPU device reaches the code of each step kind. */
#pragma once

#include "base/arena.h"
#include "base/pool.h"
#include "gemm/cpu/memory.h"
#include "gemm/device.h"

enum {
    HG_CPU_AVX2 = 1 << 0,   /* with FMA and F16C */
    HG_CPU_AVX512 = 1 << 1, /* F, BW, DQ and VL */
    HG_CPU_AVX512_VNNI = 1 << 2,
    HG_CPU_AVX512_BF16 = 1 << 3,
    HG_CPU_AMX = 1 << 4, /* tiles, with int8 and bf16 */
    HG_CPU_AVX_VNNI = 1 << 5,
    HG_CPU_NEON = 1 << 6,
    HG_CPU_NEON_DOT = 1 << 7,
    /* Any of these adds four products of bytes to a lane at once. */
    HG_CPU_BYTE_DOT = HG_CPU_AVX512_VNNI | HG_CPU_AVX_VNNI | HG_CPU_NEON_DOT,
};

/* The machine as kernels may use it. */
typedef struct {
    unsigned features;
    size_t l2_bytes;
    hg_pool *pool;
    hg_cpu_shelf *shelf; /* for packed weights; may be NULL */
    bool keeps_int8;     /* even where w8 is faster */
    hg_checks *checks;   /* NULL unless GEMMs are checked */
} hg_cpu;

typedef struct {
    bool (*supports)(const hg_cpu *cpu, const hg_step *step);
    size_t (*scratch_bytes)(const hg_cpu *cpu, const hg_step *step);
    /* Works out once whatever `run` needs, in the program's arena. It may leave `*state` NULL. */
    hg_status (*prepare)(const hg_cpu *cpu, const hg_step *step, hg_arena *arena, void **state, hg_error *err);
    hg_status (*run)(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err);
} hg_cpu_executor;

extern const hg_cpu_executor hg_cpu_gemm, hg_cpu_depthwise, hg_cpu_attention, hg_cpu_packed_attention,
    hg_cpu_cached_attention, hg_cpu_norm, hg_cpu_softmax, hg_cpu_map, hg_cpu_reduce, hg_cpu_pool, hg_cpu_gather,
    hg_cpu_host, hg_cpu_recurrence, hg_cpu_experts;
