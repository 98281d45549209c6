#include "gemm/cuda/program.h"

#include <stdlib.h>

#include "gemm/check/record.h"
#include "gemm/cuda/products/gemm.h"
#include "gemm/cuda/queue.h"

typedef struct {
    hg_program base;
    const hg_step *steps;
    size_t count;
    hg_cuda_numbering numbering;
    cudaGraphExec_t graph;
    hg_cuda_gemm *gemms[]; /* one for each step; NULL for the other kinds */
} cuda_program;

static hg_cuda_queue *queue_of(const cuda_program *program) { return (hg_cuda_queue *)program->base.queue; }
static hg_cuda_device *device_of(const cuda_program *program) { return (hg_cuda_device *)program->base.queue->device; }

static hg_status launch_step(const cuda_program *program, size_t index, hg_error *err) {
    const hg_cuda_queue *queue = queue_of(program);
    const hg_step *step = &program->steps[index];
    const hg_cuda_target target = {.card = &device_of(program)->card,
                                   .stream = queue->stream,
                                   .fault = queue->fault_on_card,
                                   .step_number = program->numbering.first + (int64_t)index};
    hg_status status = step->kind == HG_STEP_GEMM
                           ? hg_cuda_gemm_launch(program->gemms[index], &target, queue->workspace, err)
                           : hg_cuda_check(hg_cuda_step_executor(step->kind)->launch(&target, step), "launching", err);
    return status == HG_OK ? HG_OK : hg_context(err, status, "%s", step->name);
}

static hg_status mark(const cuda_program *program, const cudaEvent_t *marks, size_t index, hg_error *err) {
    if (!marks) return HG_OK;
    return hg_cuda_check(cudaEventRecordWithFlags(marks[index], queue_of(program)->stream, cudaEventRecordExternal),
                         "timing a step", err);
}

/* `marks`, which only a graph may have, are recorded before each step and after the last. */
static hg_status launch_steps(const cuda_program *program, size_t first, size_t count, const cudaEvent_t *marks,
                              hg_error *err) {
    for (size_t i = first; i < first + count; i++) {
        HG_TRY(mark(program, marks, i, err));
        HG_TRY(launch_step(program, i, err));
    }
    return mark(program, marks, first + count, err);
}

static hg_status record_graph(const cuda_program *program, const cudaEvent_t *marks, cudaGraphExec_t *out,
                              hg_error *err) {
    cudaStream_t stream = queue_of(program)->stream;
    /* In this mode other threads may allocate and wait meanwhile. */
    HG_TRY(hg_cuda_check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "starting a graph", err));
    hg_status status = launch_steps(program, 0, program->count, marks, err);
    cudaGraph_t graph = NULL;
    cudaError_t ended = cudaStreamEndCapture(stream, &graph);
    if (status == HG_OK) status = hg_cuda_check(ended, "recording a graph", err);
    if (status == HG_OK) status = hg_cuda_check(cudaGraphInstantiate(out, graph, 0), "preparing a graph", err);
    if (graph) cudaGraphDestroy(graph);
    return status;
}

static hg_status prepare_gemms(cuda_program *program, hg_error *err) {
    for (size_t i = 0; i < program->count; i++) {
        const hg_step *step = &program->steps[i];
        if (step->kind != HG_STEP_GEMM) continue;
        hg_status status = hg_cuda_gemm_create(device_of(program), step, &program->gemms[i], err);
        if (status != HG_OK) return hg_context(err, status, "%s", step->name);
    }
    return HG_OK;
}

hg_status hg_cuda_compile(hg_queue *queue, const hg_step *steps, size_t count, hg_program **out, hg_error *err) {
    *out = NULL;
    HG_TRY(hg_cuda_select(queue->device, err));
    cuda_program *program = calloc(1, sizeof *program + count * sizeof program->gemms[0]);
    if (!program) return hg_fail(err, HG_NO_MEMORY, "no memory for a program of %zu steps", count);
    program->base.queue = queue;
    program->steps = steps;
    program->count = count;
    hg_cuda_queue_number(queue_of(program), &program->numbering, steps, count);
    hg_status status = prepare_gemms(program, err);
    if (status == HG_OK) status = record_graph(program, NULL, &program->graph, err);
    if (status != HG_OK) {
        hg_cuda_program_destroy(&program->base);
        return hg_context(err, status, "%s", queue->device->name);
    }
    *out = &program->base;
    return HG_OK;
}

void hg_cuda_program_destroy(hg_program *base) {
    cuda_program *program = (cuda_program *)base;
    if (!program) return;
    hg_cuda_select_quietly(base->queue->device);
    hg_cuda_queue_forget(queue_of(program), &program->numbering);
    if (program->graph) cudaGraphExecDestroy(program->graph);
    for (size_t i = 0; i < program->count; i++) hg_cuda_gemm_destroy(program->gemms[i]);
    free(program);
}

hg_status hg_cuda_submit(hg_program *base, size_t first, size_t count, hg_error *err) {
    const cuda_program *program = (const cuda_program *)base;
    hg_cuda_queue *queue = queue_of(program);
    HG_TRY(hg_cuda_select(base->queue->device, err));
    hg_checks *checks = base->queue->device->checks;
    HG_TRY(hg_checks_admit(checks, err));
    for (size_t i = first; checks && i < first + count; i++)
        if (program->gemms[i]) checks->steps++;
    HG_TRY(hg_cuda_check(hg_cuda_queue_start_timer(queue), "timing a program", err));
    if (count == program->count)
        HG_TRY(hg_cuda_check(cudaGraphLaunch(program->graph, queue->stream), "launching a program", err));
    else
        HG_TRY(launch_steps(program, first, count, NULL, err));
    return hg_cuda_check(hg_cuda_queue_stop_timer(queue), "timing a program", err);
}

/* The marks are nodes of a graph, so that the host's time to launch a short step is not taken for the card's. */
static hg_status run_marked(const cuda_program *program, cudaEvent_t *marks, uint64_t *step_ns, hg_error *err) {
    for (size_t i = 0; i <= program->count; i++)
        HG_TRY(hg_cuda_check(cudaEventCreateWithFlags(&marks[i], cudaEventDefault), "making a timer", err));
    cudaGraphExec_t graph = NULL;
    HG_TRY(record_graph(program, marks, &graph, err));
    hg_status status = hg_cuda_check(cudaGraphLaunch(graph, queue_of(program)->stream), "launching a program", err);
    uint64_t busy_ns = 0;
    if (status == HG_OK) status = hg_cuda_wait(program->base.queue, &busy_ns, err);
    cudaGraphExecDestroy(graph);
    for (size_t i = 0; i < program->count && status == HG_OK; i++) {
        float elapsed_ms = 0;
        status = hg_cuda_check(cudaEventElapsedTime(&elapsed_ms, marks[i], marks[i + 1]), "timing a step", err);
        step_ns[i] = (uint64_t)(elapsed_ms * 1e6);
    }
    return status;
}

hg_status hg_cuda_profile(hg_program *base, uint64_t *step_ns, hg_error *err) {
    const cuda_program *program = (const cuda_program *)base;
    HG_TRY(hg_cuda_select(base->queue->device, err));
    cudaEvent_t *marks = calloc(program->count + 1, sizeof(cudaEvent_t));
    if (!marks) return hg_fail(err, HG_NO_MEMORY, "no memory to time %zu steps", program->count);
    hg_status status = run_marked(program, marks, step_ns, err);
    for (size_t i = 0; i <= program->count; i++)
        if (marks[i]) cudaEventDestroy(marks[i]);
    free(marks);
    return status;
}
