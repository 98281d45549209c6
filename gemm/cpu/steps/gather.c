#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "gemm/cpu/gemm/given/layer.h"
#include "gemm/cpu/gemm/layer.h"
#include "gemm/cpu/steps/split.h"

enum { ROW_COST = 32 };

static int64_t index_at(const hg_operand *indices, int64_t at) {
    return indices->type == HG_I32 ? ((const int32_t *)indices->data)[at] : ((const int64_t *)indices->data)[at];
}

/* Each range checks its own indices, and stops at a bad one. */
typedef struct {
    const hg_step *step;
    atomic_bool *has_failed;
} gather_job;

/* False if the index is outside the table. */
static HG_INLINE bool find_row(const hg_operand *indices, int64_t at, int64_t length, int64_t *row) {
    const int64_t index = index_at(indices, at);
    *row = index + (index < 0 ? length : 0);
    return (uint64_t)*row < (uint64_t)length;
}

static HG_INLINE bool copy_sized_rows(const hg_step *step, int64_t first, int64_t end, const size_t bytes) {
    const hg_gather_step g = step->gather;
    const hg_operand indices = step->in[HG_GATHER_INDICES];
    const char *slab = (const char *)step->in[HG_GATHER_TABLE].data + first / g.index_count * g.lanes.length * bytes;
    char *out = (char *)step->out.data + first * bytes;
    for (int64_t left = end - first, at = first % g.index_count; left > 0; at = 0, slab += g.lanes.length * bytes) {
        const int64_t stop = hg_min(g.index_count, at + left);
        for (left -= stop - at; at < stop; at++, out += bytes) {
            int64_t row;
            if (!find_row(&indices, at, g.lanes.length, &row)) return false;
            memcpy(out, slab + row * bytes, bytes);
        }
    }
    return true;
}

static bool unpack_rows(const hg_step *step, int64_t first, int64_t end) {
    const hg_gather_step *g = &step->gather;
    for (int64_t at = first, row; at < end; at++) {
        if (!find_row(&step->in[HG_GATHER_INDICES], at, g->lanes.length, &row)) return false;
        (hg_packed_is_given_layer(g->packed) ? hg_given_read_output : hg_layer_read_output)(
            g->packed, row, (float *)step->out.data + at * g->lanes.inner);
    }
    return true;
}

/* A row of one element is worth no call. */
static void gather_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const gather_job *job = context;
    const hg_step *step = job->step;
    const size_t bytes = step->gather.lanes.inner * hg_type_bytes(step->out.type);
    const bool is_done = step->gather.packed        ? unpack_rows(step, first, end)
                         : bytes == sizeof(float)   ? copy_sized_rows(step, first, end, sizeof(float))
                         : bytes == sizeof(int64_t) ? copy_sized_rows(step, first, end, sizeof(int64_t))
                                                    : copy_sized_rows(step, first, end, bytes);
    if (!is_done) *job->has_failed = true;
}

static hg_status run_gather(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)state;
    const hg_gather_step *g = &step->gather;
    const hg_operand *indices = &step->in[HG_GATHER_INDICES];
    atomic_bool has_failed = false;
    /* A table's rows are seldom in the cache. */
    hg_cpu_split(cpu, g->lanes.outer * g->index_count, ROW_COST + 3 * g->lanes.inner, gather_rows,
                 &(gather_job){step, &has_failed});
    for (int64_t at = 0, row; has_failed && at < g->index_count; at++)
        if (!find_row(indices, at, g->lanes.length, &row))
            return hg_fail(err, HG_INVALID, "%s: index %" PRId64 " is outside %" PRId64 " to %" PRId64, step->name,
                           index_at(indices, at), -g->lanes.length, g->lanes.length - 1);
    return HG_OK;
}

const hg_cpu_executor hg_cpu_gather = {hg_cpu_supports_any, hg_cpu_no_scratch, hg_cpu_no_state, run_gather};
