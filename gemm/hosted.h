/* A GEMM with packed weights whose f32 operands lie in host memory, on any device. A card is sent its inputs, and its
 * output is fetched. It belongs to whichever thread has its queue. */
#pragma once

#include "gemm/device.h"

typedef struct {
    hg_step on_host, on_device;
    hg_program *program;
} hg_hosted_gemm;

/* The device memory that it needs; above zero. The step need not have addresses. */
size_t hg_hosted_bytes(const hg_device *device, const hg_step *step);

/* `memory` has that many bytes, which are its own only while it runs. It may not move afterwards. */
HG_MUST_CHECK hg_status hg_hosted_init(hg_hosted_gemm *hosted, hg_queue *queue, const hg_step *step, void *memory,
                                       hg_error *err);
/* Accepts a zeroed one. */
void hg_hosted_fini(hg_hosted_gemm *hosted);

/* Returns when the output is in place, and adds to `busy_ns` as a `wait` does. */
HG_MUST_CHECK hg_status hg_hosted_run(const hg_hosted_gemm *hosted, uint64_t *busy_ns, hg_error *err);

/* All of the above, with memory of its own. It runs `repeats` times, and unless `best_ns` is NULL, gives the
 * least elapsed time. */
HG_MUST_CHECK hg_status hg_hosted_run_alone(hg_queue *queue, const hg_step *step, int repeats, uint64_t *best_ns,
                                            uint64_t *busy_ns, hg_error *err);
