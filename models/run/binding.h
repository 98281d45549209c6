/* A schedule with real addresses and compiled programs: all that a run of one set of shapes needs. */
#pragma once

#include "models/run/schedule.h"

typedef struct hg_block {
    void *data;
    size_t bytes;
} hg_block;

/* A runner's share of the devices. The queues are made when a binding first needs them. */
typedef struct {
    const hg_device_list *devices;
    const hg_observer *observer;
    hg_queue *queues[HG_MAX_DEVICES];
    hg_block memory[HG_MAX_DEVICES];
    size_t last_device; /* that of the latest call, and so the one to blame for a failure */
} hg_workspace;

static inline hg_device *hg_workspace_use(hg_workspace *workspace, size_t device) {
    workspace->last_device = device;
    return workspace->devices->devices[device];
}

/* Where a step's work is counted. */
typedef struct {
    hg_tally_line *line;
    uint64_t operations;
    int slice_steps; /* as in the trace */
} hg_step_tally;

/* A run of steps on one device; one step that is split, with a tally for each part; or else a transfer between that
 * device and the CPU. */
typedef struct {
    size_t device;
    hg_program *program;
    hg_split *split;
    hg_step *steps;
    hg_step_tally *tallies; /* for each step */
    size_t step_count;
    void *device_data, *host_data;
    size_t bytes;
    bool is_upload;
} hg_stage;

/* Where one of the model's inputs must be put, or one of its outputs is found. */
typedef struct {
    size_t port, device;
    hg_tensor tensor; /* `data` is the device's; NULL if it is empty */
} hg_slot;

typedef struct {
    hg_arena arena;
    size_t stage_count, input_count;
    hg_stage *stages;
    hg_slot *inputs, *outputs;
    hg_block constants[HG_MAX_DEVICES];
} hg_binding;

/* The workspace's memory is as large as the schedule asks, and stays where it is for as long as the binding lives.
 * Keeps no pointer into the trace. Finish it on failure too. */
HG_MUST_CHECK hg_status hg_binding_init(hg_binding *binding, const hg_trace *trace, const hg_schedule *schedule,
                                        const hg_engine *engine, hg_workspace *workspace, hg_error *err);
void hg_binding_fini(hg_binding *binding, hg_workspace *workspace);

/* Puts one set of inputs in place. Each may be shorter than it was bound. */
HG_MUST_CHECK hg_status hg_binding_upload(const hg_binding *binding, hg_workspace *workspace, const hg_tensor *inputs,
                                          hg_error *err);
/* Starts the stage. A download, and steps on the host, also wait, and add to `busy_ns`, which has a sum for each
 * device. */
HG_MUST_CHECK hg_status hg_stage_start(const hg_stage *stage, hg_workspace *workspace, uint64_t *busy_ns,
                                       hg_error *err);
/* All its stages. */
HG_MUST_CHECK hg_status hg_binding_start(const hg_binding *binding, hg_workspace *workspace, uint64_t *busy_ns,
                                         hg_error *err);
/* Ends a run that was started with that status. It waits on every queue, after a failure too, so that nothing is still
 * being written. Gives the first failure, whose device is then `last_device`. */
HG_MUST_CHECK hg_status hg_workspace_finish(hg_workspace *workspace, hg_status started, uint64_t *busy_ns,
                                            hg_error *err);
