/* The ways to run sequences that stand behind models/text/forward.h. Only models/ includes this. */
#pragma once

#include "models/bind/packing.h"
#include "models/run/parts.h"

/* Each does what the function of that name in forward.h says. `run` and `profile` get at least one piece. */
typedef struct {
    void (*page_bytes)(const hg_engine *engine, size_t bytes[HG_MAX_DEVICES]); /* `bytes` come zeroed */
    /* Sets `*out` as soon as there is something to destroy. */
    hg_status (*create)(hg_engine *engine, size_t max_pages, int64_t max_positions, hg_forward **out, hg_error *err);
    /* The same for one that has activations of its own, and uses the cache of `first`. */
    hg_status (*create_twin)(hg_forward *first, hg_forward **out, hg_error *err);
    void (*destroy)(hg_forward *forward);
    hg_status (*resize)(hg_forward *forward, size_t page_count, hg_error *err);
    void (*trim)(hg_forward *forward);
    /* `out` comes zeroed. */
    hg_status (*run)(hg_forward *forward, const hg_piece *pieces, size_t count, hg_forward_result *out, hg_error *err);
    hg_status (*profile)(hg_forward *forward, const hg_piece *pieces, size_t count, int repeats, hg_arena *arena,
                         hg_step_report **reports, size_t *report_count, hg_error *err);
} hg_forward_ops;

/* The first member of each way's own type. */
struct hg_forward {
    const hg_forward_ops *ops;
    hg_engine *engine;
    bool is_running;
    hg_forward *twin; /* for a run that begins while this one's is paused */
};

/* Runs the model's graph in sequence form. */
extern const hg_forward_ops hg_packed_forward;
/* Runs an ONNX graph that has none, through its own inputs. */
extern const hg_forward_ops hg_own_inputs_forward;

/* If the model has a graph in sequence form, fills in `attentions` and the traits that are still zero. It fails if that
 * graph cannot run packed. */
HG_MUST_CHECK hg_status hg_model_measure_sequences(hg_model *model, hg_error *err);
