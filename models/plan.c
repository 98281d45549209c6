#include "models/plan.h"

#include <string.h>

static hg_placement *copy_placements(const hg_placement *from, size_t count, hg_arena *arena, hg_error *err) {
    hg_placement *to = hg_arena_array(arena, count, sizeof *to, err);
    for (size_t i = 0; to && i < count; i++) to[i] = from[i];
    return to;
}

hg_status hg_plan_copy(const hg_plan *plan, size_t layer_count, hg_arena *arena, hg_plan *out, hg_error *err) {
    hg_plan copy = *plan;
    copy.layers = copy_placements(plan->layers, layer_count, arena, err);
    if (plan->decode_layers) copy.decode_layers = copy_placements(plan->decode_layers, layer_count, arena, err);
    if (!copy.layers || (plan->decode_layers && !copy.decode_layers)) return HG_NO_MEMORY;
    if (plan->helpers) {
        copy.helpers = hg_arena_array(arena, layer_count, sizeof *copy.helpers, err);
        if (!copy.helpers) return HG_NO_MEMORY;
        memcpy(copy.helpers, plan->helpers, layer_count * sizeof *copy.helpers);
    }
    *out = copy;
    return HG_OK;
}
