/* One GEMM call, whichever way it came.
 *
 *   hg_gemm_task_submit -> [on_computed] -> hg_gemm_task_finish -> hg_service_record
 *
 * Its slices take in the operands that are to be kept, multiply, and after a lower precision probe the result. A miss,
 * or a device's failure, starts the product again in another way. */
#pragma once

#include "base/wire/gemm_call.h"
#include "server/errand.h"
#include "server/gemm/office.h"
#include "server/gemm/probe.h"

typedef enum { HG_GEMM_KEEPING, HG_GEMM_CHOOSING, HG_GEMM_MULTIPLYING, HG_GEMM_PROBING, HG_GEMM_DONE } hg_gemm_stage;

/* It starts as zeros. */
typedef struct {
    hg_request request; /* first, so that the service's callbacks lead back here */
    hg_gemm_call call;
    hg_gemm_reply reply;
    hg_matrix_view out; /* without shared memory it is dense, in the request's arena */

    hg_gemm_office *office;
    hg_errand errand;
    hg_gemm_stage stage;
    double error_limit;
    hg_gemm_question question;
    hg_locker locker;
    hg_matrix_view stored[2], c; /* a and b, before any transposing */
    hg_kept_matrix *kept[2];
    size_t considered_count; /* of those two, for keeping */
    bool has_reclaimed_memory;
    hg_keeper keeper;
    hg_workbench bench;
    hg_product product;
    hg_gemm_probe probe;
} hg_gemm_task;

/* Where a call and its matrices are. */
typedef struct {
    const void *call;
    size_t call_bytes;
    char *data;
    size_t bytes;
    bool is_shared; /* with the client, who finds the result there too */
} hg_gemm_memory;

/* For a request that is initialised and signed. Reads, checks and queues the call, and is quick. Returns 0 if
 * `on_computed` follows, and otherwise the HTTP status of a refusal, whose cause is in `job.error`. */
int hg_gemm_task_submit(hg_gemm_task *task, const hg_caller *caller, hg_gemm_memory memory);
/* Frees all but the result, and gives the status for the row. `refusal` is one from before the submission, or 0. */
int hg_gemm_task_finish(hg_gemm_task *task, int refusal);
/* For `on_recorded`. */
void hg_gemm_task_fill_reply(hg_gemm_task *task);
