/* What a model and an engine are made of. Only models/ includes this. */
#pragma once

#include "models/engine.h"
#include "models/graph/graph.h"

struct hg_model {
    hg_graph graph;
    size_t layer_count;
    hg_layer *layers;
};

/* A static value that steps read as it is, such as a table of embeddings. */
typedef struct {
    size_t device, bytes;
    void *data;
} hg_resident;

struct hg_engine {
    const hg_model *model;
    hg_arena arena;
    hg_plan plan;
    hg_device_list devices;
    hg_packed **packed;     /* for each layer; NULL if it has no weights */
    size_t *node_devices;   /* for each node */
    hg_resident *residents; /* for each value */
    size_t resident_bytes[HG_MAX_DEVICES];
};
