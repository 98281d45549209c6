/* Runs a GEMM step as a series of the kernel's runs. While the card does one, the host fetches and finishes the one
 * before, and rounds and sends the one after. */
#pragma once

#include "fpga/host/rows.h"

/* It serves one step at a time. */
typedef struct {
    hg_card *card;
    hg_cpu cpu; /* with a pool of the calling thread alone */
    hg_card_buffer activations[2], results[2];
    hg_row_notes notes[2];
} hg_pipeline;

/* The caller has zeroed it. */
HG_MUST_CHECK hg_status hg_pipeline_init(hg_pipeline *pipeline, hg_card *card, hg_error *err);
void hg_pipeline_fini(hg_pipeline *pipeline);

size_t hg_pipeline_scratch_bytes(const hg_step *step);
/* Adds the card's time to `busy_ns`. `checks` may be NULL. */
HG_MUST_CHECK hg_status hg_pipeline_run(hg_pipeline *pipeline, const hg_step *step, hg_checks *checks,
                                        uint64_t *busy_ns, hg_error *err);
