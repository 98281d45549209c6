#include "gemm/cuda/copier.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/cpu_limit.h"
#include "base/pool.h"

/* Below SHARED_BYTES, waking the threads takes longer than they save. */
enum { MAX_THREADS = 8, PIECE_BYTES = 128 << 10, SHARED_BYTES = 1 << 20 };

struct hg_copier {
    hg_pool *pool;
    atomic_bool is_taken; /* whoever finds it so copies alone */
};

typedef struct {
    char *to;
    const char *from;
    int64_t bytes;
} copy;

hg_status hg_copier_create(hg_copier **out, hg_error *err) {
    *out = NULL;
    hg_copier *copier = calloc(1, sizeof *copier);
    if (!copier) return hg_fail(err, HG_NO_MEMORY, "no memory for the threads that copy");
    hg_status status = hg_pool_create((int)hg_min(MAX_THREADS, hg_divide_up(hg_cpu_limit(""), 2)), &copier->pool, err);
    if (status == HG_OK)
        *out = copier;
    else
        free(copier);
    return status;
}

void hg_copier_destroy(hg_copier *copier) {
    if (!copier) return;
    hg_pool_destroy(copier->pool);
    free(copier);
}

static void copy_piece(void *context, int64_t piece, int thread) {
    (void)thread;
    const copy *job = context;
    const int64_t first = piece * PIECE_BYTES;
    memcpy(job->to + first, job->from + first, hg_min(PIECE_BYTES, job->bytes - first));
}

void hg_copier_copy(hg_copier *copier, void *to, const void *from, size_t bytes) {
    if (bytes < SHARED_BYTES || atomic_exchange(&copier->is_taken, true)) {
        memcpy(to, from, bytes);
        return;
    }
    copy job = {to, from, (int64_t)bytes};
    hg_pool_run(copier->pool, hg_divide_up(job.bytes, PIECE_BYTES), copy_piece, &job);
    atomic_store(&copier->is_taken, false);
}
