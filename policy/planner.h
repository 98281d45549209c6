/* Makes and changes plans. A plan's id follows from what it does: "cuda:0-bf16" when all layers are placed alike, and
 * otherwise "mixed-" and a hash. With a calibration the first has a hash too. Sets of devices have a bit for each index
 * of the device list. */
#pragma once

#include "policy/pins.h"

enum { HG_CPU_DEVICE = 0 };

/* The devices, and what is left of them. */
typedef struct {
    const hg_device_list *devices;
    size_t taken_bytes[HG_MAX_DEVICES];  /* by the models placed so far */
    const hg_memory_budget *host_budget; /* or NULL */
} hg_machine;

/* The CPU's is what its budget has left, or SIZE_MAX if it has none. */
size_t hg_machine_free_bytes(const hg_machine *machine, size_t device);

/* Sets the plan's `id` and `home_device` from the rest of it. */
void hg_plan_name(hg_plan *plan, size_t layer_count, const hg_device_list *devices);

/* A plan with the layers that it places. */
typedef struct {
    hg_plan plan;
    const hg_layer *layers;
    size_t layer_count;
    const hg_device_list *devices;
} hg_draft;

/* Follows `pins`, which have passed hg_pins_check. With no --device, layers go to the card that has the precision and
 * the most memory left, or else to the CPU. */
HG_MUST_CHECK hg_status hg_draft_init(hg_draft *draft, const hg_layer *layers, size_t layer_count, const hg_pins *pins,
                                      const hg_machine *machine, hg_error *err);
/* The same plan with all of it on one device. A layer whose precision is lacking there gets f32. */
HG_MUST_CHECK hg_status hg_draft_init_moved(hg_draft *draft, const hg_draft *original, size_t device, hg_error *err);
void hg_draft_fini(hg_draft *draft);

uint32_t hg_draft_devices(const hg_draft *draft);
size_t hg_draft_layers_on(const hg_draft *draft, size_t device);
/* About how much its layers' weights take on one device. */
size_t hg_draft_weight_bytes(const hg_draft *draft, size_t device);

/* Moves a card's last layers to the CPU, at least one, until its weights take no more than `bytes`. Taking them from
 * the end keeps the run to one transfer. */
void hg_draft_spill(hg_draft *draft, size_t card, size_t bytes);
