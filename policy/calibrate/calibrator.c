#include "policy/calibrate/calibrator.h"

#include "policy/calibrate/calibration.h"
#include "policy/calibrate/sketch.h"

struct hg_calibrator {
    hg_arena arena;
    const hg_model *model;
    hg_engine *engine;
    hg_queue *cpu;
    hg_sketch *sketches; /* for each layer */
};

static hg_status see(void *context, size_t layer, const hg_step *step, hg_error *err) {
    hg_calibrator *self = context;
    return hg_sketch_add(&self->sketches[layer], step, self->cpu, &self->arena, err);
}

static hg_status fill(hg_calibrator *self, const hg_device_list *devices, hg_error *err) {
    size_t count;
    hg_model_layers(self->model, &count);
    const hg_plan exact = {"cpu-f32", .layers = hg_arena_array(&self->arena, count, sizeof *exact.layers, err)};
    self->sketches = hg_arena_array(&self->arena, count, sizeof *self->sketches, err);
    if (!exact.layers || !self->sketches) return HG_NO_MEMORY;
    HG_TRY(devices->devices[0]->ops->queue_create(devices->devices[0], &self->cpu, err));
    HG_TRY(hg_engine_create(self->model, &exact, devices, &self->engine, err));
    hg_engine_observe(self->engine, (hg_observer){see, self});
    return HG_OK;
}

hg_status hg_calibrator_create(const hg_model *model, const hg_device_list *devices, hg_memory_budget *budget,
                               hg_calibrator **out, hg_error *err) {
    *out = NULL;
    hg_arena arena = {.budget = budget};
    hg_calibrator *self = hg_arena_array(&arena, 1, sizeof *self, err);
    if (!self) return HG_NO_MEMORY;
    *self = (hg_calibrator){arena, .model = model};
    const hg_status status = fill(self, devices, err);
    if (status == HG_OK)
        *out = self;
    else
        hg_calibrator_destroy(self);
    return status;
}

void hg_calibrator_destroy(hg_calibrator *calibrator) {
    if (!calibrator) return;
    hg_engine_destroy(calibrator->engine);
    if (calibrator->cpu) calibrator->cpu->device->ops->queue_destroy(calibrator->cpu);
    hg_arena arena = calibrator->arena;
    hg_arena_fini(&arena);
}

hg_engine *hg_calibrator_engine(hg_calibrator *calibrator) { return calibrator->engine; }

hg_status hg_calibrator_write(const hg_calibrator *calibrator, hg_arena *arena, const void **bytes, size_t *size,
                              hg_error *err) {
    size_t count;
    const hg_layer *layers = hg_model_layers(calibrator->model, &count);
    hg_arena scratch = {.budget = calibrator->arena.budget};
    hg_moments *moments = hg_arena_array(&scratch, count, sizeof *moments, err);
    hg_status status = moments ? HG_OK : HG_NO_MEMORY;
    for (size_t i = 0; i < count && status == HG_OK; i++)
        status = hg_sketch_moments(&calibrator->sketches[i], &scratch, &moments[i], err);
    if (status == HG_OK) status = hg_calibration_write(moments, layers, count, arena, bytes, size, err);
    hg_arena_fini(&scratch);
    return status;
}
