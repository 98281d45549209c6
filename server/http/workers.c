#include "server/http/workers.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/cpu_limit.h"
#include "server/http/loop.h"

/* More of one tenant's tasks at once than there are cores would end no sooner, and would crowd out the threads that
 * compute for others. But a task that has run for this long no longer holds back the tenant's next. */
enum { LONG_TASK_NS = 50 * 1000 * 1000 };

/* A tenant is known by a hash of its name, which is gone as soon as its task has handed the exchange on. */
typedef struct {
    hg_http_workers *workers;
    pthread_t thread;
    uint64_t busy_since_ns; /* 0 while it waits */
    uint64_t tenant_hash;
} worker;

struct hg_http_workers {
    pthread_mutex_t lock;
    pthread_cond_t has_changed;
    STAILQ_HEAD(, hg_http_call) calls;
    bool is_closed;
    size_t count, core_count;
    worker all[];
};

/* Counts those that began after that time. */
static size_t count_busy_with(const hg_http_workers *workers, uint64_t tenant_hash, uint64_t after_ns) {
    size_t count = 0;
    for (size_t i = 0; i < workers->count; i++)
        count += workers->all[i].busy_since_ns > after_ns && workers->all[i].tenant_hash == tenant_hash;
    return count;
}

/* The oldest call of the tenants that have the fewest workers, or NULL. */
static hg_http_call *choose(const hg_http_workers *workers) {
    const uint64_t lately_ns = hg_now_ns() - LONG_TASK_NS;
    hg_http_call *chosen = NULL, *each;
    size_t fewest = hg_max(workers->count - 1, 1);
    STAILQ_FOREACH(each, &workers->calls, link) {
        const size_t busy_count = count_busy_with(workers, each->tenant_hash, 0);
        if (!busy_count) return each;
        if (busy_count >= fewest || count_busy_with(workers, each->tenant_hash, lately_ns) >= workers->core_count)
            continue;
        chosen = each;
        fewest = busy_count;
    }
    return chosen;
}

static void await_change(hg_http_workers *workers) {
    const struct timespec later = hg_timespec(hg_now_ns() + LONG_TASK_NS);
    if (STAILQ_EMPTY(&workers->calls))
        pthread_cond_wait(&workers->has_changed, &workers->lock);
    else
        pthread_cond_clockwait(&workers->has_changed, &workers->lock, CLOCK_MONOTONIC, &later);
}

static void *run_worker(void *context) {
    worker *self = context;
    hg_http_workers *workers = self->workers;
    pthread_setname_np(pthread_self(), "hg-http-worker");
    pthread_mutex_lock(&workers->lock);
    for (hg_http_call *call; (call = choose(workers)) || !workers->is_closed;) {
        if (!call) {
            await_change(workers);
            continue;
        }
        STAILQ_REMOVE(&workers->calls, call, hg_http_call, link);
        self->busy_since_ns = hg_now_ns();
        self->tenant_hash = call->tenant_hash;
        pthread_mutex_unlock(&workers->lock);
        call->task(&call->reader.exchange);
        pthread_mutex_lock(&workers->lock);
        self->busy_since_ns = 0;
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

hg_status hg_http_workers_create(size_t count, hg_http_workers **out, hg_error *err) {
    *out = NULL;
    hg_http_workers *workers = calloc(1, sizeof *workers + count * sizeof(worker));
    if (!workers) return hg_fail(err, HG_NO_MEMORY, "out of memory for the HTTP threads");
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->has_changed, NULL);
    STAILQ_INIT(&workers->calls);
    workers->core_count = hg_cpu_limit("");
    int fault = 0;
    pthread_mutex_lock(&workers->lock);
    for (worker *each = workers->all; !fault && each < workers->all + count; each++) {
        each->workers = workers;
        fault = pthread_create(&each->thread, NULL, run_worker, each);
        workers->count += !fault;
    }
    pthread_mutex_unlock(&workers->lock);
    if (fault) {
        hg_http_workers_destroy(workers);
        return hg_fail(err, HG_IO, "cannot start the HTTP threads: %s", strerror(fault));
    }
    *out = workers;
    return HG_OK;
}

void hg_http_workers_destroy(hg_http_workers *workers) {
    if (!workers) return;
    pthread_mutex_lock(&workers->lock);
    workers->is_closed = true;
    pthread_cond_broadcast(&workers->has_changed);
    pthread_mutex_unlock(&workers->lock);
    for (size_t i = 0; i < workers->count; i++) pthread_join(workers->all[i].thread, NULL);
    free(workers);
}

void hg_http_workers_post(hg_http_workers *workers, hg_http_call *call) {
    call->tenant_hash = hg_http_hash_tenant(call->reader.exchange.tenant);
    pthread_mutex_lock(&workers->lock);
    STAILQ_INSERT_TAIL(&workers->calls, call, link);
    pthread_cond_signal(&workers->has_changed);
    pthread_mutex_unlock(&workers->lock);
}
