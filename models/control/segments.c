/* A walker's bound segments. Each start keeps its own, so that one which always changes never evicts another's. */
#include "base/clock.h"
#include "base/pulse.h"
#include "models/control/parts.h"
#include "models/run/parts.h"
#include "models/run/placement.h"

enum { CPU = 0, LEAST_HOME_BYTES = 4096 };

static void destroy_segments(hg_walker *walker, hg_segment **list) {
    while (*list) {
        hg_segment *segment = *list;
        hg_arena arena = segment->arena;
        *list = segment->next;
        hg_binding_fini(&segment->binding, &walker->cache->workspace);
        hg_arena_fini(&arena);
    }
}

void hg_walker_drop_segments(hg_walker *walker) {
    for (size_t n = 0; n < walker->graph->node_count; n++) destroy_segments(walker, &walker->segments[n]);
}

static hg_status assign_homes(hg_walker *walker, const hg_segment *segment) {
    for (size_t i = 0; i < segment->need_count && walker->graph->course->loops[segment->start] >= 0; i++) {
        hg_buffer *buffer = walker->tables.buffers[i];
        if (buffer->role != HG_BUFFER_INPUT || buffer->reader_count == 0 ||
            buffer->elements * hg_type_bytes(buffer->type) < LEAST_HOME_BYTES)
            continue;
        hg_home **home = &walker->homes[segment->needs[i].id];
        if (!*home) *home = hg_arena_array(&walker->arena, 1, sizeof **home, walker->err);
        if (!*home) return HG_NO_MEMORY;
        buffer->homes = (*home)->memory;
    }
    return HG_OK;
}

/* Memory that moves loses every segment. */
static hg_status make_room(hg_walker *walker, const hg_segment *segment, const hg_schedule *schedule) {
    hg_workspace *workspace = &walker->cache->workspace;
    HG_TRY(hg_cache_check_could_fit(walker->cache, schedule, walker->err));
    for (size_t i = 0; i < workspace->devices->count; i++) {
        if (schedule->workspace_bytes[i] <= workspace->memory[i].bytes) continue;
        hg_walker_drop_segments(walker);
        HG_TRY(hg_workspace_grow(workspace, i, &workspace->memory[i], schedule->workspace_bytes[i], walker->err));
    }
    for (const hg_site *site = schedule->sites; site; site = site->next) {
        if (!site->buffer || !site->buffer->homes || site->bytes <= site->buffer->homes[site->device].bytes) continue;
        hg_home *home = walker->homes[segment->needs[site->buffer->source].id];
        if (home->memory[site->device].data) hg_walker_drop_segments(walker);
        home->marks[site->device].serial = 0;
        HG_TRY(hg_workspace_grow(workspace, site->device, &home->memory[site->device], site->bytes, walker->err));
    }
    return HG_OK;
}

static hg_status bind_into(hg_walker *walker, hg_segment *segment, hg_trace *trace) {
    const hg_engine *engine = walker->cache->engine;
    const hg_walk_watcher *watcher = walker->request->watcher;
    hg_error *err = walker->err;
    hg_schedule schedule;
    HG_TRY(hg_segment_trace(segment, walker->held, &walker->tables, trace, err));
    if (watcher && watcher->traced) HG_TRY(watcher->traced(watcher->context, segment, trace, err));
    HG_TRY(assign_homes(walker, segment));
    HG_TRY(hg_trace_place(trace, engine, err));
    HG_TRY(hg_trace_schedule(trace, engine, false, &schedule, err));
    HG_TRY(make_room(walker, segment, &schedule));
    return hg_binding_init(&segment->binding, trace, &schedule, engine, &walker->cache->workspace, err);
}

static hg_status bind_anew(hg_walker *walker, size_t start, hg_segment **out) {
    hg_arena arena = {.budget = walker->arena.budget};
    hg_trace trace = hg_cache_new_trace(walker->cache);
    trace.pulse = &(hg_pulse){hg_walk_beat, .context = walker};
    walker->cache->workspace.last_device = CPU;
    *out = hg_arena_array(&arena, 1, sizeof **out, walker->err);
    if (!*out) return HG_NO_MEMORY;
    **out = (hg_segment){arena, .start = start};
    const hg_status status = bind_into(walker, *out, &trace);
    hg_arena_fini(&trace.arena);
    if (status != HG_OK) destroy_segments(walker, out);
    return status;
}

/* The segment is on no list while it runs. */
static hg_status take_segment(hg_walker *walker, size_t start, hg_segment **out) {
    hg_segment **link = &walker->segments[start];
    for (int count = 1; *link; link = &(*link)->next, count++) {
        if (hg_segment_fits(*link, walker->held)) {
            *out = *link;
            *link = (*out)->next;
            (*out)->next = NULL;
            return HG_OK;
        }
        if (count == HG_CACHED_BINDINGS) break;
    }
    destroy_segments(walker, link);
    const hg_status status = bind_anew(walker, start, out);
    if (status != HG_NO_MEMORY) return status;
    hg_walker_trim(walker);
    return bind_anew(walker, start, out);
}

static hg_status upload(hg_walker *walker, const hg_slot *slot, hg_value_id id) {
    hg_workspace *workspace = &walker->cache->workspace;
    const hg_held *held = &walker->held[id];
    const struct hg_home_mark wanted = {held->serial, held->tensor.data, hg_tensor_bytes(&held->tensor)};
    hg_home *home = walker->homes[id];
    struct hg_home_mark *mark =
        home && home->memory[slot->device].data == slot->tensor.data ? &home->marks[slot->device] : NULL;
    if (mark && mark->serial == wanted.serial && mark->data == wanted.data && mark->bytes == wanted.bytes) return HG_OK;
    if (mark) *mark = wanted;
    return hg_workspace_use(workspace, slot->device)
        ->ops->upload(workspace->queues[slot->device], slot->tensor.data, wanted.data, wanted.bytes, walker->err);
}

static hg_status make_answer(hg_walker *walker, const hg_gift *gift, hg_held *held) {
    hg_tensor tensor = gift->tensor;
    tensor.data = hg_arena_bytes(walker->request->arena, hg_tensor_bytes(&tensor), walker->err);
    if (!tensor.data) return hg_context(walker->err, HG_NO_MEMORY, "output %s", walker->graph->values[gift->id].name);
    hg_held_borrow(&walker->holder, &tensor, held);
    held->is_answer = true;
    return HG_OK;
}

static hg_status take_gift(hg_walker *walker, const hg_segment *segment, const hg_gift *gift) {
    hg_held *held = &walker->held[gift->id];
    if (gift->kind == HG_GIFT_KNOWN) return hg_held_copy(&walker->holder, &gift->tensor, held, walker->err);
    if (gift->kind == HG_GIFT_COMPUTED &&
        (size_t)walker->graph->course->last_uses[gift->id] == walker->graph->node_count)
        return make_answer(walker, gift, held);
    if (gift->kind == HG_GIFT_COMPUTED)
        return hg_held_tensor(&walker->holder, gift->tensor.type, &gift->tensor.shape, held, walker->err);
    hg_held_share(held, &walker->held[segment->needs[gift->source].id]);
    if (held->kind != HG_HELD_TENSOR) return HG_OK;
    held->tensor.shape = gift->tensor.shape;
    held->tensor.data = (char *)held->tensor.data + gift->offset;
    return HG_OK;
}

static hg_status start_stages(hg_walker *walker, const hg_segment *segment) {
    const hg_binding *binding = &segment->binding;
    const hg_walk_watcher *watcher = walker->request->watcher;
    hg_workspace *workspace = &walker->cache->workspace;
    for (const hg_slot *slot = binding->inputs; slot < binding->inputs + binding->input_count; slot++)
        HG_TRY(upload(walker, slot, segment->needs[slot->port].id));
    HG_TRY(watcher ? watcher->run(watcher->context, segment, workspace, walker->err)
                   : hg_binding_start(binding, workspace, walker->request->busy_ns, walker->err));
    for (const hg_gift *gift = segment->gifts; gift < segment->gifts + segment->gift_count; gift++) {
        if (gift->kind != HG_GIFT_COMPUTED) continue;
        const hg_slot *slot = &binding->outputs[gift->source];
        HG_TRY(hg_workspace_use(workspace, slot->device)
                   ->ops->download(workspace->queues[slot->device], walker->held[gift->id].tensor.data,
                                   slot->tensor.data, hg_tensor_bytes(&gift->tensor), walker->err));
    }
    return HG_OK;
}

static hg_status run_segment(hg_walker *walker, const hg_segment *segment) {
    const hg_binding *binding = &segment->binding;
    hg_workspace *workspace = &walker->cache->workspace;
    workspace->last_device = CPU;
    for (size_t i = 0; i < segment->gift_count; i++) HG_TRY(take_gift(walker, segment, &segment->gifts[i]));
    if (binding->stage_count == 0) return HG_OK;
    walker->has_stepped = true;
    hg_walk_stop_clock(walker);
    const hg_status status =
        hg_workspace_finish(workspace, start_stages(walker, segment), walker->request->busy_ns, walker->err);
    walker->since_ns = hg_now_ns();
    if (status == HG_OK) workspace->last_device = CPU;
    return status;
}

hg_status hg_walk_segment(hg_walker *walker, size_t *position) {
    hg_segment *segment;
    HG_TRY(take_segment(walker, *position, &segment));
    const hg_status status = run_segment(walker, segment);
    *position = segment->end;
    if (segment->is_fleeting) {
        destroy_segments(walker, &segment);
    } else {
        segment->next = walker->segments[segment->start];
        walker->segments[segment->start] = segment;
    }
    return status;
}
