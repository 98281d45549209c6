/* Makes a plan's engine, giving way where a card cannot hold its part. */
#pragma once

#include "models/engine.h"
#include "policy/planner.h"

/* What weights may take of a device's free memory, and still leave room to run. */
size_t hg_fit_weight_room(const hg_machine *machine, size_t device);

/* Why a plan was changed; `moved_layers` is 0 and the text empty if it was not. */
typedef struct {
    size_t moved_layers;
    hg_error cause;
} hg_fit_report;

/* While the cards are out of memory, moves layers of `draft` to the CPU and tries again. If a card faults, all of them
 * move. Adds the engine's memory to the machine's `taken_bytes`. If the host cannot hold it, the error
 * names a precision that would fit. */
HG_MUST_CHECK hg_status hg_fit_engine(const hg_model *model, hg_draft *draft, hg_machine *machine, hg_engine **out,
                                      hg_fit_report *report, hg_error *err);

/* One try, with the plan as it is. It too fails if the weights would leave a card no room for activations. */
HG_MUST_CHECK hg_status hg_fit_engine_whole(const hg_model *model, const hg_draft *draft, hg_engine **out,
                                            hg_error *err);
