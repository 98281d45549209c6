#include "models/control/course.h"

#include "models/ops/control.h"
#include "models/passes/editor.h"

/* What a value's elements depend on. */
typedef enum { ON_SHAPES, ON_INPUTS, ON_A_RUN } dependence;

static bool is_read(const hg_node *node, size_t index) {
    return hg_op_reads_input(node, index) && !(index == 1 && hg_node_control(node) == HG_CONTROL_CAPTURE);
}

/* True if some shape depends on more than the inputs' shapes. */
static bool find_dependences(hg_graph *graph, dependence *of) {
    bool needs_course = false;
    graph->has_control = false;
    for (size_t i = 0; i < graph->input_count; i++) of[graph->input_values[i]] = ON_INPUTS;
    for (const hg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node->is_static) continue;
        const bool is_walked = hg_node_is_walked(graph, node);
        dependence most = is_walked || node->op->flags & (HG_OP_LAYER | HG_OP_RANDOM) ? ON_A_RUN : ON_SHAPES;
        needs_course |= is_walked;
        graph->has_control |= hg_node_control(node) != HG_CONTROL_NONE;
        for (size_t i = 0; i < node->input_count; i++) {
            if (!is_read(node, i)) continue;
            most = (dependence)hg_max(most, of[node->inputs[i]]);
            needs_course |= hg_input_is_in(node->op->bind_inputs, i) && of[node->inputs[i]] != ON_SHAPES;
        }
        for (size_t i = 0; i < node->output_count; i++)
            if (hg_node_has_output(node, i)) of[node->outputs[i]] = most;
    }
    return needs_course;
}

/* A value that needs a run is never worked out by a trace, so what it is made from is left unmarked. A walk reads its
 * nodes' static inputs in memory. */
static hg_status mark_shape_inputs(hg_graph *graph, const hg_node *node, const dependence *of, hg_error *err) {
    bool feeds_shapes = false;
    for (const hg_value_id *id = node->outputs; id < node->outputs + node->output_count; id++)
        feeds_shapes |= *id != HG_NO_VALUE && graph->values[*id].feeds_shapes && of[*id] != ON_A_RUN;
    for (size_t i = 0; i < node->input_count; i++) {
        if (!is_read(node, i)) continue;
        hg_value *input = &graph->values[node->inputs[i]];
        const bool is_needed = feeds_shapes || hg_input_is_in(node->op->bind_inputs, i);
        input->feeds_shapes |= is_needed;
        if (input->is_static && (is_needed || hg_node_is_walked(graph, node)))
            HG_TRY(hg_graph_settle(graph, node->inputs[i], err));
    }
    return HG_OK;
}

static void find_last_uses(const hg_graph *graph, hg_course *course) {
    int32_t loop = -1;
    for (int32_t n = 0; n < (int32_t)graph->node_count; n++) {
        const hg_node *node = &graph->nodes[n];
        course->first_node += node->is_static;
        course->loops[n] = loop;
        if (hg_node_opens_loop(node))
            loop = n;
        else if (loop >= 0 && n == loop + graph->nodes[loop].jump)
            loop = course->loops[loop];
        /* Each trip of a loop captures anew. */
        const hg_node *opener = hg_node_control(node) == HG_CONTROL_CAPTURE ? hg_node_opener(graph, node) : NULL;
        const int32_t use = opener && hg_node_opens_loop(opener) ? (int32_t)(opener - graph->nodes) + opener->jump : n;
        for (const hg_value_id *id = node->inputs; id < node->inputs + node->input_count; id++)
            if (*id != HG_NO_VALUE) course->last_uses[*id] = (int32_t)hg_max(course->last_uses[*id], use);
        for (const hg_value_id *id = node->outputs; id < node->outputs + node->output_count; id++)
            if (*id != HG_NO_VALUE) course->last_uses[*id] = n;
    }
    for (size_t i = 0; i < graph->output_count; i++)
        course->last_uses[graph->output_values[i]] = (int32_t)graph->node_count;
}

/* A counting sort. */
static void list_deaths(const hg_graph *graph, hg_course *course) {
    for (size_t id = 0; id < graph->value_count; id++) course->first_death[course->last_uses[id]]++;
    for (size_t n = 1; n <= graph->node_count; n++) course->first_death[n] += course->first_death[n - 1];
    for (size_t id = 0; id < graph->value_count; id++)
        course->deaths[--course->first_death[course->last_uses[id]]] = (hg_value_id)id;
}

static hg_status make_course(hg_graph *graph, hg_error *err) {
    hg_arena *arena = &graph->arena;
    hg_course *course = hg_arena_array(arena, 1, sizeof *course, err);
    if (!course) return HG_NO_MEMORY;
    course->last_uses = hg_arena_array(arena, graph->value_count, sizeof *course->last_uses, err);
    course->deaths = hg_arena_array(arena, graph->value_count, sizeof *course->deaths, err);
    course->first_death = hg_arena_array(arena, graph->node_count + 1, sizeof *course->first_death, err);
    course->loops = hg_arena_array(arena, graph->node_count, sizeof *course->loops, err);
    if (!course->last_uses || !course->deaths || !course->first_death || !course->loops) return HG_NO_MEMORY;
    find_last_uses(graph, course);
    list_deaths(graph, course);
    graph->course = course;
    for (size_t i = 0; i < graph->output_count; i++)
        if (graph->values[graph->output_values[i]].is_static)
            HG_TRY(hg_graph_settle(graph, graph->output_values[i], err));
    return HG_OK;
}

static hg_status find_course(hg_graph *graph, hg_arena *scratch, hg_error *err) {
    dependence *of = hg_arena_array(scratch, graph->value_count, sizeof *of, err);
    if (!of) return HG_NO_MEMORY;
    const bool needs_course = find_dependences(graph, of);
    for (size_t n = graph->node_count; n-- > 0 && !graph->nodes[n].is_static;)
        HG_TRY(mark_shape_inputs(graph, &graph->nodes[n], of, err));
    return needs_course ? make_course(graph, err) : HG_OK;
}

hg_status hg_graph_find_course(hg_graph *graph, hg_error *err) {
    hg_arena scratch = {.budget = graph->arena.budget};
    const hg_status status = find_course(graph, &scratch, err);
    hg_arena_fini(&scratch);
    return status;
}
