/* Cuts lanes whose `inner` is above one into strips of columns, to share among threads. */
#pragma once

#include "gemm/cpu/steps/kernels.h"

enum { HG_STRIP_COLUMNS = 64 };

static inline int64_t hg_strip_count(const hg_lanes *lanes) {
    return lanes->outer * hg_divide_up(lanes->inner, HG_STRIP_COLUMNS);
}

static inline int64_t hg_strip_elements(const hg_lanes *lanes) {
    return lanes->length * hg_min(hg_round_up(lanes->inner, HG_WIDEST_VECTOR), HG_STRIP_COLUMNS);
}

/* The output has `out_length` rows to each of the input's slabs. */
static inline hg_strip hg_strip_at(const hg_step *step, const hg_lanes *lanes, int64_t out_length, int64_t index) {
    int64_t across = hg_divide_up(lanes->inner, HG_STRIP_COLUMNS);
    int64_t slab = index / across, column = index % across * HG_STRIP_COLUMNS;
    return (hg_strip){.x = (const float *)step->in[0].data + slab * lanes->length * lanes->inner + column,
                      .out = (float *)step->out.data + slab * out_length * lanes->inner + column,
                      .rows = lanes->length,
                      .columns = hg_min(HG_STRIP_COLUMNS, lanes->inner - column),
                      .stride = lanes->inner};
}
