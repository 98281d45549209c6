/* TopK, as the indices and then the values that they name. */
#include "models/ops/compose.h"
#include "models/ops/op.h"
#include "models/ops/selection/ranking.h"

enum { SCAN_COST = 4, SORT_COST = 200, COPY_COST = 16 };

typedef struct {
    hg_lanes in, out;
    bool wants_largest;
} search;

static hg_status find_indices(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    search s;
    memcpy(&s, step->host.parameters, sizeof s);
    hg_ranked *best = range->scratch;
    for (int64_t lane = range->first; lane < range->end && hg_pulse_spend(range->pulse, 0); lane++) {
        const hg_contest contest = {
            &step->in[0], hg_lane_start(&s.in, lane), s.in.inner, s.in.length, s.wants_largest, UINT64_MAX,
            range->pulse};
        hg_rank_best(&contest, s.out.length, best);
        int64_t *indices = (int64_t *)step->out.data + hg_lane_start(&s.out, lane);
        for (int64_t i = 0; i < s.out.length; i++) indices[i * s.out.inner] = best[i].index;
    }
    return HG_OK;
}

static hg_status copy_values(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    search s;
    memcpy(&s, step->host.parameters, sizeof s);
    const int64_t *indices = step->in[1].data;
    const size_t bytes = hg_type_bytes(step->out.type);
    for (int64_t lane = range->first; lane < range->end; lane++) {
        const char *x = (const char *)step->in[0].data + hg_lane_start(&s.in, lane) * bytes;
        for (int64_t i = 0, at = hg_lane_start(&s.out, lane); i < s.out.length; i++, at += s.out.inner)
            memcpy((char *)step->out.data + at * bytes, x + indices[at] * s.in.inner * bytes, bytes);
    }
    return HG_OK;
}

static hg_status lower_top_k(hg_lowering *at) {
    hg_shape shape = at->in[0].shape;
    int axis;
    double k;
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", -1), shape.rank, &axis));
    HG_TRY(hg_read_number(at, 1, (double)hg_node_int(at->node, "k", -1), &k));
    if (!(k >= 0 && k <= (double)shape.dims[axis]))
        return hg_fail(at->err, HG_INVALID, "k is %g; expected 0 to %" PRId64, k, shape.dims[axis]);
    shape.dims[axis] = (int64_t)k;
    const search s = {hg_lanes_along(&at->in[0].shape, axis), hg_lanes_along(&shape, axis),
                      hg_node_int(at->node, "largest", 1)};
    hg_host_call call = {find_indices,
                         &s,
                         sizeof s,
                         s.in.outer * s.in.inner,
                         SCAN_COST * s.in.length + SORT_COST * s.out.length,
                         .thread_bytes = 2 * hg_min(2 * s.out.length, s.in.length) * sizeof(hg_ranked),
                         .takes_pulse = true};
    hg_view x, indices;
    HG_TRY(hg_emit_dense(at, &at->in[0], hg_order_row_major(), &x));
    call.in[0] = x;
    HG_TRY(hg_emit_host(at, &call, HG_I64, &shape, &indices));
    if (hg_node_has_output(at->node, 1)) at->out[1] = indices;
    at->kept_rows = axis != 0;
    call = (hg_host_call){copy_values, &s, sizeof s, call.units, COPY_COST * s.out.length, .in = {x, indices}};
    return hg_emit_host(at, &call, hg_view_type(&x), &shape, &at->out[0]);
}

static const hg_op ops[] = {
    {"TopK", {1, 2}, lower_top_k, "axis:i k:i largest:i sorted:i", .bind_inputs = 1 << 1},
};

const hg_op_family hg_top_k_ops = {ops, HG_COUNT(ops), "selection"};
