#include "base/pulse.h"
#include "gemm/cpu/steps/split.h"

/* Of the ranges that fail, the error kept is the first's, so that it does not depend on the threads. */
typedef struct {
    const hg_step *step;
    atomic_flag is_locked;
    int64_t failed_unit;
    hg_status status;
    hg_error *err;
} host_job;

static void run_units(const void *context, int64_t first, int64_t end, int thread) {
    host_job *job = *(host_job *const *)context;
    const hg_step *step = job->step;
    void *scratch = step->scratch ? (char *)step->scratch + thread * step->host.thread_bytes : NULL;
    hg_error err;
    const hg_status status = step->host.function(step, &(hg_host_range){first, end, scratch, NULL}, &err);
    if (status == HG_OK) return;
    while (atomic_flag_test_and_set(&job->is_locked)) continue;
    if (first < job->failed_unit) job->failed_unit = first, job->status = status, *job->err = err;
    atomic_flag_clear(&job->is_locked);
}

static size_t scratch_bytes(const hg_cpu *cpu, const hg_step *step) {
    return (step->host.units == 1 || step->host.has_long_units ? 1 : hg_pool_threads(cpu->pool)) *
           step->host.thread_bytes;
}

static bool offer_pause(void *pool) {
    hg_pool_offer_pause(pool);
    return !hg_pool_is_cancelled(pool);
}

static hg_status run_host(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)state;
    host_job job = {step, ATOMIC_FLAG_INIT, INT64_MAX, HG_OK, err}, *shared = &job;
    hg_pulse pulse = {offer_pause, .context = cpu->pool};
    if (step->host.has_long_units) {
        job.status = step->host.function(step, &(hg_host_range){0, step->host.units, step->scratch, &pulse}, err);
        HG_TRY(hg_cpu_check_wanted(cpu, err));
    } else {
        HG_TRY(hg_cpu_split_while_wanted(cpu, step->host.units, step->host.unit_cost, run_units, (const void *)&shared,
                                         err));
    }
    return job.status == HG_OK ? HG_OK : hg_context(err, job.status, "%s", step->name);
}

const hg_cpu_executor hg_cpu_host = {hg_cpu_supports_any, scratch_bytes, hg_cpu_no_state, run_host};
