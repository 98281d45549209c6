/* The rules that spell ONNX Runtime's fused operators out, and what its three attentions share. */
#pragma once

#include "models/passes/spell.h"

hg_rule hg_expand_projected_attention, hg_expand_multi_head_attention, hg_expand_grouped_attention;
hg_rule hg_expand_skip_norm, hg_expand_rms_norm, hg_expand_embedding_norm, hg_expand_group_norm;

enum { HG_QUERIES, HG_KEYS, HG_VALUES, HG_OPERANDS };

typedef struct {
    hg_value_id operands[HG_OPERANDS]; /* [B, heads, tokens, depth] */
    int64_t heads, key_heads;
    hg_value_id mask; /* f32, or HG_NO_VALUE */

    /* Any of the rest makes it store its scores. */
    float softcap;
    hg_value_id sink; /* one more score for each head, whose weight is thrown away; or HG_NO_VALUE */
    enum { HG_SHOWS_NOTHING, HG_SHOWS_SCORES, HG_SHOWS_WEIGHTS } shows; /* as the node's fourth output */
} hg_heads;

/* Checks the node's counts of heads. */
hg_heads hg_heads_start(hg_editor *editor, const hg_node *node, const char *key_heads_attribute);
/* Between [B, tokens, heads, depth] and [B, heads, tokens, depth]. */
hg_value_id hg_heads_swap(hg_editor *editor, hg_value_id x);
/* Puts the two pasts, if they are given, before the keys and the values. */
void hg_heads_join(hg_editor *editor, const hg_node *node, const hg_value_id pasts[2], hg_heads *heads);
/* `bias` may be HG_NO_VALUE. */
void hg_heads_add_bias(hg_editor *editor, hg_value_id bias, hg_heads *heads);
/* Makes the node give the result, as [B, tokens, channels]. */
void hg_heads_attend(hg_editor *editor, hg_node *node, const hg_heads *heads);
