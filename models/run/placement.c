#include "models/run/placement.h"

#include "models/bind/fuse_steps.h"
#include "models/bind/slices.h"
#include "models/run/parts.h"

enum { CPU = 0 };

static bool bears_gemm(const hg_traced *traced) {
    hg_step_kind kind = traced->step.kind;
    return kind == HG_STEP_GEMM || kind == HG_STEP_ATTENTION || kind == HG_STEP_SELF_ATTENTION ||
           kind == HG_STEP_RECURRENCE || kind == HG_STEP_EXPERTS;
}

static bool try_precision(const hg_engine *engine, hg_traced *traced, hg_precision precision) {
    const hg_device *device = engine->devices.devices[traced->device];
    traced->step.precision = precision;
    hg_step step = hg_traced_resolve(traced, NULL);
    return hg_device_has(device, precision) && device->ops->supports(device, &step);
}

static const hg_packed **packed_of(hg_step *step) {
    if (step->kind == HG_STEP_EXPERTS) return &step->experts.packed;
    return step->kind == HG_STEP_RECURRENCE ? &step->recurrence.packed : &step->gemm.packed;
}

/* Tries the plan's precision and then wider ones. */
static bool fit(const hg_engine *engine, hg_traced *traced) {
    if (traced->is_packed && bears_gemm(traced)) {
        const hg_packed *packed = engine->packed[traced->node->layer];
        *packed_of(&traced->step) = packed;
        return try_precision(engine, traced, packed->precision);
    }
    hg_precision wanted = bears_gemm(traced) ? engine->plan.layers[traced->node->layer].precision : HG_PRECISION_F32;
    /* An outer product gains nothing by being narrow, and a rotary embedding's would round its positions. */
    if (traced->step.kind == HG_STEP_GEMM && traced->step.gemm.k == 1) wanted = HG_PRECISION_F32;
    if (hg_view_type(&traced->out) == HG_F64) wanted = HG_PRECISION_F32;
    bool may_narrow = wanted > HG_PRECISION_BF16;
    return try_precision(engine, traced, wanted) || (may_narrow && try_precision(engine, traced, HG_PRECISION_BF16)) ||
           try_precision(engine, traced, HG_PRECISION_F32);
}

/* A buffer's writers all run on one device: the plan's, unless it lacks one of them. */
static hg_status place_steps(hg_trace *trace, const hg_engine *engine, hg_error *err) {
    const size_t *node_devices = engine->node_devices[trace->graph == &engine->model->recognised];
    for (hg_traced *traced = trace->first; traced; traced = traced->next) {
        const hg_buffer *source = traced->in[0].buffer;
        if (hg_traced_state(traced))
            traced->device = hg_traced_state(traced)->device;
        else if (traced->is_packed && traced->step.kind == HG_STEP_GATHER)
            traced->device = engine->residents[traced->node->inputs[0]].device;
        else if (traced->node->op)
            traced->device = node_devices[traced->node - trace->graph->nodes];
        else
            traced->device = source->role == HG_BUFFER_COMPUTED ? source->device : CPU;
        traced->out.buffer->device = traced->device;
    }
    for (hg_traced *traced = trace->first; traced; traced = traced->next)
        if (!traced->is_dead && !fit(engine, traced)) traced->out.buffer->device = CPU;
    for (hg_traced *traced = trace->first; traced; traced = traced->next) {
        if (traced->is_dead || traced->out.buffer->device != CPU) continue;
        size_t planned = traced->device;
        traced->device = CPU;
        if (((traced->is_packed || hg_traced_state(traced)) && planned != CPU) || !fit(engine, traced))
            return hg_fail(err, HG_UNSUPPORTED, "node %s cannot run on %s at this size", traced->node->name,
                           engine->devices.devices[planned]->name);
    }
    return HG_OK;
}

static bool needs_f32(const hg_traced *traced, int input) {
    hg_step_kind kind = traced->step.kind;
    /* The lowest f32, which masks are made of, would round to an infinity. */
    if (kind == HG_STEP_ATTENTION) return input == HG_ATTENTION_MASK;
    if (kind == HG_STEP_SELF_ATTENTION) return input == HG_SELF_TURNS;
    return kind == HG_STEP_GATHER || kind == HG_STEP_HOST ||
           (input > 0 && (kind == HG_STEP_NORM || kind == HG_STEP_DEPTHWISE));
}

static bool is_half(hg_type type) { return type == HG_F16 || type == HG_BF16; }

/* A layer's result is as narrow as its products. Any other is narrow if an input was narrowed. */
static hg_type narrow_type(const hg_traced *traced) {
    if (bears_gemm(traced)) {
        hg_precision precision = traced->step.precision;
        return precision == HG_PRECISION_F16 ? HG_F16 : precision == HG_PRECISION_BF16 ? HG_BF16 : HG_F32;
    }
    for (const hg_view *in = traced->in; in < traced->in + HG_STEP_INPUTS; in++)
        if (in->buffer && in->buffer->is_narrowed) return hg_view_type(in);
    return HG_F32;
}

static void narrow_buffers(hg_trace *trace, const hg_engine *engine) {
    for (const hg_traced *traced = trace->first; traced; traced = traced->next)
        for (int i = 0; i < HG_STEP_INPUTS && !traced->is_dead; i++)
            if (traced->in[i].buffer && (needs_f32(traced, i) || traced->in[i].buffer->device != traced->device))
                traced->in[i].buffer->stays_wide = true;
    for (const hg_traced *traced = trace->first; traced; traced = traced->next) {
        hg_buffer *out = traced->out.buffer;
        if (traced->is_dead || !engine->devices.devices[traced->device]->narrow_activations || out->type != HG_F32 ||
            out->is_output || out->stays_wide || traced->step.kind == HG_STEP_GATHER)
            continue;
        out->type = narrow_type(traced);
        out->is_narrowed = is_half(out->type);
    }
}

/* Helpers have no gates. */
static bool takes_gate(const void *context, hg_traced *traced) {
    const hg_engine *engine = context;
    return !engine->shared[traced->node->layer] && fit(engine, traced);
}

static bool is_all_on_cpu(const void *context, hg_traced *traced) {
    const hg_engine *engine = context;
    return traced->device == CPU && !(traced->is_packed && bears_gemm(traced) && engine->shared[traced->node->layer]);
}

hg_status hg_trace_place(hg_trace *trace, const hg_engine *engine, hg_error *err) {
    HG_TRY(place_steps(trace, engine, err));
    hg_trace_fuse_gates(trace, takes_gate, engine);
    narrow_buffers(trace, engine);
    return hg_trace_slice(trace, engine->devices.devices[CPU]->cache_bytes, is_all_on_cpu, engine, err);
}
