#include "tests/bench/gpu/power.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/support/module.h"

typedef struct {
    hg_meter *meter;
    double watts;
    atomic_bool is_done;
} sampling;

/* After a pause, gives the meter's reading at the moment when its counter next steps. */
static uint64_t read_at_step(hg_meter *meter, unsigned pause_us) {
    usleep(pause_us);
    hg_error err;
    uint64_t before_uj, now_uj;
    test_require(meter->read(meter, &before_uj, &err), &err);
    do test_require(meter->read(meter, &now_uj, &err), &err);
    while (now_uj == before_uj);
    return now_uj;
}

static void *sample(void *context) {
    sampling *s = context;
    const uint64_t first_uj = read_at_step(s->meter, BENCH_SETTLING_US), start_ns = hg_now_ns();
    const uint64_t last_uj = read_at_step(s->meter, BENCH_METERED_US);
    s->watts = (double)(last_uj - first_uj) * 1e3 / (double)(hg_now_ns() - start_ns);
    atomic_store(&s->is_done, true);
    return NULL;
}

bench_power bench_measure_power(hg_meter *meter, void (*work)(void *context), void *context) {
    sampling s = {.meter = meter};
    pthread_t sampler;
    if (pthread_create(&sampler, NULL, sample, &s) != 0) abort();
    const uint64_t start_ns = hg_now_ns();
    double runs = 0;
    for (; !atomic_load(&s.is_done); runs++) work(context);
    const double seconds = (double)(hg_now_ns() - start_ns) / 1e9;
    pthread_join(sampler, NULL);
    return (bench_power){s.watts, seconds / runs};
}
