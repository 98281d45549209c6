/* Cases of depthwise and pool steps. */
#include <inttypes.h>
#include <math.h>

#include "tests/gemm/conformance/trial.h"

static void add_images(trial *t, const hg_window *w, int64_t channels) {
    trial_add_dense(t, 0, draw_real_type(t), w->images * w->input[0] * w->input[1] * channels);
    trial_add_dense(t, TRIAL_OUT, draw_real_type(t), w->images * w->output[0] * w->output[1] * channels);
    trial_fill(t, 0, 0, 2);
    trial_describe(t, "channels %" PRId64 " %s to %s", channels, hg_type_name(t->step.in[0].type),
                   hg_type_name(t->step.out.type));
}

/* `w` is the window of `part`. */
static void judge_last_image(trial *t, hg_step *part, hg_window *w, int64_t channels) {
    trial_advance(part, 0, (w->images - 1) * w->input[0] * w->input[1] * channels);
    trial_advance(part, TRIAL_OUT, (w->images - 1) * w->output[0] * w->output[1] * channels);
    w->images = 1;
    trial_judge_part(t, part);
}

void case_depthwise(trial *t) {
    t->step.kind = HG_STEP_DEPTHWISE;
    hg_depthwise_step *d = &t->step.depthwise;
    int64_t pad_after[2];
    d->window = draw_window(t, 8, 20, pad_after);
    d->channels = draw_size(t, 24, 100);
    d->activation = draw_activation(t);
    trial_describe(t, "activation %d", d->activation);
    int64_t taps = d->window.kernel[0] * d->window.kernel[1];
    add_images(t, &d->window, d->channels);
    trial_add_dense(t, HG_DEPTHWISE_WEIGHTS, HG_F32, taps * d->channels);
    trial_fill(t, HG_DEPTHWISE_WEIGHTS, 0, 1);
    if (!draw_one_in(t, 3)) {
        trial_add_dense(t, HG_DEPTHWISE_BIAS, HG_F32, d->channels);
        trial_fill(t, HG_DEPTHWISE_BIAS, 0, 1);
    }
    if (!trial_run(t)) return;
    trial_judge(t, (double)(taps + 2) * 0x1p-21, 1e-6);
    hg_step part = t->step;
    judge_last_image(t, &part, &part.depthwise.window, d->channels);
}

void case_pool(trial *t) {
    t->step.kind = HG_STEP_POOL;
    hg_pool_step *p = &t->step.pool;
    p->window = draw_window(t, 8, 24, p->pad_after);
    p->channels = draw_size(t, 24, 100);
    p->is_mean = draw_one_in(t, 2);
    p->counts_padding = draw_one_in(t, 2);
    /* A size that is rounded up lets the last window overhang even the padding. */
    for (int axis = 0; axis < 2; axis++) p->window.output[axis] += draw_one_in(t, 4);
    trial_describe(t, "mean %d counts padding %d output %" PRId64 "x%" PRId64, p->is_mean, p->counts_padding,
                   p->window.output[0], p->window.output[1]);
    add_images(t, &p->window, p->channels);
    if (draw_one_in(t, 3)) {
        trial_sprinkle(t, 0, 100, NAN);
        trial_sprinkle(t, 0, 100, -INFINITY);
    }
    if (!trial_run(t)) return;
    trial_judge(t, p->is_mean ? 1e-6 : 0, 0);
    hg_step part = t->step;
    judge_last_image(t, &part, &part.pool.window, p->channels);
}
