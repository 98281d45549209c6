/* Runs requests through an engine. A runner owns its queues, its activations and a cache of bound shapes, and belongs
 * to one thread at a time; several can share an engine. While a pacer has one run paused, another thread
 * may trim the runner, or run it with activations of its own. */
#pragma once

#include <stdatomic.h>

#include "base/arena.h"
#include "models/engine.h"

typedef struct hg_runner hg_runner;
struct hg_walk_watcher;

/* Of all the loops of one request together. */
enum { HG_MAX_TRIPS = 10000000 };

/* One request. */
typedef struct {
    const hg_tensor *inputs; /* in the model's order, and past hg_model_check_inputs */
    const bool *wanted;      /* which outputs to fetch; NULL for all */
    hg_arena *arena;         /* receives the outputs */
    int64_t max_trips;       /* or 0 for HG_MAX_TRIPS */
    /* Or NULL. Once any thread sets it, a loop fails with HG_BUSY at its next trip, on whatever device. */
    const atomic_bool *is_cancelled;

    /* Set by the run: */
    hg_status status; /* HG_INVALID or HG_UNSUPPORTED for this request's own fault, HG_NO_MEMORY, or HG_DEVICE */
    hg_error error;
    size_t failed_device;             /* with HG_DEVICE, or HG_NO_MEMORY: whose fault or memory */
    hg_tensor *outputs;               /* in the model's order; one not wanted has no data */
    size_t batch_jobs;                /* how many jobs, itself included, it really ran among */
    uint64_t busy_ns[HG_MAX_DEVICES]; /* its share of each device's time, on failure too */
} hg_job;

/* One step of a profiled run. */
typedef struct {
    const char *name, *kind; /* "gemm", "conv", "attention", "norm", "transfer", ... */
    bool is_layer;
    hg_placement placement; /* the precision that it really ran in */
    int64_t batch, m, n, k; /* a layer's GEMM; an attention's is that of its scores */
    double operations;      /* a multiply-add being two */
    uint64_t time_ns;
    uint64_t predicted_ns;              /* of a layer that is split among devices; otherwise 0 */
    int64_t split_rows[HG_MAX_DEVICES]; /* likewise: what each one does of `m` */
    int64_t more_runs; /* after the first, of a step in a loop. Its operations and times are their sums */
} hg_step_report;

HG_MUST_CHECK hg_status hg_runner_create(hg_engine *engine, hg_runner **out, hg_error *err);
void hg_runner_destroy(hg_runner *runner);

/* Runs jobs that hg_model_can_join: as one batch if the graph is shown to keep them apart at these shapes, and
 * otherwise in turn. One job's bad input never fails another. */
void hg_runner_run(hg_runner *runner, hg_job *const *jobs, size_t count);
/* Only the first half of that. If false, the jobs are still to run, and have only their `busy_ns`. */
bool hg_runner_run_together(hg_runner *runner, hg_job *const *jobs, size_t count);

/* Gives back the memory of activations and bound shapes. The next run binds again. */
void hg_runner_trim(hg_runner *runner);

/* Runs one request `repeats` times and reports, in `arena`, each step with its best time. */
HG_MUST_CHECK hg_status hg_runner_profile(hg_runner *runner, const hg_tensor *inputs, int repeats, hg_arena *arena,
                                          hg_step_report **reports, size_t *count, hg_error *err);
/* Runs one request of a model whose graph has a course, under a watcher as in models/control/walk.h. */
HG_MUST_CHECK hg_status hg_runner_watch(hg_runner *runner, const hg_tensor *inputs,
                                        const struct hg_walk_watcher *watcher, hg_error *err);
