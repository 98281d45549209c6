/* The steps that a model runs for a typical request, and the tensors that pass between them, under no plan. */
#pragma once

#include "models/engine.h"
#include "policy/cost/work.h"

/* Either `inputs`, or the rest. */
typedef struct {
    const hg_tensor *inputs;  /* in the model's order. Only those that feed shapes need data */
    int64_t prompt_tokens;    /* a decoder's or an encoder's; a Whisper has one window of audio too */
    int64_t generated_tokens; /* a decoder's or a Whisper's */
    int64_t streams;          /* requests that run together, all of which are counted; 0 for one */
    hg_engine *engine;        /* with `inputs`, for a model whose steps depend on their elements: one to run them on */
} hg_typical_request;

/* A request's runs in one phase. In each, every stream has `rows` tokens, after `past` others. */
typedef struct {
    double runs;
    int64_t streams, rows, past;
} hg_run_size;

/* Of a request that has no `inputs`. Decoding's past is its mean, since time grows evenly with it. */
HG_MUST_CHECK hg_status hg_typical_sizes(const hg_model *model, const hg_typical_request *request,
                                         hg_run_size sizes[HG_PHASE_COUNT], hg_error *err);

typedef struct {
    hg_work work;
    int32_t layer;     /* the one that it is or follows; -1 if the model has none */
    int64_t more_runs; /* after the first, of a step in a loop */
} hg_workload_step;

/* A tensor that steps compute or the request brings. */
typedef struct {
    double bytes;
    int32_t writer; /* a step, or -1 for an input */
    bool is_output;
    size_t reader_count;
    int32_t *readers;
} hg_workload_tensor;

typedef struct {
    double runs; /* for one request; with 0 there are no steps */
    size_t step_count, tensor_count;
    hg_workload_step *steps; /* in running order */
    hg_workload_tensor *tensors;
} hg_workload_phase;

typedef struct {
    int64_t weight_count;
    bool stays_f32, stays_on_cpu;
    bool keeps_integers; /* on the CPU. It then costs what these do, under plans of reals and plans of integers */
    hg_precision costs_like[2];
    bool has_cache;     /* an attention whose keys and values outlast a run */
    double table_bytes; /* the constants that the steps which follow it read */
} hg_workload_layer;

typedef struct {
    size_t layer_count;
    hg_workload_layer *layers;
    hg_workload_phase phases[HG_PHASE_COUNT];
    bool has_phases; /* a plan may place them apart */
} hg_workload;

/* Traces the model, which reads no weights, or if its steps depend on what it computes, runs it. The result lives in
 * `arena`. */
HG_MUST_CHECK hg_status hg_workload_describe(const hg_model *model, const hg_typical_request *request, hg_arena *arena,
                                             hg_workload *out, hg_error *err);

/* A bit for each kind of work that it has, and for transfers. */
uint32_t hg_workload_kinds(const hg_workload *workload);
