/* The thread pool: every item once, real sharing, and sleep when idle. */
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/pool.h"
#include "tests/check.h"

enum { THREADS = 4, MOST_ITEMS = 70, PATIENCE = 2000 };

typedef struct {
    int runs[MOST_ITEMS]; /* plain, so that a race shows under ThreadSanitizer */
    int expected, cpus[THREADS];
    atomic_int is_in_use[THREADS], clashes, arrivals;
} record;

static hg_pool *create(int threads) {
    hg_error err;
    hg_pool *pool;
    expect_ok(hg_pool_create(threads, &pool, &err), &err);
    return pool;
}

static void count_item(void *context, int64_t item, int thread) {
    record *r = context;
    r->clashes += atomic_exchange(&r->is_in_use[thread], 1);
    r->runs[item]++;
    if (item == 3) sched_yield();
    r->is_in_use[thread] = 0;
}

static void each_item_runs_once_on_a_thread_of_its_own(void **state) {
    (void)state;
    for (int threads = 1; threads <= THREADS; threads++) {
        hg_pool *pool = create(threads);
        assert_int_equal(hg_pool_threads(pool), threads);
        for (int job = 0; job < 500; job++) {
            record r = {0};
            int count = job * 37 % (job % 2 ? MOST_ITEMS : 6);
            hg_pool_run(pool, count, count_item, &r);
            for (int item = 0; item < MOST_ITEMS; item++) assert_int_equal(r.runs[item], item < count);
            assert_int_equal(r.clashes, 0);
        }
        hg_pool_destroy(pool);
    }
}

typedef struct {
    record counts;
    hg_pool *pool;
    atomic_bool is_wanted;
    int pauses;
} pausing;

static void count_and_ask_to_pause(void *context, int64_t item, int thread) {
    pausing *self = context;
    count_item(&self->counts, item, thread);
    if (item % 5 == 0) self->is_wanted = true;
}

static void run_another_job(void *context) {
    pausing *self = context;
    for (int thread = 0; thread < THREADS; thread++) assert_false(self->counts.is_in_use[thread]);
    self->is_wanted = false;
    self->pauses++;
    record other = {0};
    hg_pool_run(self->pool, 9, count_item, &other);
    for (int item = 0; item < 9; item++) assert_int_equal(other.runs[item], 1);
}

static void a_job_pauses_for_another_and_loses_no_item(void **state) {
    (void)state;
    for (int threads = 1; threads <= THREADS; threads++) {
        pausing self = {.pool = create(threads)};
        const hg_pool_pauser pauser = {&self.is_wanted, run_another_job, &self, NULL};
        hg_pool_set_pauser(self.pool, &pauser);
        for (int job = 0; job < 20; job++) hg_pool_run(self.pool, MOST_ITEMS, count_and_ask_to_pause, &self);
        for (int item = 0; item < MOST_ITEMS; item++) assert_int_equal(self.counts.runs[item], 20);
        assert_true(self.pauses > 0);
        hg_pool_destroy(self.pool);
    }
}

/* Sees all arrive only if every thread has taken an item. */
static void meet(void *context, int64_t item, int thread) {
    record *r = context;
    r->cpus[thread] = sched_getcpu();
    r->arrivals++;
    for (int tries = 0; r->arrivals < r->expected && tries < PATIENCE; tries++) usleep(5000);
    r->runs[item] = r->arrivals;
}

static uint64_t others_cpu_ns(void) {
    return hg_clock_ns(CLOCK_PROCESS_CPUTIME_ID) - hg_clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

static bool falls_asleep(void) {
    for (int tries = 0; tries < PATIENCE / 10; tries++) {
        uint64_t before = others_cpu_ns();
        usleep(50000);
        if (llabs((int64_t)(others_cpu_ns() - before)) < 50000) return true;
    }
    return false;
}

static void idle_workers_sleep_and_all_wake(void **state) {
    (void)state;
    hg_pool *pool = create(THREADS);
    for (int round = 0; round < 2; round++) {
        assert_true(falls_asleep());
        record r = {.expected = THREADS};
        hg_pool_run(pool, THREADS, meet, &r);
        for (int item = 0; item < THREADS; item++) assert_int_equal(r.runs[item], THREADS);
    }
    hg_pool_destroy(pool);
}

static void move_to(int cpu) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
}

static void a_worker_keeps_off_the_callers_cpu(void **state) {
    (void)state;
    cpu_set_t all;
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    if (CPU_COUNT(&all) < 2) skip();
    hg_pool *pool = create(2);
    record r = {.cpus[1] = sched_getcpu()};
    for (int round = 0; round < 10; round++) {
        move_to(r.cpus[1]);
        r = (record){.expected = 2};
        hg_pool_run(pool, 2, meet, &r);
        assert_int_not_equal(r.cpus[0], r.cpus[1]);
    }
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
    hg_pool_destroy(pool);
}

static void zero_threads_follow_the_affinity_mask(void **state) {
    (void)state;
    cpu_set_t all;
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    move_to(sched_getcpu());
    hg_pool *pool = create(0);
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
    assert_int_equal(hg_pool_threads(pool), 1);
    hg_pool_destroy(pool);
}

static void absurd_counts_are_refused(void **state) {
    (void)state;
    hg_error err;
    hg_pool *pool;
    expect_error(hg_pool_create(-1, &pool, &err), HG_INVALID, &err, "-1 threads");
    expect_error(hg_pool_create(100000, &pool, &err), HG_INVALID, &err, "expected 1 to 1024");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_item_runs_once_on_a_thread_of_its_own),
        cmocka_unit_test(a_job_pauses_for_another_and_loses_no_item),
        cmocka_unit_test(idle_workers_sleep_and_all_wake),
        cmocka_unit_test(a_worker_keeps_off_the_callers_cpu),
        cmocka_unit_test(zero_threads_follow_the_affinity_mask),
        cmocka_unit_test(absurd_counts_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
