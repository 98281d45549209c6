#include "server/gemm/probe.h"

#include <math.h>

#include "base/mix.h"
#include "base/random.h"

static void draw_signs(hg_matrix_view x, uint64_t seed) {
    uint64_t bits = 0;
    for (int64_t i = 0; i < x.rows * x.columns; i++, bits >>= 1) {
        if (i % 64 == 0) bits = hg_mix_bits(seed += HG_MIX_STEP);
        const int sign = (int)(bits & 1) * 2 - 1;
        if (x.type == HG_F64)
            ((double *)x.data)[i] = sign;
        else
            ((float *)x.data)[i] = (float)sign;
    }
}

static hg_matrix_view new_columns(hg_gemm_probe *probe, hg_type type, int64_t rows, hg_error *err) {
    hg_matrix_view columns = hg_view_dense(NULL, type, rows, HG_PROBE_COLUMNS);
    columns.data = hg_arena_bytes(&probe->arena, hg_view_bytes(columns), err);
    return columns;
}

static void add_part(hg_gemm_probe *probe, hg_product part) {
    part.way = (hg_gemm_way){0, part.out.type, HG_PRECISION_F32};
    probe->parts[probe->part_count++] = part;
}

hg_status hg_gemm_probe_init(hg_gemm_probe *probe, const hg_product *p, hg_memory_budget *budget, hg_error *err) {
    *probe = (hg_gemm_probe){.arena.budget = budget};
    uint64_t seed;
    HG_TRY(hg_random_bytes(&seed, sizeof seed, err));
    const hg_type type = p->out.type;
    const hg_matrix_view x = new_columns(probe, type, p->b.columns, err), bx = new_columns(probe, type, p->b.rows, err),
                         cx = new_columns(probe, type, p->out.rows, err);
    probe->wanted = new_columns(probe, type, p->out.rows, err);
    probe->got = new_columns(probe, type, p->out.rows, err);
    if (!x.data || !bx.data || !cx.data || !probe->wanted.data || !probe->got.data) return HG_NO_MEMORY;
    draw_signs(x, seed);
    if (p->beta != 0) add_part(probe, (hg_product){.a = p->c, .b = x, .out = cx, .alpha = 1});
    add_part(probe, (hg_product){.a = p->out, .b = x, .c = cx, .out = probe->got, .alpha = 1, .beta = -p->beta});
    add_part(probe, (hg_product){.a = p->b, .b = x, .out = bx, .alpha = 1});
    add_part(probe, (hg_product){.a = p->a, .b = bx, .out = probe->wanted, .alpha = p->alpha});
    return HG_OK;
}

void hg_gemm_probe_fini(hg_gemm_probe *probe) {
    for (size_t i = 0; i < probe->part_count; i++) hg_product_fini(&probe->parts[i]);
    hg_arena_fini(&probe->arena);
    probe->part_count = probe->done_count = 0;
}

hg_status hg_gemm_probe_advance(hg_gemm_probe *probe, hg_workbench *bench, hg_error *err) {
    hg_product *part = &probe->parts[probe->done_count];
    HG_TRY(hg_product_advance(part, bench, err));
    probe->done_count += part->is_done;
    return HG_OK;
}

static long double element(hg_matrix_view x, int64_t at) {
    return x.type == HG_F64 ? ((const double *)x.data)[at] : ((const float *)x.data)[at];
}

/* In long double no square of a double overflows, or vanishes. */
double hg_gemm_probe_error(const hg_gemm_probe *probe) {
    long double misses = 0, sizes = 0;
    for (int64_t i = 0; i < probe->got.rows * probe->got.columns; i++) {
        const long double wanted = element(probe->wanted, i), miss = element(probe->got, i) - wanted;
        misses += miss * miss, sizes += wanted * wanted;
    }
    return misses == 0 ? 0 : (double)sqrtl(misses / sizes);
}
