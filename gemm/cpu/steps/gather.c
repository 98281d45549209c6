#include <inttypes.h>
#include <string.h>

#include "gemm/cpu/gemm/layer.h"
#include "gemm/cpu/steps/split.h"

enum { ROW_COST = 32 };

static int64_t index_at(const hg_step *step, int64_t at) {
    const hg_operand *indices = &step->in[HG_GATHER_INDICES];
    return indices->type == HG_I32 ? ((const int32_t *)indices->data)[at] : ((const int64_t *)indices->data)[at];
}

static void copy_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const hg_step *step = context;
    const hg_gather_step g = step->gather;
    size_t bytes = g.lanes.inner * hg_type_bytes(step->out.type), slab_bytes = g.lanes.length * bytes;
    const char *slab = (const char *)step->in[HG_GATHER_TABLE].data + first / g.index_count * slab_bytes;
    for (int64_t row = first, at = first % g.index_count; row < end; row++, at++) {
        if (at == g.index_count) {
            at = 0;
            slab += slab_bytes;
        }
        int64_t index = index_at(step, at);
        memcpy((char *)step->out.data + row * bytes, slab + (index + (index < 0 ? g.lanes.length : 0)) * bytes, bytes);
    }
}

static void unpack_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const hg_step *step = context;
    const hg_gather_step *g = &step->gather;
    for (int64_t row = first; row < end; row++) {
        int64_t index = index_at(step, row);
        hg_layer_read_output(g->packed, index + (index < 0 ? g->lanes.length : 0),
                             (float *)step->out.data + row * g->lanes.inner);
    }
}

static hg_status run_gather(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)state;
    const hg_gather_step *g = &step->gather;
    int64_t least = -g->lanes.length, most = g->lanes.length - 1;
    for (int64_t at = 0; at < g->index_count; at++) {
        int64_t index = index_at(step, at);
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
