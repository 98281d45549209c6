#include "models/split/pace.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/mix.h"
#include "gemm/hosted.h"
#include "gemm/slice.h"

/* Sizes grow fourfold, until one takes long enough to say how a large step would go. */
enum { FIRST_SIDE = 4, LAST_SIDE = 64, ENOUGH_NS = 40 * 1000 * 1000, MOST_ELEMENTS = 1 << 23, RUNS = 4 };

typedef struct {
    const hg_device *device;
    int64_t sizes[11];
} layer_shape;

typedef struct hg_known_pace {
    layer_shape shape;
    hg_pace pace;
    double threads;
    struct hg_known_pace *older;
} known_pace;

void hg_paces_fini(hg_paces *paces) {
    for (known_pace *each; (each = paces->newest); free(each)) paces->newest = each->older;
}

/* With side x side rows: a square image, or a signal if the kernel is one line high. */
static hg_step probe_of(const hg_weights *weights, const hg_packed *packed, int64_t side) {
    static char present;
    const bool is_signal = weights->kernel[0] == 1 && weights->kernel[1] > 1;
    hg_window w = {1, .output = {is_signal ? 1 : side, is_signal ? side * side : side}};
    for (int axis = 0; axis < 2; axis++) {
        w.input[axis] = w.output[axis] * weights->stride[axis];
        w.pad_before[axis] = (weights->kernel[axis] - 1) * weights->dilation[axis] / 2;
    }
    hg_step step = hg_gemm_step_for(weights, packed, side * side, &w);
    step.in[HG_GEMM_A].data = step.out.data = &present;
    return step;
}

static int64_t input_elements(const hg_step *step) {
    const hg_matrix_size size = hg_gemm_input_size(step);
    return size.rows * size.columns;
}

typedef struct {
    double rows, ns, busy_ns, host_ns;
} timing;

static hg_status time_probe(hg_queue *queue, hg_step step, hg_arena *arena, timing *out, hg_error *err) {
    const int64_t count = input_elements(&step);
    float *input = step.in[HG_GEMM_A].data = hg_arena_bytes(arena, count * sizeof *input, err);
    step.out.data = hg_arena_bytes(arena, step.gemm.m * step.gemm.n * sizeof *input, err);
    if (!input || !step.out.data) return HG_NO_MEMORY;
    for (int64_t i = 0; i < count; i++) input[i] = (float)(int32_t)hg_mix_bits((i + 1) * HG_MIX_STEP) * 0x1p-31f;
    uint64_t best_ns, busy_ns = 0;
    queue->host_ns = 0;
    HG_TRY(hg_hosted_run_alone(queue, &step, RUNS, &best_ns, &busy_ns, err));
    *out = (timing){(double)step.gemm.m, (double)best_ns, (double)busy_ns / RUNS, (double)queue->host_ns / RUNS};
    return HG_OK;
}

static hg_status measure(hg_queue *queue, const hg_weights *weights, const hg_packed *packed, hg_memory_budget *budget,
                         known_pace *out, hg_error *err) {
    timing before = {0}, last = {0};
    for (int64_t side = FIRST_SIDE; side <= LAST_SIDE && (before.rows == 0 || last.ns < ENOUGH_NS); side *= 2) {
        const hg_step step = probe_of(weights, packed, side);
        if (!queue->device->ops->supports(queue->device, &step)) break;
        if (last.rows > 0 && hg_max(input_elements(&step), step.gemm.m * step.gemm.n) > MOST_ELEMENTS) break;
        hg_arena arena = {.budget = budget};
        before = last;
        const hg_status status = time_probe(queue, step, &arena, &last, err);
        hg_arena_fini(&arena);
        HG_TRY(status);
    }
    if (last.rows == 0) return HG_OK;
    /* The line goes through the longer timing, and noise in the shorter cannot make rows free or starting negative. */
    const double mean_ns = last.ns / last.rows, slope_ns = (last.ns - before.ns) / (last.rows - before.rows);
    const double row_ns = fmin(fmax(slope_ns, mean_ns / 16), mean_ns);
    out->pace = (hg_pace){last.ns - row_ns * last.rows, row_ns, last.host_ns / last.rows};
    out->threads = fmax(floor(last.busy_ns / last.ns), 1);
    return HG_OK;
}

static bool recall(hg_paces *paces, known_pace *wanted) {
    pthread_mutex_lock(&paces->lock);
    const known_pace *each = paces->newest;
    while (each && memcmp(&each->shape, &wanted->shape, sizeof each->shape) != 0) each = each->older;
    if (each) *wanted = *each;
    pthread_mutex_unlock(&paces->lock);
    return each;
}

/* Without memory it is only timed again. */
static void remember(hg_paces *paces, const known_pace *found) {
    known_pace *kept = malloc(sizeof *kept);
    if (!kept) return;
    pthread_mutex_lock(&paces->lock);
    *kept = *found;
    kept->older = paces->newest;
    paces->newest = kept;
    pthread_mutex_unlock(&paces->lock);
}

hg_status hg_paces_find(hg_paces *paces, hg_device *device, const hg_weights *weights, const hg_packed *packed,
                        hg_memory_budget *budget, hg_pace *out, double *threads, hg_error *err) {
    const hg_weights *w = weights;
    known_pace found = {{device,
                         {packed->precision, w->is_windowed, w->groups, w->outputs, w->channels, w->kernel[0],
                          w->kernel[1], w->stride[0], w->stride[1], w->dilation[0], w->dilation[1]}},
                        .threads = 1};
    if (!recall(paces, &found)) {
        const uint64_t absences = hg_device_absences(device);
        hg_queue *queue;
        HG_TRY(device->ops->queue_create(device, &queue, err));
        const hg_status status = measure(queue, weights, packed, budget, &found, err);
        device->ops->queue_destroy(queue);
        HG_TRY(status);
        /* It was the CPU that was timed. Until more is known, the peer is taken to be like it. */
        if (hg_device_absences(device) != absences)
            found.pace.host_row_ns = 0;
        else
            remember(paces, &found);
    }
    *out = found.pace;
    *threads = found.threads;
    return HG_OK;
}
