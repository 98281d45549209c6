#include <inttypes.h>

#include "base/clock.h"
#include "models/control/parts.h"
#include "models/port_check.h"
#include "models/run/parts.h"

enum { CPU = 0, TRIPS_TO_A_PULSE = 256 };

static hg_status make_tables(hg_walker *walker, hg_error *err) {
    hg_arena *arena = &walker->arena;
    const size_t count = walker->graph->value_count;
    hg_segment_tables *tables = &walker->tables;
    walker->held = hg_arena_array(arena, count, sizeof *walker->held, err);
    walker->homes = hg_arena_array(arena, count, sizeof(hg_home *), err);
    walker->segments = hg_arena_array(arena, walker->graph->node_count, sizeof(hg_segment *), err);
    tables->views = hg_arena_array(arena, count, sizeof *tables->views, err);
    tables->needed = hg_arena_array(arena, count, sizeof *tables->needed, err);
    tables->defined = hg_arena_array(arena, count, sizeof *tables->defined, err);
    tables->buffers = hg_arena_array(arena, count, sizeof(hg_buffer *), err);
    const bool has_tables = tables->views && tables->needed && tables->defined && tables->buffers;
    return walker->held && walker->homes && walker->segments && has_tables ? HG_OK : HG_NO_MEMORY;
}

hg_status hg_walker_create(hg_binding_cache *cache, hg_walker **out, hg_error *err) {
    hg_arena arena = {.budget = cache->engine->arena.budget};
    hg_walker *walker = *out = hg_arena_array(&arena, 1, sizeof *walker, err);
    if (!walker) return HG_NO_MEMORY;
    *walker = (hg_walker){arena, cache, cache->graph, .holder.budget = arena.budget};
    if (make_tables(walker, err) == HG_OK) return HG_OK;
    arena = walker->arena;
    hg_arena_fini(&arena);
    *out = NULL;
    return HG_NO_MEMORY;
}

void hg_walker_trim(hg_walker *walker) {
    const hg_device_list *devices = walker->cache->workspace.devices;
    hg_walker_drop_segments(walker);
    for (size_t id = 0; id < walker->graph->value_count; id++)
        for (size_t i = 0; walker->homes[id] && i < devices->count; i++)
            hg_block_release(&walker->homes[id]->memory[i], devices->devices[i]);
    hg_cache_trim(walker->cache);
}

void hg_walker_destroy(hg_walker *walker) {
    if (!walker) return;
    hg_walker_trim(walker);
    if (walker->pulse) walker->cache->workspace.devices->devices[CPU]->ops->program_destroy(walker->pulse);
    hg_arena arena = walker->arena;
    hg_arena_fini(&arena);
}

void hg_walk_stop_clock(hg_walker *walker) { walker->request->between_ns += hg_now_ns() - walker->since_ns; }

/* The CPU's pacer is heard before each step, so this is the least of steps. */
static hg_status compile_pulse(hg_walker *walker) {
    hg_device *cpu = hg_workspace_use(&walker->cache->workspace, CPU);
    hg_queue **queue = &walker->cache->workspace.queues[CPU];
    float *pair = hg_arena_array(&walker->arena, 2, sizeof *pair, walker->err);
    if (!pair) return HG_NO_MEMORY;
    walker->pulse_step = (hg_step){HG_STEP_MAP, .name = "a pause", .in = {{pair, HG_F32, {1}}},
                                   .out = {pair + 1, HG_F32, {1}}, .map = {{1, {1}}, .domain = HG_F32}};
    if (!*queue) HG_TRY(cpu->ops->queue_create(cpu, queue, walker->err));
    return cpu->ops->compile(*queue, &walker->pulse_step, 1, &walker->pulse, walker->err);
}

static hg_status check_wanted(hg_walker *walker) {
    const atomic_bool *is_cancelled = walker->request->is_cancelled;
    return is_cancelled && *is_cancelled ? hg_fail(walker->err, HG_BUSY, "the run was cancelled") : HG_OK;
}

static hg_status offer_pause(hg_walker *walker) {
    hg_device *cpu = hg_workspace_use(&walker->cache->workspace, CPU);
    hg_walk_stop_clock(walker);
    const hg_status status = cpu->ops->submit(walker->pulse, 0, 1, walker->err);
    walker->since_ns = hg_now_ns();
    return status;
}

bool hg_walk_beat(void *walker) { return check_wanted(walker) == HG_OK && offer_pause(walker) == HG_OK; }

hg_status hg_walk_begin_trip(hg_walker *walker) {
    if (++walker->trips > walker->request->max_trips)
        return hg_fail(walker->err, HG_INVALID, "its loops have made %" PRId64 " trips, the most for one request",
                       walker->request->max_trips);
    HG_TRY(check_wanted(walker));
    const bool has_stepped = walker->has_stepped;
    walker->has_stepped = false;
    /* A card's loop should seldom wait for a turn at the CPU. */
    return has_stepped && walker->trips % TRIPS_TO_A_PULSE != 0 ? HG_OK : offer_pause(walker);
}

const hg_held *hg_walk_input(hg_walker *walker, const hg_node *node, size_t index) {
    const hg_value_id id = hg_node_input(node, index);
    if (id == HG_NO_VALUE) return NULL;
    const hg_value *value = &walker->graph->values[id];
    if (value->is_static && walker->held[id].kind == HG_HELD_NOTHING)
        hg_held_borrow(&walker->holder, &value->constant->tensor, &walker->held[id]);
    return &walker->held[id];
}

void hg_walk_give(hg_walker *walker, const hg_node *node, size_t index, hg_held *value) {
    if (hg_node_has_output(node, index)) hg_held_move(&walker->held[node->outputs[index]], value);
    hg_held_release(value);
}

hg_status hg_walk_axis(hg_walker *walker, int64_t axis, int rank, int *out) {
    if (rank > HG_MAX_RANK) return hg_fail(walker->err, HG_UNSUPPORTED, "%d axes; the limit is %d", rank, HG_MAX_RANK);
    return hg_resolve_axis(&(hg_lowering){.err = walker->err}, axis, rank, out);
}

hg_status hg_walk_from(hg_walker *walker, size_t position) {
    const hg_graph *graph = walker->graph;
    const hg_course *course = graph->course;
    while (position < graph->node_count) {
        const hg_node *node = &graph->nodes[position];
        const size_t first_death = course->first_death[position];
        if (!hg_node_is_walked(graph, node)) {
            HG_TRY(hg_walk_segment(walker, &position));
        } else if (hg_node_control(node) == HG_CONTROL_END) {
            return HG_OK;
        } else {
            const hg_status status = node->jump ? hg_walk_loop(walker, node) : hg_walk_collection(walker, node);
            const bool is_named = !node->jump || course->loops[position] < 0;
            if (status != HG_OK && is_named) hg_error_prefix(walker->err, "node %s (%s)", node->name, node->operation);
            HG_TRY(status);
            position += 1 + node->jump;
        }
        for (size_t i = first_death; i < course->first_death[position]; i++)
            hg_held_release(&walker->held[course->deaths[i]]);
    }
    return HG_OK;
}

static hg_status give_output(hg_walker *walker, size_t index) {
    const hg_graph *graph = walker->graph;
    hg_walk_request *request = walker->request;
    const hg_node reader = {.inputs = graph->output_values, .input_count = graph->output_count};
    const hg_held *held = hg_walk_input(walker, &reader, index);
    HG_TRY(hg_held_expect(held, HG_HELD_TENSOR, graph->outputs[index].name, walker->err));
    HG_TRY(hg_port_check_computed(&graph->outputs[index], held->tensor.type, walker->err));
    hg_tensor *output = &request->outputs[index];
    *output = (hg_tensor){held->tensor.type, held->tensor.shape, NULL};
    if (request->wanted && !request->wanted[index]) return HG_OK;
    const size_t bytes = hg_tensor_bytes(output);
    output->data = held->is_answer ? held->tensor.data : hg_arena_bytes(request->arena, bytes, walker->err);
    if (!output->data) return hg_context(walker->err, HG_NO_MEMORY, "output %s", graph->outputs[index].name);
    if (bytes && !held->is_answer) memcpy(output->data, held->tensor.data, bytes);
    return HG_OK;
}

static hg_status walk(hg_walker *walker) {
    const hg_graph *graph = walker->graph;
    hg_walk_request *request = walker->request;
    if (!walker->pulse) HG_TRY(compile_pulse(walker));
    for (size_t i = 0; i < graph->input_count; i++)
        hg_held_borrow(&walker->holder, &request->inputs[i], &walker->held[graph->input_values[i]]);
    HG_TRY(hg_walk_from(walker, graph->course->first_node));
    request->outputs = hg_arena_array(request->arena, graph->output_count, sizeof *request->outputs, walker->err);
    if (!request->outputs) return HG_NO_MEMORY;
    for (size_t i = 0; i < graph->output_count; i++) HG_TRY(give_output(walker, i));
    return HG_OK;
}

hg_status hg_walker_run(hg_walker *walker, hg_walk_request *request, hg_error *err) {
    hg_workspace *workspace = &walker->cache->workspace;
    walker->request = request;
    walker->trips = 0;
    walker->err = err;
    walker->since_ns = hg_now_ns();
    workspace->last_device = CPU;
    const hg_status status = hg_workspace_finish(workspace, walk(walker), request->busy_ns, err);
    for (size_t id = 0; id < walker->graph->value_count; id++) hg_held_release(&walker->held[id]);
    hg_walk_stop_clock(walker);
    request->busy_ns[CPU] += request->between_ns;
    return status;
}
