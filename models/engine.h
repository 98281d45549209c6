/* A model made ready under one plan: weights packed and constants resident, so the model's files are no longer needed.
 * Engines of one model share the weights and constants that they place alike. Safe from any thread. */
#pragma once

#include "models/model.h"
#include "models/plan.h"
#include "models/run/tally.h"

typedef struct hg_engine hg_engine;

/* Reads the weights that no other engine holds, one layer at a time. Fails with HG_IO if their file has changed since
 * the model was loaded, and with HG_NO_MEMORY, naming the device, if they do not fit. Copies the plan and the list; the
 * model, the devices and the calibration outlive the engine. */
HG_MUST_CHECK hg_status hg_engine_create(const hg_model *model, const hg_plan *plan, const hg_device_list *devices,
                                         hg_engine **out, hg_error *err);
void hg_engine_destroy(hg_engine *engine);

const hg_plan *hg_engine_plan(const hg_engine *engine);
/* What all its runners have done. */
hg_tally *hg_engine_tally(const hg_engine *engine);
/* Packed weights and constants on one device of the list, whether or not another engine shares them. */
size_t hg_engine_resident_bytes(const hg_engine *engine, size_t device);

/* What a layer's weights were really packed as. NULL if it has none. */
const hg_packed *hg_engine_packed(const hg_engine *engine, hg_phase phase, size_t layer);

/* `see` is shown each GEMM with packed weights that the CPU is about to run. Its failure fails the run. */
typedef struct {
    hg_status (*see)(void *context, size_t layer, const hg_step *step, hg_error *err);
    void *context;
} hg_observer;

/* Before anything runs the engine. */
void hg_engine_observe(hg_engine *engine, hg_observer observer);

typedef struct {
    size_t host_bytes;      /* what hg_engine_resident_bytes would say of the CPU */
    size_t peak_host_bytes; /* the most at any time while the engine is made */
} hg_engine_size;

/* Reads no weights. It leaves out padding, so it is a little low for small layers, and it cannot know of f32
 * weights that a device finds it can hold in 16 bits. */
hg_engine_size hg_engine_estimate(const hg_model *model, const hg_plan *plan);
