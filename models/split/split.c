#include "models/split/split.h"

#include <math.h>

#include "base/together.h"
#include "gemm/slice.h"

_Static_assert((int)HG_MAX_DEVICES <= (int)HG_MOST_TOGETHER, "each part has a thread");

enum { CPU = 0 };

static bool cuts_lines(const hg_step *step) { return hg_slice_units(step) == 1; }

hg_step hg_part_of_step(const hg_step *step, const hg_split_part *part) {
    hg_step slice = (cuts_lines(step) ? hg_slice_of_lines : hg_slice_of_units)(step, part->first, part->count);
    slice.gemm.packed = part->packed;
    slice.precision = part->packed->precision;
    return slice;
}

/* Rounds the shares to whole units or bands. */
static void cut_parts(const hg_team *team, const hg_step *step, const double *shares, hg_division *out) {
    const int64_t whole = cuts_lines(step) ? hg_slice_lines(step) : hg_slice_units(step);
    const int64_t grain = cuts_lines(step) ? HG_BAND_LINES : 1, rows_in_each = step->gemm.m / whole;
    size_t last = HG_MAX_DEVICES - 1;
    while (shares[last] == 0) last--;
    double rows = 0;
    int64_t first = 0;
    *out = (hg_division){0};
    for (size_t device = 0; device <= last; device++) {
        rows += shares[device];
        const int64_t end =
            device == last ? whole : hg_min(llround(rows / (double)(rows_in_each * grain)) * grain, whole);
        if (end == first) continue;
        out->parts[out->count++] =
            (hg_split_part){device, team->packed[device], first, end - first, (end - first) * rows_in_each};
        first = end;
    }
}

bool hg_divide_step(const hg_team *team, const hg_device_list *devices, const hg_step *step, hg_division *out) {
    double shares[HG_MAX_DEVICES], rounded[HG_MAX_DEVICES] = {0};
    const double rows = (double)step->gemm.m;
    hg_share_rows(team->paces, rows, shares);
    cut_parts(team, step, shares, out);
    for (const hg_split_part *part = out->parts; part < out->parts + out->count; part++) {
        const hg_device *device = devices->devices[part->device];
        const hg_step slice = hg_part_of_step(step, part);
        if (!device->ops->supports(device, &slice)) return false;
        rounded[part->device] = (double)part->rows;
    }
    const double ns = hg_shares_time_ns(team->paces, rounded);
    out->predicted_ns = (uint64_t)ceil(ns);
    return rounded[CPU] < rows && ns < team->paces[CPU].start_ns + team->paces[CPU].row_ns * rows;
}

typedef struct {
    const hg_split *split;
    struct {
        hg_status status;
        hg_error error;
        uint64_t busy_ns;
    } results[HG_MAX_DEVICES];
} split_run;

static void run_part(void *context, size_t index) {
    split_run *run = context;
    run->results[index].busy_ns = 0;
    run->results[index].status =
        hg_hosted_run(&run->split->hosted[index], &run->results[index].busy_ns, &run->results[index].error);
}

hg_status hg_split_run(const hg_split *split, uint64_t busy_ns[HG_MAX_DEVICES], size_t *failed_device, hg_error *err) {
    split_run run;
    run.split = split;
    hg_run_together(split->division.count, run_part, &run);
    hg_status status = HG_OK;
    for (size_t i = 0; i < split->division.count; i++) {
        const size_t device = split->division.parts[i].device;
        hg_queue *queue = split->hosted[i].program->queue;
        busy_ns[device] += run.results[i].busy_ns;
        busy_ns[CPU] += queue->host_ns;
        queue->host_ns = 0;
        if (status != HG_OK || run.results[i].status == HG_OK) continue;
        status = run.results[i].status;
        *err = run.results[i].error;
        *failed_device = device;
    }
    return status;
}
