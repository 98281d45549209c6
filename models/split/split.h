/* One GEMM on several devices at once. Each has all the weights and does some of the rows, on a thread of its own; the
 * operands stay in host memory. */
#pragma once

#include "gemm/hosted.h"
#include "models/plan.h"
#include "models/split/shares.h"

/* The devices that can do one layer. Both arrays go by the device list. */
typedef struct {
    const hg_packed *packed[HG_MAX_DEVICES];
    hg_pace paces[HG_MAX_DEVICES];
} hg_team;

typedef struct {
    size_t device;
    const hg_packed *packed;
    int64_t first, count; /* of the step's units, or of its lines if it has one unit */
    int64_t rows;
} hg_split_part;

typedef struct {
    size_t count; /* the CPU's part is the first, if it has one */
    hg_split_part parts[HG_MAX_DEVICES];
    uint64_t predicted_ns;
} hg_division;

/* False if the CPU had best do it all. The step need not have addresses. */
bool hg_divide_step(const hg_team *team, const hg_device_list *devices, const hg_step *step, hg_division *out);
/* The step's rows that the part has. */
hg_step hg_part_of_step(const hg_step *step, const hg_split_part *part);

/* Ready to run, once each part's `hosted` has been initialised. */
typedef struct {
    hg_division division;
    hg_hosted_gemm *hosted;
} hg_split;

/* Adds to each device's `busy_ns`. All parts have ended when it returns, and on failure `failed_device` is set. */
HG_MUST_CHECK hg_status hg_split_run(const hg_split *split, uint64_t busy_ns[HG_MAX_DEVICES], size_t *failed_device,
                                     hg_error *err);
