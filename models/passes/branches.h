/* What a sweep settles about bodies: a constant condition leaves one branch, and a static value needs no Capture. */
#pragma once

#include "models/passes/editor.h"

typedef struct {
    size_t count;
    hg_value_id *stand_ins; /* for each value that the sweep began with: the one to read instead */
} hg_branch_sweep;

void hg_branch_sweep_begin(hg_branch_sweep *sweep, hg_editor *editor);
/* Redirects the inputs of the node in hand. If true the node is dealt with, and perhaps some that follow it. */
bool hg_branch_sweep_takes(hg_branch_sweep *sweep, hg_editor *editor, hg_node *node);
