/* A model under test, on the CPU. */
#pragma once

#include "models/runner.h"
#include "tests/scratch.h"

enum { SUBJECT_INPUTS = 8 };

typedef struct {
    hg_memory_budget budget;
    hg_device_list devices;
    hg_model *model;
    hg_engine *engine;
    hg_runner *runner;
    hg_arena arena; /* for inputs and outputs */
    hg_error err;
} subject;

/* Close it on failure too. */
hg_status subject_open(subject *s, const char *path, hg_precision precision);
/* The same, from a text as in tests/support/onnx_writer.h, saved in `folder`. */
hg_status subject_open_text(subject *s, const char *folder, const char *text, hg_precision precision);
/* Checks that all memory went back to the budget. */
void subject_close(subject *s);

/* Tensors from texts as in tests/support/tensor_text.h, parted by `;`. */
hg_tensor *subject_tensors(subject *s, uint64_t seed, const char *texts);
hg_job subject_run(subject *s, const hg_tensor *inputs);
/* The kinds of the steps that these inputs take: "gemm norm". */
const char *subject_steps(subject *s, const hg_tensor *inputs);

/* Runs a model, and compares it with a copy whose inputs are constants. That copy is never fused or placed: each of
 * its nodes is worked out by the reference. `ports` is "x FP32[2,3]~1; y INT64[2]{0,1}", and `body` has the rest of the
 * model. If `steps` is not NULL, the run takes just those. */
void expect_same_as_unfused(const char *folder, const char *ports, const char *body, const char *steps);
