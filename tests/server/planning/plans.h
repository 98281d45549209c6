/* Puts a book on the shelf without a search, so that a test knows which plans the service has. */
#pragma once

#include "tests/server/service/rig.h"

typedef struct {
    hg_placement placement; /* of every layer, but a language model decodes in f32 */
    double bound, joules;
} claimed_plan;

/* For the model at `path`, on the first `device_count` of the rig's devices. It stops the rig.
 * Layer N, from 1, takes N joules however it is placed. Only under the first plan is it bound by memory, and its error
 * measured. */
void shelve_plans(rig *self, const char *path, size_t device_count, const claimed_plan *plans, size_t count);

/* Has the rig's models default to that budget from its next start. */
void set_budget(rig *self, const char *budget);

/* Runs one request to its end, and gives the id of its plan. `budget` and `tenant` may be NULL. */
const char *plan_of(rig *self, const char *input, const char *budget, const char *tenant);
