#include "models/run/binding.h"

#include <string.h>

#include "models/run/parts.h"
#include "models/run/profile.h"

typedef struct {
    hg_binding *binding;
    const hg_engine *engine;
    hg_workspace *workspace;
    hg_error *err;
} binder;

static void *address_of(const binder *b, const hg_site *site) {
    const hg_buffer *buffer = site->buffer;
    if (site->kind == HG_SITE_RESIDENT && buffer->homes) return buffer->homes[site->device].data;
    if (site->kind == HG_SITE_RESIDENT)
        return buffer->role == HG_BUFFER_STATE ? buffer->data : b->engine->residents[buffer->source].data;
    const hg_block *blocks = site->kind == HG_SITE_CONSTANT ? b->binding->constants : b->workspace->memory;
    return (char *)blocks[site->device].data + site->offset;
}

static hg_status open_queues(binder *b, const hg_schedule *schedule) {
    for (const hg_site *site = schedule->sites; site; site = site->next) {
        hg_queue **queue = &b->workspace->queues[site->device];
        hg_device *device = hg_workspace_use(b->workspace, site->device);
        if (!*queue) HG_TRY(device->ops->queue_create(device, queue, b->err));
    }
    return HG_OK;
}

/* They are gathered on the host first, since one upload is much quicker than many. */
static hg_status upload_constants(binder *b, const hg_schedule *schedule, size_t index, hg_arena *scratch) {
    size_t bytes = schedule->constant_bytes[index];
    hg_device *device = hg_workspace_use(b->workspace, index);
    void *memory = NULL;
    HG_TRY(device->ops->allocate(device, bytes, &memory, b->err));
    b->binding->constants[index] = (hg_block){memory, bytes};
    char *host = device->is_host ? memory : hg_arena_array(scratch, bytes, 1, b->err);
    if (!host) return HG_NO_MEMORY;
    for (const hg_site *site = schedule->sites; site; site = site->next)
        if (site->kind == HG_SITE_CONSTANT && site->device == index)
            memcpy(host + site->offset, site->buffer->data, site->bytes);
    return device->is_host ? HG_OK : device->ops->upload(b->workspace->queues[index], memory, host, bytes, b->err);
}

static bool is_input(const hg_site *site) { return site->buffer && site->buffer->role == HG_BUFFER_INPUT; }

static hg_status list_slots(binder *b, const hg_trace *trace, const hg_schedule *schedule) {
    hg_binding *binding = b->binding;
    size_t count = 0;
    for (const hg_site *site = schedule->sites; site; site = site->next) count += is_input(site);
    binding->inputs = hg_arena_array(&binding->arena, count, sizeof *binding->inputs, b->err);
    binding->outputs = hg_arena_array(&binding->arena, trace->output_count, sizeof *binding->outputs, b->err);
    if (!binding->inputs || !binding->outputs) return HG_NO_MEMORY;
    for (const hg_site *site = schedule->sites; site; site = site->next)
        if (is_input(site))
            binding->inputs[binding->input_count++] =
                (hg_slot){site->buffer->source, site->device, .tensor.data = address_of(b, site)};
    for (size_t i = 0; i < trace->output_count; i++) {
        const hg_view *view = &trace->outputs[i];
        const hg_site *site = hg_site_find(view->buffer, view->buffer->device);
        binding->outputs[i] =
            (hg_slot){i, view->buffer->device, {hg_view_type(view), view->shape, site ? address_of(b, site) : NULL}};
    }
    return HG_OK;
}

static hg_step resolve(const binder *b, const hg_traced *traced) {
    void *starts[HG_STEP_INPUTS + 1] = {0};
    for (int i = 0; i < HG_STEP_INPUTS; i++)
        if (traced->in[i].buffer) starts[i] = address_of(b, hg_site_find(traced->in[i].buffer, traced->device));
    starts[HG_STEP_INPUTS] = address_of(b, hg_site_find(traced->out.buffer, traced->device));
    hg_step step = hg_traced_resolve(traced, starts);
    if (traced->scratch) step.scratch = address_of(b, traced->scratch);
    return step;
}

static hg_stage transfer_stage(const binder *b, const hg_action *action) {
    bool is_upload = action->from->device == 0;
    const hg_site *far = is_upload ? action->to : action->from, *near = is_upload ? action->from : action->to;
    return (hg_stage){.device = far->device,
                      .device_data = address_of(b, far),
                      .host_data = address_of(b, near),
                      .bytes = far->bytes,
                      .is_upload = is_upload};
}

static hg_status find_tally(const binder *b, const hg_traced *traced, size_t device, const hg_step *step,
                            hg_step_tally *out) {
    hg_step_report report = hg_step_describe(step, device, 1);
    int32_t layer = traced->node && (report.is_layer || step->kind == HG_STEP_DEPTHWISE) ? traced->node->layer : -1;
    out->line = hg_tally_find(b->engine->tally, layer, device, layer < 0 ? HG_PRECISION_F32 : step->precision);
    out->operations = (uint64_t)report.operations;
    out->slice_steps = traced->slice_steps;
    return out->line ? HG_OK : hg_fail(b->err, HG_NO_MEMORY, "out of memory for a layer's tally");
}

static hg_status make_split_stage(const binder *b, const hg_action *action, hg_step *step, hg_stage *stage) {
    const hg_division *division = &action->shared->division;
    hg_arena *arena = &b->binding->arena;
    hg_split *split = hg_arena_array(arena, 1, sizeof *split, b->err);
    hg_hosted_gemm *hosted = hg_arena_array(arena, division->count, sizeof *hosted, b->err);
    hg_step_tally *tallies = hg_arena_array(arena, division->count, sizeof *tallies, b->err);
    if (!split || !hosted || !tallies) return HG_NO_MEMORY;
    *split = (hg_split){*division, hosted};
    *step = resolve(b, action->step);
    *stage = (hg_stage){.split = split, .steps = step, .tallies = tallies, .step_count = 1};
    for (size_t i = 0; i < division->count; i++) {
        const size_t device = division->parts[i].device;
        const hg_step part = hg_part_of_step(step, &division->parts[i]);
        HG_TRY(find_tally(b, action->step, device, &part, &tallies[i]));
        hg_workspace_use(b->workspace, device);
        HG_TRY(hg_hosted_init(&hosted[i], b->workspace->queues[device], &part, address_of(b, action->shared->rooms[i]),
                              b->err));
    }
    hg_workspace_use(b->workspace, 0);
    return HG_OK;
}

static hg_status list_stages(binder *b, const hg_schedule *schedule) {
    hg_binding *binding = b->binding;
    binding->stages = hg_arena_array(&binding->arena, schedule->action_count, sizeof *binding->stages, b->err);
    hg_step *steps = hg_arena_array(&binding->arena, schedule->action_count, sizeof *steps, b->err);
    hg_step_tally *tallies = hg_arena_array(&binding->arena, schedule->action_count, sizeof *tallies, b->err);
    if (!binding->stages || !steps || !tallies) return HG_NO_MEMORY;
    hg_stage *open = NULL;
    for (const hg_action *action = schedule->actions; action; action = action->next) {
        if (!action->step) {
            binding->stages[binding->stage_count++] = transfer_stage(b, action);
            open = NULL;
            continue;
        }
        if (action->shared) {
            HG_TRY(make_split_stage(b, action, steps++, &binding->stages[binding->stage_count++]));
            open = NULL;
            continue;
        }
        if (!open || open->device != action->step->device) {
            open = &binding->stages[binding->stage_count++];
            *open = (hg_stage){.device = action->step->device, .steps = steps, .tallies = tallies};
        }
        *steps = resolve(b, action->step);
        HG_TRY(find_tally(b, action->step, open->device, steps++, tallies++));
        open->step_count++;
    }
    return HG_OK;
}

hg_status hg_binding_init(hg_binding *binding, const hg_trace *trace, const hg_schedule *schedule,
                          const hg_engine *engine, hg_workspace *workspace, hg_error *err) {
    *binding = (hg_binding){.arena.budget = engine->arena.budget};
    binder b = {binding, engine, workspace, err};
    HG_TRY(open_queues(&b, schedule));
    for (size_t i = 0; i < engine->devices.count; i++) {
        hg_arena scratch = {.budget = engine->arena.budget};
        hg_status status = schedule->constant_bytes[i] ? upload_constants(&b, schedule, i, &scratch) : HG_OK;
        hg_arena_fini(&scratch);
        HG_TRY(status);
    }
    workspace->last_device = 0;
    HG_TRY(list_slots(&b, trace, schedule));
    HG_TRY(list_stages(&b, schedule));
    for (hg_stage *stage = binding->stages; stage < binding->stages + binding->stage_count; stage++) {
        const hg_device_ops *ops = hg_workspace_use(workspace, stage->device)->ops;
        hg_program *program = NULL;
        if (stage->steps && !stage->split)
            HG_TRY(ops->compile(workspace->queues[stage->device], stage->steps, stage->step_count, &program, err));
        stage->program = program;
    }
    return HG_OK;
}

void hg_binding_fini(hg_binding *binding, hg_workspace *workspace) {
    for (size_t i = 0; i < binding->stage_count; i++) {
        const hg_stage *stage = &binding->stages[i];
        if (stage->program) workspace->devices->devices[stage->device]->ops->program_destroy(stage->program);
        for (size_t part = 0; stage->split && part < stage->split->division.count; part++)
            hg_hosted_fini(&stage->split->hosted[part]);
    }
    for (size_t i = 0; i < workspace->devices->count; i++) {
        hg_device *device = workspace->devices->devices[i];
        if (binding->constants[i].data)
            device->ops->release(device, binding->constants[i].data, binding->constants[i].bytes);
    }
    hg_arena_fini(&binding->arena);
    *binding = (hg_binding){0};
}

hg_status hg_binding_upload(const hg_binding *binding, hg_workspace *workspace, const hg_tensor *inputs,
                            hg_error *err) {
    for (const hg_slot *slot = binding->inputs; slot < binding->inputs + binding->input_count; slot++) {
        const hg_tensor *input = &inputs[slot->port];
        const hg_device_ops *ops = hg_workspace_use(workspace, slot->device)->ops;
        HG_TRY(
            ops->upload(workspace->queues[slot->device], slot->tensor.data, input->data, hg_tensor_bytes(input), err));
    }
    return HG_OK;
}

static hg_status wait_for(hg_workspace *workspace, size_t device, uint64_t *busy_ns, hg_error *err) {
    hg_queue *queue = workspace->queues[device];
    hg_status status = workspace->devices->devices[device]->ops->wait(queue, &busy_ns[device], err);
    busy_ns[0] += queue->host_ns;
    queue->host_ns = 0;
    return status;
}

/* The host's work is done when `submit` returns, so each step's time comes free. */
static hg_status run_on_host(const hg_stage *stage, hg_queue *queue, const hg_observer *observer, uint64_t *busy_ns,
                             hg_error *err) {
    const hg_device_ops *ops = queue->device->ops;
    HG_TRY(ops->wait(queue, busy_ns, err));
    for (size_t i = 0; i < stage->step_count; i++) {
        const hg_step *step = &stage->steps[i];
        if (observer->see && step->kind == HG_STEP_GEMM && step->gemm.packed)
            HG_TRY(observer->see(observer->context, stage->tallies[i].line->layer, step, err));
        uint64_t before_ns = *busy_ns;
        HG_TRY(ops->submit(stage->program, i, 1, err));
        HG_TRY(ops->wait(queue, busy_ns, err));
        stage->tallies[i].line->work += *busy_ns - before_ns;
    }
    return HG_OK;
}

static hg_status run_split(const hg_stage *stage, hg_workspace *workspace, uint64_t *busy_ns, hg_error *err) {
    const uint64_t before_ns = busy_ns[0];
    const hg_status status = hg_split_run(stage->split, busy_ns, &workspace->last_device, err);
    const hg_step_tally *tally = stage->tallies;
    for (size_t i = 0; i < stage->split->division.count; i++, tally++)
        tally->line->work += tally->line->device ? tally->operations : busy_ns[0] - before_ns;
    return status;
}

hg_status hg_stage_start(const hg_stage *stage, hg_workspace *workspace, uint64_t *busy_ns, hg_error *err) {
    const hg_device_ops *ops = hg_workspace_use(workspace, stage->device)->ops;
    hg_queue *queue = workspace->queues[stage->device];
    if (stage->split) return run_split(stage, workspace, busy_ns, err);
    if (stage->program && queue->device->is_host)
        return run_on_host(stage, queue, workspace->observer, &busy_ns[stage->device], err);
    for (size_t i = 0; i < stage->step_count; i++) stage->tallies[i].line->work += stage->tallies[i].operations;
    if (stage->program) return ops->submit(stage->program, 0, stage->step_count, err);
    if (stage->is_upload) return ops->upload(queue, stage->device_data, stage->host_data, stage->bytes, err);
    HG_TRY(ops->download(queue, stage->host_data, stage->device_data, stage->bytes, err));
    return wait_for(workspace, stage->device, busy_ns, err);
}

hg_status hg_binding_start(const hg_binding *binding, hg_workspace *workspace, uint64_t *busy_ns, hg_error *err) {
    for (size_t i = 0; i < binding->stage_count; i++)
        HG_TRY(hg_stage_start(&binding->stages[i], workspace, busy_ns, err));
    return HG_OK;
}

hg_status hg_workspace_finish(hg_workspace *workspace, hg_status started, uint64_t *busy_ns, hg_error *err) {
    hg_status first = started;
    hg_error later;
    for (size_t i = 0; i < workspace->devices->count; i++) {
        if (!workspace->queues[i]) continue;
        hg_status status = wait_for(workspace, i, busy_ns, first == HG_OK ? err : &later);
        if (status == HG_OK || first != HG_OK) continue;
        first = status;
        workspace->last_device = i;
    }
    return first;
}
