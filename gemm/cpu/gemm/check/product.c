#include "gemm/cpu/gemm/check/product.h"

#include <float.h>
#include <stdatomic.h>
#include <string.h>

enum { ITEM_VALUES = 32 << 10, FEWEST_GATHERED_ROWS = 256 };

/* Each pass counts rows through the whole batch. */
typedef struct {
    const hg_step *step;
    const hg_gemm_routines *routines;
    int64_t products, item_rows;
    double *checksums; /* s and then t, for each product */
    hg_threshold threshold;
    atomic_uint verdicts; /* a bit for each that a row got */
} product_job;

size_t hg_product_check_bytes(const hg_step *step) {
    return 2 * step->gemm.batch[0] * step->gemm.batch[1] * step->gemm.k * sizeof(double);
}

static char *element(const hg_step *step, const hg_operand *operand, int64_t product, int64_t row, int64_t column) {
    const int64_t *strides = operand->strides, inner = hg_max(step->gemm.batch[1], 1);
    const int64_t at =
        product / inner * strides[0] + product % inner * strides[1] + row * strides[2] + column * strides[3];
    return (char *)operand->data + at * (int64_t)hg_type_bytes(operand->type);
}

static double *sums_of(const product_job *job, int64_t product) {
    return job->checksums + 2 * product * job->step->gemm.k;
}

static void sum_b_rows(const product_job *job, int64_t product, int64_t first, int64_t count) {
    const hg_step *step = job->step;
    const hg_operand *b = &step->in[HG_GEMM_B];
    double *s = sums_of(job, product) + first, *t = s + step->gemm.k;
    if (b->strides[3] == 1 || step->gemm.n == 1) {
        for (int64_t i = 0; i < count; i++) {
            const hg_wide_sums sums =
                job->routines->weigh(element(step, b, product, first + i, 0), b->type, step->gemm.n, NULL, NULL);
            s[i] = sums.sum, t[i] = sums.size;
        }
        return;
    }
    memset(s, 0, count * sizeof *s), memset(t, 0, count * sizeof *t);
    for (int64_t column = 0; column < step->gemm.n; column++)
        job->routines->add_column(element(step, b, product, first, column), b->type, count, s, t);
}

static void sum_b(void *context, int64_t item, int thread) {
    (void)thread;
    const product_job *job = context;
    const int64_t k = job->step->gemm.k, end = hg_min((item + 1) * job->item_rows, job->products * k);
    for (int64_t row = item * job->item_rows, count; row < end; row += count) {
        count = hg_min(end - row, k - row % k);
        sum_b_rows(job, row / k, row % k, count);
    }
}

static hg_row_verdict judge_row(const product_job *job, int64_t product, int64_t row) {
    const hg_step *step = job->step;
    const hg_gemm_step *gemm = &step->gemm;
    const hg_operand *residual = &step->in[HG_GEMM_RESIDUAL];
    const hg_type type = step->out.type;
    const double *s = sums_of(job, product);
    const hg_wide_sums expected =
        job->routines->weigh(element(step, &step->in[HG_GEMM_A], product, row, 0), type, gemm->k, s, s + gemm->k);
    if (!(expected.size < job->threshold.largest)) return HG_VERDICT_RIGHT;
    const hg_wide_sums found =
        job->routines->weigh(element(step, &step->out, product, row, 0), type, gemm->n, NULL, NULL);
    hg_wide_sums added = {0};
    if (residual->data)
        added = job->routines->weigh(element(step, residual, product, row, 0), type, gemm->n, NULL, NULL);
    const double alpha = gemm->packed ? 1 : gemm->alpha;
    return hg_threshold_judge(&job->threshold, found.sum - added.sum - alpha * expected.sum,
                              fabs(alpha) * expected.size + added.size);
}

static void judge_rows(void *context, int64_t item, int thread) {
    (void)thread;
    product_job *job = context;
    const int64_t m = job->step->gemm.m, end = hg_min((item + 1) * job->item_rows, job->products * m);
    hg_row_verdict verdict = HG_VERDICT_RIGHT;
    for (int64_t row = item * job->item_rows; row < end; row++)
        verdict = hg_verdict_worse(verdict, judge_row(job, row / m, row % m));
    job->verdicts |= 1u << verdict;
}

hg_row_verdict hg_product_check(const hg_step *step, double *checksums, const hg_gemm_routines *routines,
                                hg_pool *pool) {
    const hg_gemm_step *gemm = &step->gemm;
    product_job job = {step, routines, gemm->packed ? 1 : gemm->batch[0] * gemm->batch[1],
                       .checksums = checksums ? checksums : step->scratch};
    job.threshold = step->out.type == HG_F64 ? hg_threshold_f64(gemm->k, gemm->n)
                                             : hg_threshold_f32(FLT_EPSILON / 2, gemm->k, gemm->n, 0);
    job.threshold.underflow *= fmaxf(1, fabsf(gemm->alpha));
    job.item_rows = hg_max(ITEM_VALUES / gemm->n, step->in[HG_GEMM_B].strides[3] == 1 ? 1 : FEWEST_GATHERED_ROWS);
    if (!checksums) hg_pool_run(pool, hg_divide_up(job.products * gemm->k, job.item_rows), sum_b, &job);
    job.item_rows = hg_divide_up(ITEM_VALUES, gemm->k + gemm->n);
    hg_pool_run(pool, hg_divide_up(job.products * gemm->m, job.item_rows), judge_rows, &job);
    if (job.verdicts >> HG_VERDICT_WRONG & 1) return HG_VERDICT_WRONG;
    return job.verdicts >> HG_VERDICT_DOUBTFUL & 1 ? HG_VERDICT_DOUBTFUL : HG_VERDICT_RIGHT;
}

static void activate_rows(void *context, int64_t item, int thread) {
    (void)thread;
    const product_job *job = context;
    const hg_step *step = job->step;
    const int64_t m = step->gemm.m, end = hg_min((item + 1) * job->item_rows, job->products * m);
    for (int64_t row = item * job->item_rows; row < end; row++)
        job->routines->activate(step->gemm.activation, (float *)element(step, &step->out, row / m, row % m, 0), 0, 1,
                                step->gemm.n);
}

void hg_product_activate(const hg_step *step, const hg_gemm_routines *routines, hg_pool *pool) {
    const hg_gemm_step *gemm = &step->gemm;
    product_job job = {step, routines, gemm->batch[0] * gemm->batch[1],
                       .item_rows = hg_divide_up(ITEM_VALUES, gemm->n)};
    hg_pool_run(pool, hg_divide_up(job.products * gemm->m, job.item_rows), activate_rows, &job);
}
