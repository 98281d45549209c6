#include "models/runner.h"

#include <stdlib.h>
#include <string.h>

#include "models/control/profile.h"
#include "models/run/cache.h"
#include "models/run/parts.h"
#include "models/run/profile.h"

struct hg_runner {
    const hg_graph *graph;
    hg_binding_cache cache;
    hg_walker *walker; /* if the graph has a course */
    bool is_running;
    hg_runner *twin;    /* for a run that begins while this one's is paused */
    hg_tensor joined[]; /* a batch's shapes, one for each input */
};

/* Jobs that run as one. Each has its rows of every input and output, in order. */
typedef struct {
    hg_job *const *jobs;
    size_t count;
    int64_t rows;
    const hg_binding *binding;
    uint64_t busy_ns[HG_MAX_DEVICES];
} batch;

static hg_status create(const hg_engine *engine, hg_runner **out, hg_error *err) {
    const hg_graph *graph = &engine->model->graph;
    hg_runner *runner = *out = calloc(1, sizeof *runner + graph->input_count * sizeof *runner->joined);
    if (!runner) return hg_fail(err, HG_NO_MEMORY, "out of memory for a runner");
    runner->graph = graph;
    hg_cache_init(&runner->cache, engine, graph, NULL);
    runner->cache.can_run_again = !graph->course;
    if (!graph->course || hg_walker_create(&runner->cache, &runner->walker, err) == HG_OK) return HG_OK;
    free(runner);
    *out = NULL;
    return HG_NO_MEMORY;
}

hg_status hg_runner_create(hg_engine *engine, hg_runner **out, hg_error *err) { return create(engine, out, err); }

void hg_runner_destroy(hg_runner *runner) {
    for (hg_runner *twin; runner; runner = twin) {
        twin = runner->twin;
        hg_walker_destroy(runner->walker);
        hg_cache_fini(&runner->cache);
        free(runner);
    }
}

void hg_runner_trim(hg_runner *runner) {
    for (; runner; runner = runner->twin) {
        if (runner->is_running) continue;
        if (runner->walker)
            hg_walker_trim(runner->walker);
        else
            hg_cache_trim(&runner->cache);
    }
}

/* NULL if there is no memory. */
static hg_runner *find_free(hg_runner *runner, hg_error *err) {
    for (; runner->is_running; runner = runner->twin)
        if (!runner->twin && create(runner->cache.engine, &runner->twin, err) != HG_OK) return NULL;
    return runner;
}

static int64_t rows_of(const batch *b, const hg_job *job) { return b->count > 1 ? job->inputs[0].shape.dims[0] : 1; }

static hg_status make_outputs(const hg_runner *runner, const batch *b, hg_job *job, hg_error *err) {
    job->outputs = hg_arena_array(job->arena, runner->graph->output_count, sizeof *job->outputs, err);
    if (!job->outputs) return HG_NO_MEMORY;
    for (size_t i = 0; i < runner->graph->output_count; i++) {
        hg_tensor *output = &job->outputs[i];
        *output = b->binding->outputs[i].tensor;
        if (b->count > 1) output->shape.dims[0] = output->shape.dims[0] / b->rows * rows_of(b, job);
        bool is_wanted = !job->wanted || job->wanted[i];
        output->data = is_wanted ? hg_arena_bytes(job->arena, hg_tensor_bytes(output), err) : NULL;
        if (is_wanted && !output->data)
            return hg_context(err, HG_NO_MEMORY, "output %s", runner->graph->outputs[i].name);
    }
    return HG_OK;
}

static hg_status upload_inputs(hg_workspace *workspace, const batch *b, hg_error *err) {
    for (const hg_slot *slot = b->binding->inputs; slot < b->binding->inputs + b->binding->input_count; slot++) {
        const hg_device_ops *ops = hg_workspace_use(workspace, slot->device)->ops;
        char *memory = slot->tensor.data;
        for (size_t j = 0; j < b->count; j++) {
            const hg_tensor *input = &b->jobs[j]->inputs[slot->port];
            HG_TRY(ops->upload(workspace->queues[slot->device], memory, input->data, hg_tensor_bytes(input), err));
            memory += hg_tensor_bytes(input);
        }
    }
    return HG_OK;
}

static hg_status download_output(hg_workspace *workspace, const batch *b, const hg_slot *slot, hg_error *err) {
    const hg_device_ops *ops = hg_workspace_use(workspace, slot->device)->ops;
    const char *memory = slot->tensor.data;
    for (size_t j = 0; j < b->count && memory; j++) {
        const hg_tensor *output = &b->jobs[j]->outputs[slot->port];
        if (output->data)
            HG_TRY(ops->download(workspace->queues[slot->device], output->data, memory, hg_tensor_bytes(output), err));
        memory += hg_tensor_bytes(output);
    }
    return HG_OK;
}

static hg_status start(hg_runner *runner, batch *b, const hg_tensor *shapes, hg_error *err) {
    hg_workspace *workspace = &runner->cache.workspace;
    HG_TRY(hg_cache_bind(&runner->cache, shapes, &b->binding, err));
    workspace->last_device = 0;
    for (size_t j = 0; j < b->count; j++) HG_TRY(make_outputs(runner, b, b->jobs[j], err));
    HG_TRY(upload_inputs(workspace, b, err));
    HG_TRY(hg_binding_start(b->binding, workspace, b->busy_ns, err));
    for (size_t i = 0; i < runner->graph->output_count; i++)
        HG_TRY(download_output(workspace, b, &b->binding->outputs[i], err));
    return HG_OK;
}

static hg_status walk(hg_runner *runner, batch *b, hg_error *err) {
    hg_job *job = b->jobs[0];
    hg_walk_request request = {job->inputs, job->wanted, job->arena,
                               .max_trips = job->max_trips ? job->max_trips : HG_MAX_TRIPS,
                               .is_cancelled = job->is_cancelled};
    const hg_status status = hg_walker_run(runner->walker, &request, err);
    job->outputs = request.outputs;
    memcpy(b->busy_ns, request.busy_ns, sizeof b->busy_ns);
    return status;
}

static hg_status run_batch(hg_runner *runner, batch *b, const hg_tensor *shapes) {
    hg_workspace *workspace = &runner->cache.workspace;
    hg_error err;
    runner->is_running = true;
    hg_status status;
    do {
        status = runner->walker ? walk(runner, b, &err)
                                : hg_workspace_finish(workspace, start(runner, b, shapes, &err), b->busy_ns, &err);
    } while (hg_cache_must_run_again(&runner->cache, status, &err));
    runner->is_running = false;
    for (size_t j = 0; j < b->count; j++) {
        hg_job *job = b->jobs[j];
        job->status = status;
        job->failed_device = workspace->last_device;
        job->batch_jobs = b->count;
        if (status != HG_OK) job->error = err;
        for (size_t i = 0; i < workspace->devices->count; i++)
            job->busy_ns[i] += (uint64_t)((double)b->busy_ns[i] * (double)rows_of(b, job) / (double)b->rows);
    }
    return status;
}

/* Leaves the batch's shapes in `joined`. A job of several rows must also give, alone, what its rows give one by one. */
static bool can_run_together(hg_runner *runner, batch *b) {
    for (size_t j = 0; j < b->count; j++) {
        b->rows = hg_min(b->rows + rows_of(b, b->jobs[j]), INT64_MAX / 2);
        if (!hg_cache_keeps_rows_apart(&runner->cache, b->jobs[j]->inputs)) return false;
    }
    for (size_t i = 0; i < runner->graph->input_count; i++) {
        runner->joined[i] = (hg_tensor){b->jobs[0]->inputs[i].type, b->jobs[0]->inputs[i].shape, NULL};
        runner->joined[i].shape.dims[0] = b->rows;
    }
    return hg_cache_keeps_rows_apart(&runner->cache, runner->joined);
}

static void run_alone(hg_runner *runner, hg_job *job) {
    hg_runner *free_runner = find_free(runner, &job->error);
    if (free_runner) {
        run_batch(free_runner, &(batch){.jobs = &job, .count = 1, .rows = 1}, job->inputs);
        return;
    }
    job->status = HG_NO_MEMORY;
    job->failed_device = 0;
}

bool hg_runner_run_together(hg_runner *runner, hg_job *const *jobs, size_t count) {
    for (size_t j = 0; j < count; j++) memset(jobs[j]->busy_ns, 0, sizeof jobs[j]->busy_ns);
    batch whole = {.jobs = jobs, .count = count};
    runner = count > 1 ? find_free(runner, &(hg_error){""}) : NULL;
    if (!runner || !can_run_together(runner, &whole)) return false;
    hg_status status = run_batch(runner, &whole, runner->joined);
    return status == HG_OK || status == HG_DEVICE || status == HG_BUSY;
}

void hg_runner_run(hg_runner *runner, hg_job *const *jobs, size_t count) {
    if (hg_runner_run_together(runner, jobs, count)) return;
    for (size_t j = 0; j < count; j++) run_alone(runner, jobs[j]);
}

hg_status hg_runner_profile(hg_runner *runner, const hg_tensor *inputs, int repeats, hg_arena *arena,
                            hg_step_report **reports, size_t *count, hg_error *err) {
    if (runner->walker) return hg_walker_profile(runner->walker, inputs, repeats, arena, reports, count, err);
    hg_profiled_run run = {.workspace = &runner->cache.workspace, .inputs = inputs, .repeats = repeats};
    hg_status status;
    do {
        HG_TRY(hg_cache_bind(&runner->cache, inputs, &run.binding, err));
        status = hg_profile_binding(&run, arena, reports, count, err);
    } while (hg_cache_must_run_again(&runner->cache, status, err));
    return status;
}

hg_status hg_runner_watch(hg_runner *runner, const hg_tensor *inputs, const hg_walk_watcher *watcher, hg_error *err) {
    hg_arena outputs = {.budget = runner->graph->arena.budget};
    const hg_status status = hg_walker_run(
        runner->walker, &(hg_walk_request){inputs, NULL, &outputs, HG_MAX_TRIPS, .watcher = watcher}, err);
    hg_arena_fini(&outputs);
    return status;
}
