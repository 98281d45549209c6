/* A plan is plain data: where each layer runs, and in what precision. Other steps follow their neighbours. */
#pragma once

#include "gemm/device.h"

/* The open devices. The first is the CPU. */
typedef struct {
    size_t count;
    hg_device *devices[HG_MAX_DEVICES];
} hg_device_list;

typedef struct {
    size_t device;          /* an index into the device list */
    hg_precision precision; /* one that the device has; a layer that cannot take it runs in a wider one */
} hg_placement;

typedef struct {
    char id[64];          /* for Helmgemm-Plan and the ledger: "cpu-f32" */
    size_t home_device;   /* runs a model that has no layers */
    hg_placement *layers; /* one for each of the model's layers */
} hg_plan;
