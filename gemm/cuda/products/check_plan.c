/* Where a planned GEMM's check finds the operands that the products read, and their sums. */
#include <float.h>

#include "gemm/cuda/products/plan.h"

/* Tensor cores cut their sums short, and in fp8 keep only about 14 bits of them. */
static double rounding_unit(hg_precision precision) {
    if (precision == HG_PRECISION_F32) return FLT_EPSILON / 2;
    return precision == HG_PRECISION_FP8 ? 0x1p-13 : 0x1p-22;
}

static void choose_threshold(hg_cuda_row_check *check, const hg_gemm_step *gemm) {
    const hg_precision precision = check->a.precision;
    if (check->a.type == HG_F64)
        check->threshold = hg_threshold_f64(gemm->k, check->outputs);
    else if (precision == HG_PRECISION_INT8)
        check->threshold = (hg_threshold){.largest = INFINITY};
    else
        check->threshold = hg_threshold_f32(rounding_unit(precision), gemm->k, check->outputs, 0);
    check->threshold.underflow *= fmax(1, fabs(check->alpha));
    if (precision != HG_PRECISION_TF32) return;
    /* Whatever was not packed is rounded or cut short to tf32 out of sight. */
    check->activation_error = 0x1p-10;
    if (!gemm->packed) check->threshold.doubtful += 0x1p-9, check->threshold.wrong += 0x1p-9;
}

static hg_cuda_factors library_factors(const hg_blas_gemm *library, const hg_blas_matrix *matrix) {
    return (hg_cuda_factors){matrix->data, library->out_type == HG_F64 ? HG_F64 : hg_cuda_real_type(library->precision),
                             library->precision, matrix->pitch, matrix->batch_stride};
}

static void follow_tiles(hg_cuda_row_check *check, const hg_cuda_convolution *tiles) {
    const int64_t bytes = hg_cuda_element_bytes(tiles->precision);
    check->a = (hg_cuda_factors){tiles->pixels, hg_cuda_real_type(tiles->precision), tiles->precision,
                                 tiles->pixel_bytes / bytes, 0};
    check->window = tiles->window;
    check->groups = tiles->groups, check->outputs = tiles->outputs;
    check->cell = tiles->cell_bytes / bytes, check->last_cell = tiles->last_cell_bytes / bytes;
}

void hg_cuda_plan_check(hg_cuda_plan *plan, const hg_step *step) {
    const hg_gemm_step *gemm = &step->gemm;
    const hg_cuda_weights *weights = (const hg_cuda_weights *)gemm->packed;
    const bool is_f64 = step->out.type == HG_F64;
    hg_cuda_row_check *check = &plan->check;
    *check = (hg_cuda_row_check){.window = {gemm->m, {1, 1}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, {0, 0}},
                                 .batch = weights ? 1 : plan->library.batch,
                                 .groups = 1,
                                 .outputs = gemm->n,
                                 .cell = gemm->k,
                                 .last_cell = gemm->k,
                                 .depth = weights && !is_f64 ? weights->row_pitch : gemm->k,
                                 .sums = is_f64 ? step->out : plan->finishing.sums,
                                 .splits = is_f64 ? 1 : plan->finishing.splits,
                                 .alpha = weights ? 1 : gemm->alpha};
    const hg_operand *few = &plan->few_rows.a;
    if (plan->route == HG_CUDA_BY_TILES)
        follow_tiles(check, &plan->tiles);
    else if (plan->route == HG_CUDA_BY_BLOCKS)
        check->a = (hg_cuda_factors){few->data, few->type, plan->blocks->precision, few->strides[2], 0};
    else
        check->a = library_factors(&plan->library, &plan->library.a);
    choose_threshold(check, gemm);
    if (weights) {
        check->checksums = weights->checksums;
        return;
    }
    check->b = library_factors(&plan->library, &plan->library.b);
    check->is_b_depth_major = plan->library.is_b_depth_major;
    check->checksums = step->scratch ? (double *)((char *)step->scratch + plan->scratch_bytes) : NULL;
    plan->scratch_bytes += 2 * check->batch * check->depth * sizeof(double);
}
