#include "gemm/cuda/products/gemm.h"

#include <stdlib.h>

#include "gemm/cuda/products/plan.h"

/* cuBLASLt and our kernels count rows, columns and coordinates in 32 bits. */
enum { MAX_COUNT = 1 << 30, MAX_DEPTH = 1 << 26 };

struct hg_cuda_gemm {
    const hg_cuda_device *device;
    const hg_step *step;
    bool is_cautious;
    hg_cuda_plan plan;
    hg_blas_call call;
};

static bool window_fits(const hg_window *window) {
    for (int axis = 0; axis < 2; axis++) {
        double reach = (double)window->output[axis] * (double)window->stride[axis] +
                       (double)window->kernel[axis] * (double)window->dilation[axis];
        if (reach > MAX_COUNT || window->input[axis] > MAX_COUNT || llabs(window->pad_before[axis]) > MAX_COUNT / 2)
            return false;
    }
    return window->kernel[0] * window->kernel[1] <= MAX_DEPTH / HG_CUDA_CHUNK_BYTES;
}

bool hg_cuda_gemm_supports(const hg_step *step) {
    const hg_gemm_step *gemm = &step->gemm;
    const hg_operand *operands[] = {&step->in[HG_GEMM_A], &step->in[HG_GEMM_B], &step->in[HG_GEMM_RESIDUAL],
                                    &step->out};
    for (size_t i = 0; i < HG_COUNT(operands); i++)
        if (operands[i]->data && operands[i]->type > HG_BF16 && !hg_gemm_is_plain_f64(step)) return false;
    if (gemm->is_gated || gemm->m > MAX_COUNT || gemm->n > MAX_COUNT || gemm->k > MAX_DEPTH) return false;
    if (gemm->is_windowed) return window_fits(&gemm->window);
    return gemm->packed || gemm->batch[0] * gemm->batch[1] <= MAX_COUNT;
}

static void plan_step(hg_cuda_plan *plan, const hg_cuda_device *device, const hg_step *step, bool is_cautious) {
    hg_cuda_plan_gemm(plan, device, step, is_cautious);
    if (device->base.checks) hg_cuda_plan_check(plan, step);
}

size_t hg_cuda_gemm_scratch_bytes(const hg_cuda_device *device, const hg_step *step) {
    hg_step unplaced = *step;
    unplaced.scratch = NULL;
    hg_cuda_plan first, cautious;
    plan_step(&first, device, &unplaced, false);
    plan_step(&cautious, device, &unplaced, true);
    return first.scratch_bytes > cautious.scratch_bytes ? first.scratch_bytes : cautious.scratch_bytes;
}

static hg_status prepare(hg_cuda_gemm *gemm, bool is_cautious, hg_error *err) {
    hg_blas_call_fini(&gemm->call);
    gemm->is_cautious = is_cautious;
    plan_step(&gemm->plan, gemm->device, gemm->step, is_cautious);
    if (gemm->plan.route != HG_CUDA_BY_LIBRARY) return HG_OK;
    return hg_blas_call_init(&gemm->call, gemm->device->blas, &gemm->plan.library, err);
}

hg_status hg_cuda_gemm_create(const hg_cuda_device *device, const hg_step *step, hg_cuda_gemm **out, hg_error *err) {
    *out = NULL;
    hg_cuda_gemm *gemm = calloc(1, sizeof *gemm);
    if (!gemm) return hg_fail(err, HG_NO_MEMORY, "no memory to plan a GEMM");
    gemm->device = device;
    gemm->step = step;
    hg_status status = prepare(gemm, false, err);
    if (status == HG_UNSUPPORTED) status = prepare(gemm, true, err);
    if (status == HG_OK)
        *out = gemm;
    else
        free(gemm);
    return status;
}

void hg_cuda_gemm_destroy(hg_cuda_gemm *gemm) {
    if (!gemm) return;
    hg_blas_call_fini(&gemm->call);
    free(gemm);
}

static hg_status multiply(const hg_cuda_gemm *gemm, const hg_cuda_target *target, void *workspace, hg_error *err) {
    const hg_cuda_plan *plan = &gemm->plan;
    if (plan->route == HG_CUDA_BY_TILES) return hg_cuda_check(hg_cuda_convolve(target, &plan->tiles), "launching", err);
    if (plan->route == HG_CUDA_BY_BLOCKS)
        return hg_cuda_check(hg_cuda_multiply_blocks(target, plan->blocks, &plan->few_rows.a, plan->few_rows.rows,
                                                     plan->few_rows.depth, &plan->few_rows.epilogue),
                             "launching", err);
    if (plan->blocks)
        HG_TRY(
            hg_cuda_check(hg_cuda_widen_blocks(target, plan->blocks, plan->library.b.data), "widening weights", err));
    return hg_blas_launch(&gemm->call, target->stream, workspace, err);
}

static hg_status launch_plan(const hg_cuda_gemm *gemm, const hg_cuda_target *target, void *workspace, hg_error *err) {
    const hg_cuda_plan *plan = &gemm->plan;
    for (int i = 0; i < plan->staging_count; i++)
        HG_TRY(hg_cuda_check(hg_cuda_stage(target, &plan->stagings[i]), "staging an operand", err));
    HG_TRY(multiply(gemm, target, workspace, err));
    if (gemm->device->base.checks) HG_TRY(hg_cuda_check(hg_cuda_check_rows(target, &plan->check), "checking", err));
    if (!plan->needs_finishing) return HG_OK;
    return hg_cuda_check(hg_cuda_finish(target, &plan->finishing), "finishing", err);
}

hg_status hg_cuda_gemm_launch(hg_cuda_gemm *gemm, const hg_cuda_target *target, void *workspace, hg_error *err) {
    hg_status status = launch_plan(gemm, target, workspace, err);
    if (status != HG_UNSUPPORTED || gemm->is_cautious || gemm->plan.route != HG_CUDA_BY_LIBRARY) return status;
    /* What was launched before the refusal has written only to the scratch. */
    HG_TRY(prepare(gemm, true, err));
    return launch_plan(gemm, target, workspace, err);
}
