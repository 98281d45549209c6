/* A packed layer's checksums, and the sheet on which a step's rows are compared with them. */
#pragma once

#include "gemm/check/parity.h"
#include "gemm/cpu/gemm/check/rows.h"
#include "gemm/cpu/gemm/layer.h"

/* What a layer needs after its `used_bytes`, which run from its panels to the end of its parameters. */
int64_t hg_checksums_bytes(const hg_packed_layer *layer, int64_t used_bytes);
/* Fills that room from the packed weights, using the pool. */
void hg_checksums_write(hg_packed_layer *layer, int64_t used_bytes, hg_pool *pool);
/* Mends all that the layer holds, if it can. No step may be reading it. */
hg_damage hg_checksums_mend(const hg_packed_layer *layer);

/* Starts to fetch a group's planes, since the kernels' own fetching passes them by. */
void hg_checksums_fetch(const hg_packed_layer *layer, int64_t group);

/* The rows' sums in w8 and w4 are floats, which lose a small change to a weight. So the words of their panels are added
 * up too, best while they are in the cache. `column` is group * padded_outputs + output, and the `count` from it fill
 * whole panels. It gives 0 for any other layer, and for one without checksums. */
uint32_t hg_checksums_add_panels(const hg_packed_layer *layer, int64_t column, int64_t count);

/* A step's sheet follows the rest of its scratch. Without checksums it has no parts and takes no room. */
typedef struct {
    int64_t rows, parts, offset, end_offset;
} hg_sheet_place;

hg_sheet_place hg_sheet_after(int64_t used_bytes, const hg_packed_layer *layer, int64_t rows, int64_t parts);

static inline float *hg_sheet_at(const hg_sheet_place *place, void *scratch, int64_t line, int64_t row) {
    return (float *)((char *)scratch + place->offset) + line * hg_round_up(place->rows, HG_MOST_LANES) + row;
}

/* Completes `check` to fill in one part for its rows, which start at `row`. Only the first takes away x.s. */
static inline void hg_sheet_aim(const hg_sheet_place *place, void *scratch, const hg_packed_layer *layer, int64_t group,
                                int64_t part, int64_t row, hg_row_check *check) {
    const hg_checksums *sums = &layer->checksums;
    check->has_whole_rows = place->parts == 1, check->doubtful = (float)sums->threshold.doubtful;
    check->planes = part == 0 ? sums->planes + group * sums->group_bytes : NULL;
    check->plane_bytes = sums->plane_bytes, check->whole_planes = sums->whole_planes;
    check->differences = hg_sheet_at(place, scratch, HG_SHEET_PARTS + part, row);
    check->sizes = hg_sheet_at(place, scratch, HG_SHEET_SIZES, row);
}

static inline void hg_check_rows(const hg_packed_layer *layer, const hg_row_check *check) {
    if (check->planes)
        layer->kernel->expect(check);
    else
        layer->kernel->routines->fold(check->row_lanes, check->rows, layer->base.precision == HG_PRECISION_INT8,
                                      check->differences);
}

/* A step clears its tally, and then any thread adds to it, until it has hg_checksums_add_panels of each panel once. */
void hg_sheet_clear_tally(const hg_sheet_place *place, void *scratch);
void hg_sheet_tally(const hg_sheet_place *place, void *scratch, uint32_t sum);

/* Of a sheet that the step has filled, and of the layer's bias and scales. */
hg_row_verdict hg_sheet_judge(const hg_sheet_place *place, void *scratch, const hg_packed_layer *layer);
