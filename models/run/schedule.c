#include "models/run/schedule.h"

#include "models/run/parts.h"

enum { CPU = 0 };

typedef struct {
    hg_trace *trace;
    const hg_engine *engine;
    hg_schedule *schedule;
    hg_site **site_link;
    hg_action **action_link;
    hg_error *err;
} scheduler;

hg_site *hg_site_find(const hg_buffer *buffer, size_t device) {
    hg_site *site = buffer->sites;
    while (site && site->device != device) site = site->next_of_buffer;
    return site;
}

static size_t next_action(const scheduler *s) { return s->schedule->action_count + 1; }

static hg_site *add_site(scheduler *s, hg_site_kind kind, hg_buffer *buffer, size_t device, size_t bytes) {
    hg_site *site = hg_arena_array(&s->trace->arena, 1, sizeof *site, s->err);
    if (!site) return NULL;
    *site = (hg_site){kind, buffer, device, bytes, .first_use = next_action(s), .last_use = next_action(s)};
    if (buffer) {
        site->bytes = buffer->elements * hg_type_bytes(buffer->type);
        site->next_of_buffer = buffer->sites;
        buffer->sites = site;
    }
    *s->site_link = site;
    s->site_link = &site->next;
    return site;
}

static hg_status add_action(scheduler *s, hg_action action) {
    hg_action *added = hg_arena_array(&s->trace->arena, 1, sizeof *added, s->err);
    if (!added) return HG_NO_MEMORY;
    *added = action;
    *s->action_link = added;
    s->action_link = &added->next;
    s->schedule->action_count++;
    return HG_OK;
}

static hg_status transfer(scheduler *s, hg_buffer *buffer, size_t from, size_t to) {
    if (hg_site_find(buffer, to)) return HG_OK;
    hg_site *source = hg_site_find(buffer, from), *target = add_site(s, HG_SITE_WORKSPACE, buffer, to, 0);
    if (!target) return HG_NO_MEMORY;
    source->last_use = next_action(s);
    return add_action(s, (hg_action){.from = source, .to = target});
}

static hg_status bring(scheduler *s, hg_buffer *buffer, size_t device) {
    if (hg_site_find(buffer, device)) return HG_OK;
    if (buffer->role == HG_BUFFER_KNOWN || buffer->role == HG_BUFFER_INPUT) {
        const hg_site_kind of_input = buffer->homes ? HG_SITE_RESIDENT : HG_SITE_WORKSPACE;
        hg_site *site = add_site(s, buffer->role == HG_BUFFER_KNOWN ? HG_SITE_CONSTANT : of_input, buffer, device, 0);
        if (site) site->first_use = 0;
        return site ? HG_OK : HG_NO_MEMORY;
    }
    if (buffer->role == HG_BUFFER_STATE)
        return add_site(s, buffer->data ? HG_SITE_RESIDENT : HG_SITE_WORKSPACE, buffer, device, 0) ? HG_OK
                                                                                                   : HG_NO_MEMORY;
    if (buffer->role == HG_BUFFER_RESIDENT && !buffer->sites) {
        buffer->device = s->engine->residents[buffer->source].device;
        if (!add_site(s, HG_SITE_RESIDENT, buffer, buffer->device, 0)) return HG_NO_MEMORY;
    }
    if (buffer->device != device) HG_TRY(transfer(s, buffer, buffer->device, CPU));
    return transfer(s, buffer, CPU, device);
}

static hg_status add_shared_step(scheduler *s, const hg_traced *traced, const hg_step *step,
                                 const hg_division *division) {
    hg_shared_step *shared = hg_arena_array(&s->trace->arena, 1, sizeof *shared, s->err);
    if (!shared) return HG_NO_MEMORY;
    shared->division = *division;
    for (size_t i = 0; i < division->count; i++) {
        const size_t device = division->parts[i].device;
        const hg_step part = hg_part_of_step(step, &division->parts[i]);
        shared->rooms[i] =
            add_site(s, HG_SITE_WORKSPACE, NULL, device, hg_hosted_bytes(s->engine->devices.devices[device], &part));
        if (!shared->rooms[i]) return HG_NO_MEMORY;
    }
    return add_action(s, (hg_action){.step = traced, .shared = shared});
}

static hg_status add_step(scheduler *s, hg_traced *traced) {
    for (int i = 0; i < HG_STEP_INPUTS; i++)
        if (traced->in[i].buffer) HG_TRY(bring(s, traced->in[i].buffer, traced->device));
    for (int i = 0; i < HG_STEP_INPUTS; i++)
        if (traced->in[i].buffer) hg_site_find(traced->in[i].buffer, traced->device)->last_use = next_action(s);
    hg_buffer *out = traced->out.buffer;
    if (!out->sites && !add_site(s, HG_SITE_WORKSPACE, out, traced->device, 0)) return HG_NO_MEMORY;
    const hg_device *device = s->engine->devices.devices[traced->device];
    hg_step step = hg_traced_resolve(traced, NULL);
    const hg_shared_layer *layer =
        traced->is_packed && step.kind == HG_STEP_GEMM ? s->engine->shared[traced->node->layer] : NULL;
    hg_division division;
    if (layer && hg_divide_step(&layer->team, &s->engine->devices, &step, &division))
        return add_shared_step(s, traced, &step, &division);
    size_t scratch_bytes = device->ops->scratch_bytes(device, &step);
    if (scratch_bytes > 0) traced->scratch = add_site(s, HG_SITE_WORKSPACE, NULL, traced->device, scratch_bytes);
    if (scratch_bytes > 0 && !traced->scratch) return HG_NO_MEMORY;
    return add_action(s, (hg_action){.step = traced});
}

/* Whether the step, which is action `number`, is the last to read its residual, and can write its output over it. */
static bool can_overwrite_residual(const scheduler *s, const hg_traced *traced, size_t number) {
    const hg_view *residual = &traced->in[HG_GEMM_RESIDUAL], *out = &traced->out;
    if (traced->step.kind != HG_STEP_GEMM || traced->device != CPU || !residual->buffer ||
        residual->buffer->role != HG_BUFFER_COMPUTED || residual->buffer == traced->in[HG_GEMM_A].buffer ||
        residual->offset != out->offset || !hg_view_same_layout(residual, out))
        return false;
    const hg_site *from = hg_site_find(residual->buffer, CPU), *to = hg_site_find(out->buffer, CPU);
    if (from->kind != HG_SITE_WORKSPACE || to->kind != HG_SITE_WORKSPACE || from->last_use != number ||
        to->first_use != number || from->bytes != to->bytes || out->buffer->writer_count != 1)
        return false;
    hg_step step = hg_traced_resolve(traced, NULL);
    step.out.data = step.in[HG_GEMM_RESIDUAL].data;
    const hg_device *cpu = s->engine->devices.devices[CPU];
    return cpu->ops->supports(cpu, &step);
}

/* A stream of residuals then takes half the cache, and its lines are not read in only to be overwritten. */
static void overwrite_residuals(const scheduler *s) {
    size_t number = 1;
    for (const hg_action *action = s->schedule->actions; action; action = action->next, number++) {
        if (!action->step || action->shared || !can_overwrite_residual(s, action->step, number)) continue;
        hg_site *from = hg_site_find(action->step->in[HG_GEMM_RESIDUAL].buffer, CPU);
        hg_site *to = hg_site_find(action->step->out.buffer, CPU);
        to->donor = from->donor ? from->donor : from;
        to->donor->last_use = to->last_use;
    }
}

static size_t end_of(const hg_site *site) { return site->offset + hg_round_up(site->bytes, HG_DEVICE_ALIGNMENT); }

/* Takes the lowest gap that is wide enough, which is also the likeliest to be in cache. `alive` is sorted by offset. */
static void find_room(hg_site **alive, hg_site *site) {
    hg_site **link = alive;
    while (*link) {
        if ((*link)->last_use < site->first_use) {
            *link = (*link)->next_alive;
            continue;
        }
        if ((*link)->offset >= end_of(site)) break;
        site->offset = end_of(*link);
        link = &(*link)->next_alive;
    }
    site->next_alive = *link;
    *link = site;
}

static hg_status lay_out(hg_schedule *schedule, hg_error *err) {
    hg_site *alive[HG_MAX_DEVICES] = {0};
    for (int is_later = 0; is_later < 2; is_later++) {
        for (hg_site *site = schedule->sites; site; site = site->next) {
            if ((site->first_use > 0) != is_later || site->kind == HG_SITE_RESIDENT) continue;
            bool is_constant = site->kind == HG_SITE_CONSTANT;
            size_t *total = &(is_constant ? schedule->constant_bytes : schedule->workspace_bytes)[site->device];
            if (is_constant)
                site->offset = *total;
            else if (site->donor)
                site->offset = site->donor->offset;
            else
                find_room(&alive[site->device], site);
            if (site->bytes > PTRDIFF_MAX / 8 || end_of(site) > PTRDIFF_MAX / 8)
                return hg_fail(err, HG_NO_MEMORY, "these shapes need more than any memory holds");
            *total = hg_max(*total, end_of(site));
        }
    }
    return HG_OK;
}

hg_status hg_trace_schedule(hg_trace *trace, const hg_engine *engine, bool can_run_again, hg_schedule *out,
                            hg_error *err) {
    *out = (hg_schedule){0};
    scheduler s = {trace, engine, out, &out->sites, &out->actions, err};
    for (hg_traced *traced = trace->first; traced; traced = traced->next)
        if (!traced->is_dead) HG_TRY(add_step(&s, traced));
    for (size_t i = 0; i < trace->output_count; i++) {
        const hg_buffer *buffer = trace->outputs[i].buffer;
        if (buffer->elements > 0) hg_site_find(buffer, buffer->device)->last_use = SIZE_MAX;
    }
    if (can_run_again || !engine->devices.devices[CPU]->checks) overwrite_residuals(&s);
    return lay_out(out, err);
}
