/* Depthwise convolutions and pools. */
#include "gemm/cpu/steps/kernels.h"
#include "gemm/cpu/steps/split.h"

static void run_pixels(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const hg_step_job *job = context;
    job->kernels->slide(job->step, first, end);
}

static hg_status run_window(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)state;
    bool is_pool = step->kind == HG_STEP_POOL;
    const hg_window *w = is_pool ? &step->pool.window : &step->depthwise.window;
    int64_t lanes = hg_round_up(is_pool ? step->pool.channels : step->depthwise.channels, HG_WIDEST_VECTOR);
    int64_t taps = hg_min(w->kernel[0], w->input[0]) * hg_min(w->kernel[1], w->input[1]);
    return hg_cpu_split_while_wanted(cpu, w->images * w->output[0] * w->output[1], lanes * (taps + 2) / 2, run_pixels,
                                     &(hg_step_job){step, hg_step_kernels_for(cpu)}, err);
}

const hg_cpu_executor hg_cpu_depthwise = {hg_cpu_supports_f32, hg_cpu_no_scratch, hg_cpu_no_state, run_window};
const hg_cpu_executor hg_cpu_pool = {hg_cpu_supports_f32, hg_cpu_no_scratch, hg_cpu_no_state, run_window};
