/* The reference's steps that work along one axis of a dense tensor. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "gemm/reference_parts.h"

/* The elements at first, first + stride and so on, below `end`. */
typedef struct {
    int64_t first, stride, end, length;
} lane;

static lane lane_at(const hg_lanes *lanes, int64_t index) {
    int64_t span = lanes->length * lanes->inner, first = index / lanes->inner * span + index % lanes->inner;
    return (lane){first, lanes->inner, first + span, lanes->length};
}

static double fold_reals(const hg_operand *x, lane l, hg_function function) {
    double total = hg_reference_real(x, l.first);
    for (int64_t at = l.first + l.stride; at < l.end; at += l.stride)
        total = hg_reference_real_function(function, total, hg_reference_real(x, at));
    return total;
}

static int64_t fold_integers(const hg_operand *x, lane l, hg_function function) {
    int64_t total = hg_reference_integer(x, l.first);
    for (int64_t at = l.first + l.stride; at < l.end; at += l.stride)
        total = hg_reference_integer_function(function, total, hg_reference_integer(x, at));
    return total;
}

static void norm_lane(const hg_step *step, lane l) {
    const hg_operand *x = &step->in[HG_NORM_X], *scale = &step->in[HG_NORM_SCALE], *shift = &step->in[HG_NORM_SHIFT];
    double mean = step->norm.is_rms ? 0 : fold_reals(x, l, HG_FN_ADD) / (double)l.length, squares = 0;
    for (int64_t at = l.first; at < l.end; at += l.stride) {
        double distance = hg_reference_real(x, at) - mean;
        squares += distance * distance;
    }
    double deviation = sqrt(squares / (double)l.length + step->norm.epsilon);
    for (int64_t i = 0, at = l.first; i < l.length; i++, at += l.stride) {
        double value = (hg_reference_real(x, at) - mean) / deviation;
        if (scale->data) value *= hg_reference_real(scale, i);
        if (shift->data) value += hg_reference_real(shift, i);
        hg_reference_set_real(&step->out, at, value);
    }
}

void hg_reference_norm(const hg_step *step) {
    const hg_lanes *lanes = &step->norm.lanes;
    for (int64_t i = 0; i < lanes->outer * lanes->inner; i++) norm_lane(step, lane_at(lanes, i));
}

static void softmax_lane(const hg_step *step, lane l) {
    const hg_operand *x = &step->in[0];
    double largest = fold_reals(x, l, HG_FN_MAX), lesser = 0, ties = 0;
    for (int64_t at = l.first; at < l.end; at += l.stride) {
        double lowered = hg_reference_real(x, at) - largest;
        *(lowered == 0 ? &ties : &lesser) += exp(lowered);
    }
    double sum = lesser + ties, log_sum = log1p(lesser + (ties - 1));
    for (int64_t at = l.first; at < l.end; at += l.stride) {
        double lowered = hg_reference_real(x, at) - largest;
        hg_reference_set_real(&step->out, at, step->softmax.is_log ? lowered - log_sum : exp(lowered) / sum);
    }
}

void hg_reference_softmax(const hg_step *step) {
    const hg_lanes *lanes = &step->softmax.lanes;
    for (int64_t i = 0; i < lanes->outer * lanes->inner; i++) softmax_lane(step, lane_at(lanes, i));
}

/* Whether element `a` is a strictly better maximum, or minimum, than element `b`. */
static bool beats(const hg_operand *x, int64_t a, int64_t b, bool wants_largest) {
    if (x->type == HG_I64) {
        int64_t first = hg_reference_integer(x, a), second = hg_reference_integer(x, b);
        return wants_largest ? first > second : first < second;
    }
    double first = hg_reference_real(x, a), second = hg_reference_real(x, b);
    if (isnan(first) || isnan(second)) return !isnan(second);
    return wants_largest ? first > second : first < second;
}

static int64_t best_index(const hg_step *step, lane l) {
    bool wants_largest = step->reduce.reduction == HG_REDUCE_ARG_MAX;
    int64_t best = l.first;
    for (int64_t at = l.first; at < l.end; at += l.stride)
        if (step->reduce.picks_last ? !beats(step->in, best, at, wants_largest)
                                    : beats(step->in, at, best, wants_largest))
            best = at;
    return (best - l.first) / l.stride;
}

static void running_sum(const hg_step *step, lane l) {
    double real = 0;
    uint64_t integer = 0;
    for (int64_t at = l.first; at < l.end; at += l.stride) {
        if (step->in[0].type == HG_I64) {
            integer += (uint64_t)hg_reference_integer(step->in, at);
            hg_reference_set_integer(&step->out, at, (int64_t)integer);
        } else {
            real += hg_reference_real(step->in, at);
            hg_reference_set_real(&step->out, at, real);
        }
    }
}

void hg_reference_reduce(const hg_step *step) {
    static const hg_function folds[] = {[HG_REDUCE_SUM] = HG_FN_ADD,
                                        [HG_REDUCE_MEAN] = HG_FN_ADD,
                                        [HG_REDUCE_PRODUCT] = HG_FN_MUL,
                                        [HG_REDUCE_MAX] = HG_FN_MAX,
                                        [HG_REDUCE_MIN] = HG_FN_MIN};
    const hg_lanes *lanes = &step->reduce.lanes;
    hg_reduction reduction = step->reduce.reduction;
    int64_t divisor = reduction == HG_REDUCE_MEAN ? lanes->length : 1;
    for (int64_t i = 0; i < lanes->outer * lanes->inner; i++) {
        lane l = lane_at(lanes, i);
        if (reduction == HG_REDUCE_RUNNING_SUM)
            running_sum(step, l);
        else if (reduction == HG_REDUCE_ARG_MAX || reduction == HG_REDUCE_ARG_MIN)
            hg_reference_set_integer(&step->out, i, best_index(step, l));
        else if (step->in[0].type == HG_I64)
            hg_reference_set_integer(&step->out, i, fold_integers(step->in, l, folds[reduction]) / divisor);
        else
            hg_reference_set_real(&step->out, i, fold_reals(step->in, l, folds[reduction]) / (double)divisor);
    }
}

hg_status hg_reference_gather(const hg_step *step, hg_error *err) {
    const hg_lanes *lanes = &step->gather.lanes;
    size_t row_bytes = lanes->inner * hg_type_bytes(step->out.type);
    const char *table = step->in[HG_GATHER_TABLE].data;
    char *out = step->out.data;
    for (int64_t outer = 0; outer < lanes->outer; outer++, table += lanes->length * row_bytes) {
        for (int64_t i = 0; i < step->gather.index_count; i++, out += row_bytes) {
            int64_t index = hg_reference_integer(&step->in[HG_GATHER_INDICES], i);
            if (index < -lanes->length || index >= lanes->length)
                return hg_fail(err, HG_INVALID, "%s: index %" PRId64 " is outside %" PRId64 " to %" PRId64, step->name,
                               index, -lanes->length, lanes->length - 1);
            memcpy(out, table + (index < 0 ? index + lanes->length : index) * row_bytes, row_bytes);
        }
    }
    return HG_OK;
}
