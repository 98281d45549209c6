/* Runs the phases of a typical request for real, on made-up tokens, to time them. One thread at a time. */
#pragma once

#include "policy/cost/costs.h"

typedef struct hg_rehearsal hg_rehearsal;

/* A request's `inputs` need their data here. They and the engine outlive the result. Destroy it on failure too. */
HG_MUST_CHECK hg_status hg_rehearsal_create(hg_engine *engine, const hg_typical_request *request,
                                            hg_memory_budget *budget, hg_rehearsal **out, hg_error *err);
void hg_rehearsal_destroy(hg_rehearsal *rehearsal);

/* One run of a phase that the request's workload has. Before the first of decoding, it fills the streams' caches. */
HG_MUST_CHECK hg_status hg_rehearsal_run(hg_rehearsal *rehearsal, hg_phase phase, uint64_t *elapsed_ns, hg_error *err);
/* As hg_runner_profile, of the phase that ran last. */
HG_MUST_CHECK hg_status hg_rehearsal_profile(hg_rehearsal *rehearsal, int repeats, hg_arena *arena,
                                             hg_step_report **reports, size_t *count, hg_error *err);

/* Rehearses the request, and corrects the host's table by what its layers took. */
HG_MUST_CHECK hg_status hg_rehearse_to_correct(hg_cost_table *host, hg_engine *engine,
                                               const hg_typical_request *request, hg_memory_budget *budget,
                                               hg_error *err);
