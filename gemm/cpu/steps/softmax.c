#include "gemm/cpu/steps/split.h"
#include "gemm/cpu/steps/strips.h"

enum { ELEMENT_COST = 8, ROW_COST = 256 };

static void run_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const hg_step_job *job = context;
    job->kernels->softmax_rows(job->step, first, end);
}

static void run_strips(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const hg_step_job *job = context;
    const hg_softmax_step *softmax = &job->step->softmax;
    for (int64_t index = first; index < end; index++) {
        hg_strip strip = hg_strip_at(job->step, &softmax->lanes, softmax->lanes.length, index);
        job->kernels->softmax_columns(&strip, softmax->is_log);
    }
}

static hg_status run_softmax(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)state, (void)err;
    const hg_lanes *lanes = &step->softmax.lanes;
    const hg_step_job job = {step, hg_step_kernels_for(cpu)};
    if (lanes->inner == 1)
        hg_cpu_split(cpu, lanes->outer, ROW_COST + lanes->length * ELEMENT_COST, run_rows, &job);
    else
        hg_cpu_split(cpu, hg_strip_count(lanes), hg_strip_elements(lanes) * ELEMENT_COST, run_strips, &job);
    return HG_OK;
}

const hg_cpu_executor hg_cpu_softmax = {hg_cpu_supports_f32, hg_cpu_no_scratch, hg_cpu_no_state, run_softmax};
