/* The compute threads. Workers spin for a bounded time after a job and then sleep, so an idle pool costs nothing. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/status.h"

typedef struct hg_pool hg_pool;

/* `thread` is below hg_pool_threads, and no two items run at once with the same one. */
typedef void hg_pool_work(void *context, int64_t item, int thread);

/* `threads` counts the caller. Zero means as many as the affinity mask and the cgroup's quota allow. */
HG_MUST_CHECK hg_status hg_pool_create(int threads, hg_pool **out, hg_error *err);
void hg_pool_destroy(hg_pool *pool);
int hg_pool_threads(const hg_pool *pool);
/* The CPU time of all its threads but the caller. Safe from any thread. */
uint64_t hg_pool_worker_time_ns(const hg_pool *pool);
/* How many jobs have woken the workers. Only for the caller of the moment. */
uint64_t hg_pool_shared_jobs(const hg_pool *pool);

/* Runs `work` on each item below `count` and returns when all are done. The caller works too, as thread 0, and does
 * a single item alone. One caller at a time. */
void hg_pool_run(hg_pool *pool, int64_t count, hg_pool_work *work, void *context);

/* Once `*is_wanted`, the caller calls `pause` between two items, when no thread has one in hand. Only `pause` may clear
 * the flag. Others may use the pool until it returns, and then the job goes on. */
typedef struct {
    const atomic_bool *is_wanted;
    void (*pause)(void *context);
    void *context;
    const bool *is_cancelled; /* or NULL. Only `pause` may set it */
} hg_pool_pauser;

/* For the jobs of the caller of the moment, until it gives NULL. */
void hg_pool_set_pauser(hg_pool *pool, const hg_pool_pauser *pauser);
/* Pauses now if that is wanted. For long work between jobs. */
void hg_pool_offer_pause(hg_pool *pool);
/* Whether a pause has found that the caller's work is no longer wanted. Its items may ask too. */
bool hg_pool_is_cancelled(const hg_pool *pool);

/* As many threads as there are items for each begin on an equal share of them, in order, and then help the others. */
static inline int64_t hg_pool_share_start(int64_t count, int sharers, int thread) {
    return hg_divide_up(count * thread, sharers);
}
