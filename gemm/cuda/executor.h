/* How the CUDA device, which is C, reaches the kernels of each step kind, which are C++. */
#pragma once

#include <cuda_runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "gemm/step.h"

/* What kernels are chosen by. */
typedef struct {
    int capability; /* 75, 80, 90 */
    int multiprocessors;
    size_t shared_bytes; /* the most dynamic shared memory that a block may ask for */
} hg_cuda_card;

/* What kernels have found, for `wait` to report. */
typedef struct {
    /* A gather's bad index. The thread that turns `is_set` from 0 to 1 fills in the other two. */
    unsigned is_set;
    int64_t step_number, index;
    /* A checked GEMM's mismatch. The step is any that had one. */
    unsigned has_doubt, has_wrong_sum;
    int64_t mismatched_step;
} hg_cuda_fault;

/* Where a step is launched. The card is the calling thread's current one. */
typedef struct {
    const hg_cuda_card *card;
    cudaStream_t stream;
    hg_cuda_fault *fault; /* kernels can write to it */
    int64_t step_number;  /* tells the step from all others on its queue */
} hg_cuda_target;

/* `supports` and `scratch_bytes` see a step before it has addresses. `launch` is often recorded into a graph, so it
 * only puts work on the stream: it never allocates, waits or reads an operand. */
typedef struct {
    bool (*supports)(const hg_cuda_card *card, const hg_step *step);
    size_t (*scratch_bytes)(const hg_cuda_card *card, const hg_step *step);
    cudaError_t (*launch)(const hg_cuda_target *target, const hg_step *step);
} hg_cuda_executor;

/* For every kind but HG_STEP_GEMM, which needs the queue's cuBLASLt state. */
const hg_cuda_executor *hg_cuda_step_executor(hg_step_kind kind);

#ifdef __cplusplus
}
#endif
