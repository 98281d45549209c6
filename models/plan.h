/* A plan is plain data: where each layer runs, and in what precision. Other steps follow their neighbours.
 *
 * The precision of an attention that has a cache is also that cache's: f32 for f32, and 16 bits for any other. Small
 * and large batches are placed apart by giving them an engine each; the two share what they have in common. */
#pragma once

#include "base/arena.h"
#include "gemm/device.h"

/* It rises whenever a plan's answers change on the same hardware, so stored plans are kept by it. */
enum { HG_NUMERICS_VERSION = 4 };

/* The open devices. The first is the CPU. */
typedef struct {
    size_t count;
    hg_device *devices[HG_MAX_DEVICES];
} hg_device_list;

typedef struct {
    size_t device;          /* an index into the device list */
    hg_precision precision; /* one that the device has; a layer that cannot take it runs in a wider one */
} hg_placement;

/* The tokens that a model generated are decoded, and all other work is prefill. */
typedef enum { HG_PHASE_PREFILL, HG_PHASE_DECODE, HG_PHASE_COUNT } hg_phase;

/* What real inputs of one model were seen to be like. With it, the CPU rounds to int8, w8 and w4 with less error. */
typedef struct {
    uint64_t id;              /* a hash of the contents; never zero */
    const hg_moments *layers; /* one for each of the model's layers */
} hg_calibration;

typedef struct {
    char id[64];          /* for Helmgemm-Plan and the ledger: "cpu-f32" */
    size_t home_device;   /* runs a model that has no layers */
    hg_placement *layers; /* one for each of the model's layers */
    /* Likewise for decoding, or NULL for the same. Only for a model that hg_model_has_phases. An attention that has a
     * cache is placed by `layers` in both phases. */
    hg_placement *decode_layers;
    const hg_calibration *calibration; /* or NULL */
    /* NULL, or for each layer of `layers`: a bit for each device that shares its rows with the CPU, where it is placed.
     * How many rows each gets follows from their speeds and the step's size, and may be none. */
    uint32_t *helpers;
} hg_plan;

static inline uint32_t hg_plan_helpers(const hg_plan *plan, hg_phase phase, size_t layer) {
    return plan->helpers && (phase == HG_PHASE_PREFILL || !plan->decode_layers) ? plan->helpers[layer] : 0;
}

static inline hg_placement hg_plan_placement(const hg_plan *plan, hg_phase phase, size_t layer) {
    return (phase == HG_PHASE_DECODE && plan->decode_layers ? plan->decode_layers : plan->layers)[layer];
}

/* The copy's placements are in `arena`, and it points to the same calibration. */
HG_MUST_CHECK hg_status hg_plan_copy(const hg_plan *plan, size_t layer_count, hg_arena *arena, hg_plan *out,
                                     hg_error *err);
