/* The fusions. Each looks back from a pattern's last node and turns that node into the whole; the nodes that it stood
 * on are dropped once nothing else needs them. */
#pragma once

#include "models/passes/editor.h"

typedef struct {
    size_t count;
    const int64_t *items;
} hg_axis_list;

/* The input of the reduction `op` that gives the value, if its axes are fixed and it keeps them. */
hg_value_id hg_find_reduced(const hg_editor *editor, hg_value_id id, const char *op, hg_axis_list *axes);

/* Spells out an operator that has no `lower`. */
hg_rule hg_expand_runtime_op;
/* Spells out one that has a GEMM inside, so that each GEMM is a layer. */
hg_rule hg_expand_layer;

/* Says in later opsets' terms what a node from before opset 7 means. */
hg_rule hg_upgrade_old_opset;
/* Reads a tensor itself where a sequence only passes it on. */
hg_rule hg_bypass_sequence;

/* Drops identities, and casts that change nothing. */
hg_rule hg_simplify;

/* GELU, SiLU and hard swish, however their arithmetic is spelt. */
hg_rule hg_fuse_activation;
/* Layer and RMS normalisation, with their scale and shift. */
hg_rule hg_fuse_norm;
hg_rule hg_fuse_softmax;
hg_rule hg_fuse_attention;
/* Makes a Pad with zeros the padding of the Conv after it. */
hg_rule hg_pad_in_conv;
/* Moves a bias back to the product that was reshaped before it. */
hg_rule hg_bias_before_reshape;

/* Makes a Linear of a product with static weights. */
hg_rule hg_find_linear;
/* Makes one layer of a shallow 1-D convolution and the norm of each of its channels. */
hg_rule hg_fuse_normalised_conv;
/* Moves a static bias, scale or batch norm into the weights of the Linear or Conv before it. */
hg_rule hg_fold_into_layer;

/* Makes one wider GEMM of the Linears that read one value: Q, K and V, or gate and up. */
hg_rule hg_merge_siblings;
/* Makes the weights of the last Linear a transpose of a table of embeddings, if that is what they are. */
hg_rule hg_tie_embeddings;
/* Lays a depthwise convolution's weights out once, instead of for each request. */
hg_rule hg_arrange_depthwise;
