#include "base/pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/cpu_limit.h"
#include "base/seats.h"

/* The spin outlasts the gaps between a model's steps, and a wake-up's cost (50 us under KVM on Sapphire Rapids). */
enum { SPIN_NS = 200000, SPINS_BETWEEN_CLOCKS = 64, MAX_THREADS = 1024, CACHE_LINE = 64 };

/* A counter that threads wait on: spinning first, then asleep. */
typedef struct {
    _Alignas(CACHE_LINE) atomic_uint value;
    atomic_int sleepers;
} event;

/* Each thread starts on its own share of a job, so that one step's output is still in its cache for the next, and
 * then takes what is left of the others'. A cache line takes 100 ns or more to pass between cores, so a worker watches
 * one line that has all it needs to start. */
typedef struct {
    /* The items not yet taken: the first in the high half, the end in the low. The owner takes from the front and
     * others from the back. The job is only read after an item of it is taken, so a late thread delays nobody. */
    _Alignas(CACHE_LINE) _Atomic uint64_t share;
    hg_pool_work *work;
    void *context;
    int64_t first_item;
    atomic_int sharers; /* the first so many threads have a share of the job; a small one leaves the rest alone */
    hg_pool *pool;
    pthread_t handle;
} member;

struct hg_pool {
    event posted, finished; /* jobs, and the items that workers have done */
    /* The caller's own. */
    _Alignas(CACHE_LINE) uint64_t shared_jobs;
    const hg_pool_pauser *pauser;
    unsigned handed_out; /* what `finished` comes to once the workers are done */
    _Alignas(CACHE_LINE) atomic_bool is_stopping;
    int threads, started;
    hg_seats seats;
    member members[];
};

static void event_add(event *e, unsigned count) {
    atomic_fetch_add(&e->value, count);
    if (atomic_load(&e->sleepers) > 0) syscall(SYS_futex, &e->value, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void sleep_until_changed(event *e, unsigned seen) {
    atomic_fetch_add(&e->sleepers, 1);
    while (atomic_load(&e->value) == seen) syscall(SYS_futex, &e->value, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
    atomic_fetch_sub(&e->sleepers, 1);
}

typedef struct {
    uint64_t turns, deadline_ns;
} spin;

/* Pauses for a moment, unless it is time to sleep. */
static bool may_spin(spin *s) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb"); /* most Arm cores do not wait at all on `yield` */
#endif
    if (++s->turns % SPINS_BETWEEN_CLOCKS) return true;
    uint64_t now_ns = hg_now_ns();
    if (!s->deadline_ns) s->deadline_ns = now_ns + SPIN_NS;
    return now_ns <= s->deadline_ns;
}

static bool has_items(uint64_t share) { return (uint32_t)(share >> 32) != (uint32_t)share; }

static bool take_item(member *owner, bool from_front, int64_t *item) {
    uint64_t share = atomic_load_explicit(&owner->share, memory_order_relaxed), rest;
    do {
        if (!has_items(share)) return false;
        *item = from_front ? (uint32_t)(share >> 32) : (uint32_t)share - 1;
        rest = from_front ? share + (1ull << 32) : share - 1;
    } while (!atomic_compare_exchange_weak(&owner->share, &share, rest));
    return true;
}

static bool must_pause(const hg_pool *pool) {
    return pool->pauser && atomic_load_explicit(pool->pauser->is_wanted, memory_order_relaxed);
}

/* Gives how many items it did. A worker reports them before it looks further, as the caller may be waiting. */
static unsigned take_part(hg_pool *pool, int thread) {
    unsigned total = 0;
    int sharers = atomic_load_explicit(&pool->members[thread].sharers, memory_order_relaxed);
    for (int turn = 0; turn < sharers; turn++) {
        member *owner = &pool->members[(thread + turn) % sharers];
        unsigned done = 0;
        for (int64_t item; (thread > 0 || !must_pause(pool)) && take_item(owner, turn == 0, &item); done++)
            owner->work(owner->context, owner->first_item + item, thread);
        if (done > 0 && thread > 0) event_add(&pool->finished, done);
        total += done;
    }
    return total;
}

static void *serve(void *argument) {
    member *self = argument;
    hg_pool *pool = self->pool;
    for (;;) {
        unsigned seen = atomic_load(&pool->posted.value);
        if (atomic_load(&pool->is_stopping)) return NULL;
        bool has_work;
        spin s = {0};
        while (!(has_work = has_items(atomic_load_explicit(&self->share, memory_order_acquire))) && may_spin(&s)) {
        }
        if (has_work)
            take_part(pool, (int)(self - pool->members));
        else
            sleep_until_changed(&pool->posted, seen);
    }
}

/* Workers block every signal, which leaves them to the program's own threads. */
static int start_workers(hg_pool *pool) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int failure = 0;
    while (pool->started + 1 < pool->threads) {
        member *next = &pool->members[pool->started + 1];
        next->pool = pool;
        failure = pthread_create(&next->handle, NULL, serve, next);
        if (failure) break;
        pthread_setname_np(next->handle, "hg-compute");
        hg_seats_assign(&pool->seats, ++pool->started, next->handle);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return failure;
}

hg_status hg_pool_create(int threads, hg_pool **out, hg_error *err) {
    *out = NULL;
    if (threads < 0 || threads > MAX_THREADS)
        return hg_fail(err, HG_INVALID, "%d threads: expected 1 to %d, or 0 for all", threads, MAX_THREADS);
    if (threads == 0) threads = (int)hg_min(hg_cpu_limit(""), MAX_THREADS);
    size_t bytes = sizeof(hg_pool) + threads * sizeof(member);
    hg_pool *pool = aligned_alloc(CACHE_LINE, bytes);
    if (!pool) return hg_fail(err, HG_NO_MEMORY, "no memory for the thread pool");
    memset(pool, 0, bytes);
    pool->threads = threads;
    hg_seats_init(&pool->seats, threads);
    int failure = start_workers(pool);
    if (failure) {
        hg_pool_destroy(pool);
        return hg_fail(err, HG_NO_MEMORY, "cannot start %d threads: %s", threads, strerror(failure));
    }
    *out = pool;
    return HG_OK;
}

void hg_pool_destroy(hg_pool *pool) {
    if (!pool) return;
    atomic_store(&pool->is_stopping, true);
    event_add(&pool->posted, 1);
    for (int thread = 1; thread <= pool->started; thread++) pthread_join(pool->members[thread].handle, NULL);
    free(pool);
}

int hg_pool_threads(const hg_pool *pool) { return pool->threads; }
uint64_t hg_pool_shared_jobs(const hg_pool *pool) { return pool->shared_jobs; }

uint64_t hg_pool_worker_time_ns(const hg_pool *pool) {
    uint64_t total_ns = 0;
    clockid_t clock;
    for (int thread = 1; thread <= pool->started; thread++)
        if (pthread_getcpuclockid(pool->members[thread].handle, &clock) == 0) total_ns += hg_clock_ns(clock);
    return total_ns;
}

void hg_pool_set_pauser(hg_pool *pool, const hg_pool_pauser *pauser) { pool->pauser = pauser; }

static void pause_job(hg_pool *pool) {
    const hg_pool_pauser *pauser = pool->pauser;
    pool->pauser = NULL;
    pauser->pause(pauser->context);
    pool->pauser = pauser;
}

void hg_pool_offer_pause(hg_pool *pool) {
    if (must_pause(pool)) pause_job(pool);
}

bool hg_pool_is_cancelled(const hg_pool *pool) {
    return pool->pauser && pool->pauser->is_cancelled && *pool->pauser->is_cancelled;
}

typedef struct {
    hg_pool_work *work;
    void *context;
    int64_t first_item;
    int sharers;
    unsigned left_count;
    uint64_t shares[MAX_THREADS]; /* what is left, as in `member` */
} job;

static void post(hg_pool *pool, const job *posted) {
    hg_seats_follow_caller(&pool->seats);
    pool->shared_jobs++;
    for (int thread = 0; thread < posted->sharers; thread++) {
        member *each = &pool->members[thread];
        each->work = posted->work;
        each->context = posted->context;
        each->first_item = posted->first_item;
        atomic_store_explicit(&each->sharers, posted->sharers, memory_order_relaxed);
        atomic_store_explicit(&each->share, posted->shares[thread], memory_order_release);
    }
    event_add(&pool->posted, 1);
}

static void take_back(hg_pool *pool, job *posted) {
    for (int thread = 0; thread < posted->sharers; thread++) {
        const uint64_t share = posted->shares[thread] = atomic_exchange(&pool->members[thread].share, 0);
        posted->left_count += (uint32_t)share - (uint32_t)(share >> 32);
    }
}

/* Until the job is done, or must pause. */
static void work_on(hg_pool *pool, job *posted) {
    post(pool, posted);
    const unsigned others_count = posted->left_count - take_part(pool, 0);
    posted->left_count = 0;
    if (must_pause(pool)) take_back(pool, posted);
    pool->handed_out += others_count - posted->left_count;
    spin s = {0};
    for (unsigned seen; (seen = atomic_load(&pool->finished.value)) != pool->handed_out;)
        if (!may_spin(&s)) sleep_until_changed(&pool->finished, seen);
}

static void run_shared(hg_pool *pool, int64_t first_item, int64_t count, hg_pool_work *work, void *context) {
    job whole; /* clearing its shares would cost more than a small job */
    whole.work = work;
    whole.context = context;
    whole.first_item = first_item;
    whole.sharers = (int)hg_min(count, pool->threads);
    whole.left_count = (unsigned)count;
    for (int thread = 0; thread < whole.sharers; thread++)
        whole.shares[thread] = (uint64_t)hg_pool_share_start(count, whole.sharers, thread) << 32 |
                               (uint64_t)hg_pool_share_start(count, whole.sharers, thread + 1);
    for (work_on(pool, &whole); whole.left_count; work_on(pool, &whole)) pause_job(pool);
}

void hg_pool_run(hg_pool *pool, int64_t count, hg_pool_work *work, void *context) {
    if (count == 1 || pool->threads == 1) {
        for (int64_t item = 0; item < count; item++) {
            if (item && must_pause(pool)) pause_job(pool);
            work(context, item, 0);
        }
        return;
    }
    for (int64_t first = 0; first < count; first += UINT32_MAX)
        run_shared(pool, first, hg_min(count - first, UINT32_MAX), work, context);
}
