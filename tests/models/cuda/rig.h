/* Whole models on the CPU and the cards of a CUDA module, for tests and benchmarks. Every failure aborts, after its
 * message. */
#pragma once

#include "models/runner.h"

enum { RIG_CPU, RIG_CARD, RIG_SECOND_CARD };

void rig_open(const char *module, hg_device_list *devices);
void rig_close(hg_device_list *devices);

/* A model's layers, cut into `stretches` runs of equal length that go to the two devices in turn. Layers on a card
 * have `precision`, and those on the CPU f32. */
typedef struct {
    size_t devices[2], stretches;
    hg_precision precision;
} rig_layout;

static inline rig_layout rig_whole(size_t device, hg_precision precision) {
    return (rig_layout){{device, device}, 1, precision};
}

typedef struct {
    const hg_model *model;
    hg_engine *engine;
    hg_runner *runner;
} rig_placed;

rig_placed rig_place(const hg_model *model, const hg_device_list *devices, rig_layout layout);
void rig_release(rig_placed *placed);

/* Gives the finished job, whose outputs are in `arena`. */
hg_job rig_run(const rig_placed *placed, const hg_tensor *inputs, hg_arena *arena);

/* Runs the same seeded sequences, of up to `longest` tokens, through any transformer's hg_forward. A decoder's come in
 * chunks and single tokens, mixed, in scattered pages. The job's one output is all the rows that came back. */
hg_job rig_run_sequences(const rig_placed *placed, int32_t longest, hg_arena *arena);

/* The largest relative L2 error among a model's outputs. */
double rig_error(const hg_model *model, const hg_tensor *actual, const hg_tensor *expected);
/* The error beyond which a model in this precision has a fault, and not only rounding. */
double rig_error_limit(hg_precision precision);
