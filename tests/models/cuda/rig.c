#include "tests/models/cuda/rig.h"

#include <math.h>
#include <stdlib.h>

#include "gemm/cpu/device.h"
#include "tests/support/module.h"
#include "tests/support/tensor_text.h"

void rig_open(const char *module, hg_device_list *devices) {
    hg_error err;
    test_require(hg_cpu_open(&(hg_cpu_options){0}, &devices->devices[RIG_CPU], &err), &err);
    devices->count = RIG_CARD + test_open_module(module, devices->devices + RIG_CARD, HG_MAX_DEVICES - RIG_CARD);
}

void rig_close(hg_device_list *devices) {
    for (size_t i = 0; i < devices->count; i++) devices->devices[i]->ops->destroy(devices->devices[i]);
    devices->count = 0;
}

rig_placed rig_place(const hg_model *model, const hg_device_list *devices, rig_layout layout) {
    size_t layers;
    hg_model_layers(model, &layers);
    hg_plan plan = {.id = "rig", .home_device = layout.devices[0], .layers = calloc(layers, sizeof *plan.layers)};
    if (!plan.layers) abort();
    for (size_t i = 0; i < layers; i++) {
        size_t device = layout.devices[i * layout.stretches / layers % 2];
        plan.layers[i] = (hg_placement){device, device == RIG_CPU ? HG_PRECISION_F32 : layout.precision};
    }
    rig_placed placed = {.model = model};
    hg_error err;
    test_require(hg_engine_create(model, &plan, devices, &placed.engine, &err), &err);
    test_require(hg_runner_create(placed.engine, &placed.runner, &err), &err);
    free(plan.layers);
    return placed;
}

void rig_release(rig_placed *placed) {
    hg_runner_destroy(placed->runner);
    hg_engine_destroy(placed->engine);
}

hg_job rig_run(const rig_placed *placed, const hg_tensor *inputs, hg_arena *arena) {
    hg_job job = {.inputs = inputs, .arena = arena};
    test_require(hg_model_check_inputs(placed->model, inputs, &job.error), &job.error);
    hg_runner_run(placed->runner, &(hg_job *){&job}, 1);
    test_require(job.status, &job.error);
    return job;
}

double rig_error(const hg_model *model, const hg_tensor *actual, const hg_tensor *expected) {
    size_t outputs;
    hg_model_outputs(model, &outputs);
    double largest = 0;
    for (size_t i = 0; i < outputs; i++) largest = fmax(largest, test_tensor_error(&actual[i], &expected[i]));
    return largest;
}

double rig_error_limit(hg_precision precision) {
    static const double limits[HG_PRECISION_COUNT] = {
        [HG_PRECISION_F32] = 1e-4, [HG_PRECISION_TF32] = 5e-3, [HG_PRECISION_F16] = 5e-3, [HG_PRECISION_BF16] = 4e-2,
        [HG_PRECISION_FP8] = 0.3,  [HG_PRECISION_INT8] = 0.3,  [HG_PRECISION_W8] = 6e-2,  [HG_PRECISION_W4] = 0.6,
    };
    return limits[precision];
}
