/* Weights that a file gives as integers, on their way to a device that keeps them so. Any other gets them as f32. */
#pragma once

#include "gemm/device.h"
#include "models/passes/statics.h"

/* The Scaled of a packed layer whose integers such a device can keep, or NULL. */
const hg_node *hg_given_layer_source(const hg_graph *graph, const hg_node *layer);
/* What to ask that device for, if a plan wants `planned`: f32 leaves the layer's inputs as they are. */
hg_precision hg_given_precision(const hg_graph *graph, const hg_node *layer, hg_precision planned);
/* About what it then holds. */
size_t hg_given_bytes(const hg_graph *graph, const hg_node *scaled);

/* The integers, with the axes of the Scaled's result. */
HG_MUST_CHECK hg_status hg_given_integers(hg_statics *statics, const hg_node *scaled, hg_view *out, hg_error *err);
/* Sets the `type` and all that is `given`. `layer` is NULL for a table. */
HG_MUST_CHECK hg_status hg_given_scales(hg_statics *statics, const hg_node *layer, const hg_node *scaled,
                                        hg_weights *out, hg_error *err);
/* As a layer whose outputs are the table's rows. */
HG_MUST_CHECK hg_status hg_given_pack_table(hg_device *device, hg_statics *statics, const hg_node *scaled,
                                            hg_packed **out, hg_error *err);
