#include "models/run/given.h"

#include "models/graph/node.h"
#include "models/ops/quantised/grid.h"
#include "models/ops/quantised/scaled.h"

static bool takes_grids(const hg_node *layer) { return layer && hg_grid_rounds(hg_node_grid(layer)); }

const hg_node *hg_given_layer_source(const hg_graph *graph, const hg_node *layer) {
    const hg_node *scaled = hg_scaled_source(graph, layer->inputs[1]);
    const bool is_plain = scaled && hg_node_int(scaled, "is_transposed", 0);
    return is_plain || takes_grids(layer) ? scaled : NULL;
}

hg_precision hg_given_precision(const hg_graph *graph, const hg_node *layer, hg_precision planned) {
    const hg_node *scaled = hg_given_layer_source(graph, layer);
    if (takes_grids(layer)) return HG_PRECISION_INT8;
    if (planned < HG_PRECISION_INT8 && !hg_node_int(scaled, "is_coarse", 0)) return HG_PRECISION_F32;
    return hg_type_bits(hg_scaled_type(graph, scaled)) <= 4 ? HG_PRECISION_W4 : HG_PRECISION_W8;
}

size_t hg_given_bytes(const hg_graph *graph, const hg_node *scaled) {
    const int64_t integers = hg_shape_elements(&graph->values[scaled->inputs[HG_SCALED_INTEGERS]].shape);
    const int64_t blocks = hg_shape_elements(&graph->values[scaled->inputs[HG_SCALED_SCALES]].shape);
    const int words = 1 + (scaled->inputs[HG_SCALED_ZEROS] != HG_NO_VALUE);
    return (hg_type_bits(hg_scaled_type(graph, scaled)) <= 4 ? integers / 2 : integers) +
           blocks * words * sizeof(float);
}

hg_status hg_given_integers(hg_statics *statics, const hg_node *scaled, hg_view *out, hg_error *err) {
    HG_TRY(hg_statics_view(statics, scaled->inputs[HG_SCALED_INTEGERS], out, err));
    if (hg_node_int(scaled, "is_transposed", 0)) *out = hg_view_swap_last(out);
    return HG_OK;
}

hg_status hg_given_scales(hg_statics *statics, const hg_node *layer, const hg_node *scaled, hg_weights *out,
                          hg_error *err) {
    hg_tensor scales, zeros = {0};
    HG_TRY(hg_statics_tensor(statics, scaled->inputs[HG_SCALED_SCALES], HG_F32, &scales, err));
    if (scaled->inputs[HG_SCALED_ZEROS] != HG_NO_VALUE)
        HG_TRY(hg_statics_tensor(statics, scaled->inputs[HG_SCALED_ZEROS], HG_F32, &zeros, err));
    out->type = hg_scaled_type(statics->trace.graph, scaled);
    out->given = (hg_weight_scales){scales.data, zeros.data, hg_node_int(scaled, "block", 0), takes_grids(layer)};
    return HG_OK;
}

hg_status hg_given_pack_table(hg_device *device, hg_statics *statics, const hg_node *scaled, hg_packed **out,
                              hg_error *err) {
    hg_view rows;
    HG_TRY(hg_given_integers(statics, scaled, &rows, err));
    hg_weights weights = {.data = hg_view_address(&rows, 0),
                          .groups = 1,
                          .outputs = rows.shape.dims[0],
                          .channels = rows.shape.dims[1],
                          .output_stride = rows.strides[0],
                          .channel_stride = rows.strides[1]};
    HG_TRY(hg_given_scales(statics, NULL, scaled, &weights, err));
    return device->ops->pack(device, &weights, HG_PRECISION_F32, out, err);
}
