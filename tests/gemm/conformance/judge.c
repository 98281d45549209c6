/* Compares what a device gave with the reference, and with what its twin gives. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "gemm/reference.h"
#include "gemm/reference_parts.h"
#include "tests/gemm/conformance/trial.h"

double type_rounding(hg_type type) {
    return type == HG_BF16 ? 0x1p-8 : type == HG_F16 ? 0x1p-11 : type == HG_F32 ? 0x1p-24 : 0x1p-53;
}

double precision_rounding(hg_precision precision) {
    static const double roundings[HG_PRECISION_COUNT] = {
        [HG_PRECISION_F32] = 0x1p-24,    [HG_PRECISION_TF32] = 0x1p-10, /* may truncate */
        [HG_PRECISION_F16] = 0x1p-11,    [HG_PRECISION_BF16] = 0x1p-8,  [HG_PRECISION_FP8] = 16.0 / 448,
        [HG_PRECISION_INT8] = 0.5 / 127, [HG_PRECISION_W8] = 0.5 / 127, [HG_PRECISION_W4] = 0.5 / 7};
    return roundings[precision];
}

bool trial_run(trial *t) {
    hg_error err;
    hg_status status = trial_execute(t, t->device, &t->step, &t->result, &err);
    return !t->is_declined && trial_ok(t, status, &err);
}

static bool is_untouched(const char *element, size_t bytes) {
    return (unsigned char)*element == TRIAL_UNTOUCHED && memcmp(element, element + 1, bytes - 1) == 0;
}

static bool is_near(double got, double wanted, double allowed) {
    if (isnan(wanted)) return isnan(got);
    return got == wanted || (isfinite(wanted) && fabs(got - wanted) <= allowed);
}

void trial_judge(trial *t, double absolute, double relative) {
    hg_error err;
    for (int64_t i = 0; i < trial_run_count(t); i++) {
        const hg_step run = trial_run_of(t, &t->step, i);
        if (!trial_ok(t, hg_reference_run(&run, t->weights, &err), &err)) return;
    }
    const trial_buffer *out = &t->buffers[TRIAL_OUT];
    hg_type type = t->step.out.type;
    const hg_operand result = {.data = t->result, .type = type}, expected = {.data = out->bytes, .type = type};
    if (absolute > 0 || relative > 0) {
        relative += 2 * type_rounding(type);
        absolute += type == HG_F16 ? 0x1p-24 : 0;
    }
    size_t bytes = hg_type_bytes(type);
    int64_t wrong = 0, first = 0;
    for (int64_t at = out->count - 1; at >= 0; at--) {
        bool is_right;
        if (!out->is_used[at]) {
            is_right = is_untouched(t->result + at * bytes, bytes);
        } else if (hg_type_is_float(type)) {
            double wanted = hg_reference_real(&expected, at);
            is_right =
                is_near(hg_reference_real(&result, at), wanted, t->slack[at] + absolute + relative * fabs(wanted));
        } else {
            is_right = hg_reference_integer(&result, at) == hg_reference_integer(&expected, at);
        }
        wrong += !is_right;
        if (!is_right) first = at;
    }
    if (wrong == 0) return;
    double wanted = hg_reference_real(&expected, first);
    trial_fail(t, "%" PRId64 " of %" PRId64 " are wrong; element %" PRId64 "%s is %.10g%s, not %.10g within %.3g",
               wrong, out->count, first, out->is_used[first] ? "" : " (a gap)", hg_reference_real(&result, first),
               is_untouched(t->result + first * bytes, bytes) ? " (unwritten)" : "", wanted,
               t->slack[first] + absolute + relative * fabs(wanted));
}

static void judge_bits(trial *t, hg_device *device, hg_step *step, const char *what) {
    hg_error err;
    char *bits;
    if (!trial_ok(t, trial_execute(t, device, step, &bits, &err), &err)) return;
    const hg_operand first = {.data = t->result, .type = step->out.type}, second = {.data = bits, .type = first.type};
    size_t bytes = hg_type_bytes(first.type);
    bool wrote_any = false;
    for (int64_t at = 0; at < t->buffers[TRIAL_OUT].count; at++) {
        bool is_same = memcmp(bits + at * bytes, t->result + at * bytes, bytes) == 0;
        if (!is_same && step != &t->step && is_untouched(bits + at * bytes, bytes)) continue;
        wrote_any |= t->buffers[TRIAL_OUT].is_used[at];
        if (is_same || (isnan(hg_reference_real(&first, at)) && isnan(hg_reference_real(&second, at)))) continue;
        trial_fail(t, "element %" PRId64 " is %a, but %a %s", at, hg_reference_real(&first, at),
                   hg_reference_real(&second, at), what);
        return;
    }
    if (!wrote_any) trial_fail(t, "nothing was written %s", what);
}

void trial_judge_again(trial *t, hg_device *device, const char *what) {
    if (t->twin) judge_bits(t, device, &t->step, what);
}

void trial_judge_part(trial *t, hg_step *part) {
    trial_judge_again(t, t->twin, t->device->is_host ? "on another count of threads" : "on the CPU");
    if (t->twin) judge_bits(t, t->twin, part, "in a part of the step run alone");
}
