#include <inttypes.h>
#include <string.h>

#include "gemm/cpu/gemm/given/layer.h"
#include "gemm/cpu/gemm/layer.h"
#include "gemm/cpu/steps/split.h"

enum { ROW_COST = 32 };

static int64_t index_at(const hg_operand *indices, int64_t at) {
    return indices->type == HG_I32 ? ((const int32_t *)indices->data)[at] : ((const int64_t *)indices->data)[at];
}

static HG_INLINE void copy_sized_rows(const hg_step *step, int64_t first, int64_t end, const size_t bytes) {
    const hg_gather_step g = step->gather;
    const hg_operand indices = step->in[HG_GATHER_INDICES];
    const char *slab = (const char *)step->in[HG_GATHER_TABLE].data + first / g.index_count * g.lanes.length * bytes;
    char *out = (char *)step->out.data + first * bytes;
    for (int64_t left = end - first, at = first % g.index_count; left > 0; at = 0, slab += g.lanes.length * bytes) {
        const int64_t stop = hg_min(g.index_count, at + left);
        for (left -= stop - at; at < stop; at++, out += bytes) {
            const int64_t index = index_at(&indices, at);
            memcpy(out, slab + (index + (index < 0 ? g.lanes.length : 0)) * bytes, bytes);
        }
    }
}

/* A row of one element is worth no call. */
static void copy_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const hg_step *step = context;
    const size_t bytes = step->gather.lanes.inner * hg_type_bytes(step->out.type);
    if (bytes == sizeof(float))
        copy_sized_rows(step, first, end, sizeof(float));
    else if (bytes == sizeof(int64_t))
        copy_sized_rows(step, first, end, sizeof(int64_t));
    else
        copy_sized_rows(step, first, end, bytes);
}

static void unpack_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const hg_step *step = context;
    const hg_gather_step *g = &step->gather;
    for (int64_t row = first; row < end; row++) {
        int64_t index = index_at(&step->in[HG_GATHER_INDICES], row);
        (hg_packed_is_given_layer(g->packed) ? hg_given_read_output : hg_layer_read_output)(
            g->packed, index + (index < 0 ? g->lanes.length : 0), (float *)step->out.data + row * g->lanes.inner);
    }
}

static hg_status run_gather(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)state;
    const hg_gather_step *g = &step->gather;
    int64_t least = -g->lanes.length, most = g->lanes.length - 1;
    for (int64_t at = 0; at < g->index_count; at++) {
        int64_t index = index_at(&step->in[HG_GATHER_INDICES], at);
        if (index < least || index > most)
            return hg_fail(err, HG_INVALID, "%s: index %" PRId64 " is outside %" PRId64 " to %" PRId64, step->name,
                           index, least, most);
    }
    /* A table's rows are seldom in the cache. */
    hg_cpu_split(cpu, g->lanes.outer * g->index_count, ROW_COST + 3 * g->lanes.inner,
                 g->packed ? unpack_rows : copy_rows, step);
    return HG_OK;
}

const hg_cpu_executor hg_cpu_gather = {hg_cpu_supports_any, hg_cpu_no_scratch, hg_cpu_no_state, run_gather};
