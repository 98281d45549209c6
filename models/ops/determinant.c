/* Determinants, by Gaussian elimination in FP64 with the largest pivot of each column. */
#include <math.h>

#include "gemm/reference.h"
#include "models/ops/compose.h"
#include "models/ops/op.h"

enum { LARGEST_SIDE = 1024, PRODUCT_COST = 8 };

static double eliminate(double *a, int64_t side, hg_pulse *pulse) {
    /* The exponent is kept apart, as the pivots' product may leave FP64's range and come back. */
    double fraction = 1;
    int exponent = 0;
    for (int64_t k = 0; k < side && fraction != 0 && hg_pulse_spend(pulse, PRODUCT_COST * (side - k) * (side - k));
         k++) {
        double *top = a + k * side, *best = top;
        for (double *row = top + side; row < a + side * side; row += side)
            if (fabs(row[k]) > fabs(best[k]) || isnan(row[k])) best = row;
        for (int64_t j = k; j < side && best != top; j++) {
            const double old = top[j];
            top[j] = best[j];
            best[j] = -old;
        }
        int added;
        fraction = frexp(fraction * top[k], &added);
        exponent += isfinite(fraction) ? added : 0;
        for (double *row = top + side; row < a + side * side; row += side) {
            const double factor = row[k] / top[k];
            for (int64_t j = k + 1; j < side; j++) row[j] -= factor * top[j];
        }
    }
    return ldexp(fraction, exponent);
}

static hg_status find_determinants(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    const int64_t side = step->host.parameters[0], size = side * side;
    double *matrix = range->scratch;
    for (int64_t m = range->first; m < range->end && hg_pulse_spend(range->pulse, size); m++) {
        for (int64_t i = 0; i < size; i++) matrix[i] = hg_reference_real(&step->in[0], m * size + i);
        hg_reference_set_real(&step->out, m, eliminate(matrix, side, range->pulse));
    }
    return HG_OK;
}

static hg_status lower_determinant(hg_lowering *at) {
    HG_TRY(hg_check_real(at, 0));
    HG_TRY(hg_check_rank(at, 0, 2, HG_MAX_RANK));
    hg_shape shape = at->in[0].shape;
    const int64_t side = shape.dims[shape.rank - 1];
    shape.dims[shape.rank - 2] = side;
    HG_TRY(hg_check_has_shape(at, 0, "the input", shape));
    if (side > LARGEST_SIDE)
        return hg_fail(at->err, HG_UNSUPPORTED, "a matrix has %" PRId64 " rows; the limit is %d", side, LARGEST_SIDE);
    shape.rank -= 2;
    const hg_host_call call = {find_determinants,
                               &side,
                               sizeof side,
                               hg_shape_elements(&shape),
                               (side + 16) * side * side,
                               side * side * sizeof(double),
                               .in = {at->in[0]},
                               .takes_pulse = true};
    at->kept_rows = shape.rank > 0;
    return hg_emit_host(at, &call, hg_view_type(&at->in[0]), &shape, &at->out[0]);
}

static const hg_op ops[] = {
    {"Det", {1, 1}, lower_determinant, .limits = "over 1,024 rows"},
};

const hg_op_family hg_determinant_ops = {ops, HG_COUNT(ops), "reductions"};
