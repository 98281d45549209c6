#include "models/ops/quantised/scaled.h"

#include <string.h>

#include "gemm/given.h"
#include "models/bind/host.h"
#include "models/ops/op.h"

const hg_node *hg_scaled_source(const hg_graph *graph, hg_value_id id) {
    const hg_value *value = &graph->values[id];
    if (!value->is_static || value->constant || value->producer < 0) return NULL;
    const hg_node *node = &graph->nodes[value->producer];
    return strcmp(node->op->name, HG_OP_SCALED) == 0 ? node : NULL;
}

static hg_type narrowest_type(const hg_node *scaled, hg_type type) {
    const int64_t bits = hg_node_int(scaled, "bits", 8);
    return type != HG_U8 || bits > 4 ? type : bits > 2 ? HG_U4 : HG_U2;
}

hg_type hg_scaled_type(const hg_graph *graph, const hg_node *scaled) {
    return narrowest_type(scaled, graph->values[scaled->inputs[HG_SCALED_INTEGERS]].type);
}

typedef struct {
    int64_t length, block_length, blocks; /* of an output's weights */
    hg_type type;
} scaled_rows;

static hg_status scale_rows(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    scaled_rows p;
    memcpy(&p, step->host.parameters, sizeof p);
    const float *scales = step->in[HG_SCALED_SCALES].data, *zeros = step->in[HG_SCALED_ZEROS].data;
    const uint8_t *integers = step->in[HG_SCALED_INTEGERS].data;
    const int middle = hg_integer_middle(p.type), flip = middle ? 0 : 0x80;
    for (int64_t block = range->first * p.blocks; block < range->end * p.blocks; block++) {
        const int64_t row_start = block / p.blocks * p.length, first = row_start + block % p.blocks * p.block_length;
        const float zero = zeros ? zeros[block] : (float)middle;
        for (int64_t i = first; i < hg_min(first + p.block_length, row_start + p.length); i++)
            ((float *)step->out.data)[i] = ((float)((integers[i] ^ flip) - flip) - zero) * scales[block];
    }
    return HG_OK;
}

static hg_status lower_scaled(hg_lowering *at) {
    const hg_shape *shape = &at->in[HG_SCALED_INTEGERS].shape;
    const int64_t taps = hg_shape_product(shape, 2, shape->rank);
    const scaled_rows rows = {shape->dims[1] * taps, hg_node_int(at->node, "block", 0) * taps,
                              at->in[HG_SCALED_SCALES].shape.dims[1],
                              narrowest_type(at->node, hg_view_type(&at->in[HG_SCALED_INTEGERS]))};
    hg_host_call call = {scale_rows, &rows, sizeof rows, .units = shape->dims[0], .unit_cost = 2 * rows.length};
    memcpy(call.in, at->in, HG_SCALED_INPUTS * sizeof *at->in);
    HG_TRY(hg_emit_host(at, &call, HG_F32, shape, &at->out[0]));
    if (hg_node_int(at->node, "is_transposed", 0)) at->out[0] = hg_view_swap_last(&at->out[0]);
    return HG_OK;
}

static const hg_op ops[] = {{HG_OP_SCALED, {2, 3}, lower_scaled, .flags = HG_OP_INTERNAL | HG_OP_SMALL_TYPES}};

const hg_op_family hg_scaled_ops = {ops, HG_COUNT(ops), "types and quantisation"};
