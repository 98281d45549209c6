/* What a model and an engine are made of. Only models/ includes this. */
#pragma once

#include "models/passes/sequences/ports.h"
#include "models/run/holdings.h"
#include "models/speech/whisper.h"
#include "models/split/pace.h"
#include "models/split/split.h"

/* Of an attention that has a cache. Other layers have no heads. */
typedef struct {
    int64_t heads, key_heads, depth;
    bool is_cross;
} hg_attention_size;

struct hg_model {
    hg_graph graph;
    /* An ONNX transformer once more, in sequence form, or else empty. A static value whose number both graphs have is
     * the same value, and a layer's number means the same layer, so the two share all that an engine holds. */
    hg_graph recognised;
    size_t layer_count;
    hg_layer *layers;
    hg_sequence_traits traits;
    hg_whisper_traits whisper;     /* zeroed for any other model */
    hg_token_ports token_ports;    /* of an ONNX graph that takes tokens */
    hg_attention_size *attentions; /* for each layer, if there is a graph in sequence form */
    hg_holdings *holdings;
    hg_paces *paces;
};

/* The graph that runs packed sequences, or NULL. */
static inline const hg_graph *hg_model_sequence_graph(const hg_model *model) {
    const hg_graph *graph = model->graph.is_sequence_form ? &model->graph : &model->recognised;
    return graph->is_sequence_form && (model->traits.kind != HG_SEQUENCES_NONE || model->whisper.frames) ? graph : NULL;
}

/* A static value that steps read as it is, such as a table of embeddings. */
typedef struct {
    size_t device, bytes;
    void *data;
} hg_resident;

/* Of a layer that has helpers. */
typedef struct {
    hg_team team;
    hg_holding *held[HG_MAX_DEVICES]; /* by the helpers */
} hg_shared_layer;

struct hg_engine {
    const hg_model *model;
    hg_arena arena;
    hg_plan plan;
    hg_device_list devices;
    hg_tally *tally;
    hg_packed **packed;       /* for each layer; NULL if it has no weights */
    hg_shared_layer **shared; /* for each layer; NULL if it has no helpers */
    size_t *node_devices[2];  /* for each node of the model's graph, and of its recognised one */
    hg_resident *residents;   /* for each value */
    const hg_packed **tied;   /* for each value: the layer in which a table is looked up, if it has no `data` */
    size_t resident_count, resident_bytes[HG_MAX_DEVICES];
    hg_holding **held; /* for each layer, and then for each value */
    bool has_read;     /* from the model's files, since no other engine held all that it needs */
    hg_engine *decode; /* with `decode_layers`: an engine that has them as its `layers`, and this one's tally */
    hg_observer observer;
};
