#include "policy/solve/frontier.h"

#include <math.h>
#include <string.h>

#include "policy/solve/branch.h"

enum { TRIES_FOR_A_POINT = 3, ERROR_HALVINGS = 16 };

/* For one plan, and for each of a frontier's. */
static const double full_effort = 1e8, point_effort = 4e6;
/* Neighbours on a frontier that are this close, in cost or in error, have nothing between them worth finding. */
static const double close_cost = 1.002, close_error = 1.02;

typedef struct {
    uint32_t *choices;
    double error, objective;
    double reach; /* the largest error at which nothing cheaper was found */
} point;

typedef struct {
    hg_arena arena;
    hg_problem problem;
    hg_brancher *brancher;
    double limits[HG_USE_COUNT];
    point *points; /* by rising error */
    size_t count;
    hg_error *err;
} solver;

static hg_status start(solver *s, const hg_costs *costs, const hg_goal *goal, size_t most) {
    HG_TRY(hg_problem_init(&s->problem, costs, goal, &s->arena, s->err));
    HG_TRY(hg_brancher_create(&s->problem, &s->arena, &s->brancher, s->err));
    s->limits[HG_USE_NS] = goal->max_ns > 0 ? goal->max_ns : INFINITY;
    for (size_t i = 0; i < hg_costs_device_count(costs); i++)
        s->limits[HG_USE_BYTES + i] = goal->free_bytes ? (double)goal->free_bytes[i] : INFINITY;
    s->points = hg_arena_array(&s->arena, most + 1, sizeof *s->points, s->err);
    return s->points ? HG_OK : HG_NO_MEMORY;
}

/* Keeps the points in order, and drops any that another beats. */
static void insert(solver *s, point added) {
    size_t at = s->count++, kept = 0;
    for (; at > 0 && s->points[at - 1].error > added.error; at--) s->points[at] = s->points[at - 1];
    s->points[at] = added;
    for (size_t i = 1; i < s->count; i++) {
        const point next = s->points[i];
        if (next.objective >= s->points[kept].objective)
            s->points[kept].reach = fmax(s->points[kept].reach, next.reach);
        else
            s->points[kept += next.error > s->points[kept].error] = next;
    }
    s->count = kept + 1;
}

/* Adds the cheapest plan inside that error to the points. HG_NOT_FOUND, with no message, if there is none. */
static hg_status try_error(solver *s, double max_error, const uint32_t *to_beat, double effort) {
    s->limits[HG_USE_ERROR] = max_error;
    const uint32_t *best = hg_brancher_solve(s->brancher, s->limits, to_beat, effort);
    if (!best) return HG_NOT_FOUND;
    uint32_t *choices = hg_arena_array(&s->arena, s->problem.layer_count, sizeof *choices, s->err);
    if (!choices) return HG_NO_MEMORY;
    memcpy(choices, best, s->problem.layer_count * sizeof *choices);
    double uses[HG_USE_COUNT];
    hg_problem_add_up(&s->problem, choices, uses);
    insert(s, (point){choices, uses[HG_USE_ERROR], uses[HG_USE_OBJECTIVE], max_error});
    return HG_OK;
}

static double least_error(const hg_problem *problem) {
    double sum = 0;
    for (const hg_layer_options *layer = problem->layers; layer < problem->layers + problem->layer_count; layer++) {
        double least = INFINITY;
        for (size_t i = layer->sites[0].first; i < layer->sites[layer->site_count - 1].end; i++)
            least = fmin(least, problem->options[i].error);
        sum += least;
    }
    return sum;
}

/* Errors span many powers of ten. */
static double error_between(double low, double high) { return sqrt(fmax(low, high / 64) * high); }

/* The limits on time and memory may shut out the plans with the least error. */
static hg_status find_safest(solver *s) {
    double too_little = least_error(&s->problem);
    hg_status status = try_error(s, too_little, NULL, full_effort);
    if (status != HG_NOT_FOUND) return status;
    for (int i = 0; i < ERROR_HALVINGS && s->points[0].error > too_little * close_error; i++) {
        const double error = error_between(too_little, s->points[0].error);
        status = try_error(s, error, NULL, point_effort);
        if (status == HG_NO_MEMORY) return status;
        if (status == HG_NOT_FOUND) too_little = error;
        if (s->count > 2) s->points[1] = s->points[--s->count];
    }
    return HG_OK;
}

/* The point with the largest fall in cost after it that may yet be split, or NULL. */
static const point *widest_gap(const solver *s) {
    const point *widest = NULL;
    double most = close_cost;
    for (const point *each = s->points; each + 1 < s->points + s->count; each++) {
        const double fall = each[0].objective / each[1].objective;
        if (fall <= most || each[1].error <= each->reach * close_error) continue;
        most = fall;
        widest = each;
    }
    return widest;
}

static hg_status trace_frontier(solver *s, size_t most) {
    HG_TRY(try_error(s, INFINITY, NULL, full_effort));
    s->points[0].reach = s->points[0].error;
    HG_TRY(find_safest(s));
    const point *gap;
    for (size_t i = 0; i < TRIES_FOR_A_POINT * most && s->count < most && (gap = widest_gap(s)); i++)
        HG_TRY(try_error(s, error_between(gap->reach, gap[1].error), gap->choices, point_effort));
    return HG_OK;
}

static hg_status write_out(const solver *s, const point *from, hg_arena *arena, hg_solution *out) {
    const hg_problem *problem = &s->problem;
    double uses[HG_USE_COUNT];
    *out = (hg_solution){.error = from->error, .cost = hg_problem_add_up(problem, from->choices, uses)};
    hg_placement *phases[HG_PHASE_COUNT];
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++) {
        phases[phase] = hg_arena_array(arena, problem->layer_count, sizeof *phases[phase], s->err);
        if (!phases[phase]) return HG_NO_MEMORY;
        for (size_t i = 0; i < problem->layer_count; i++)
            phases[phase][i] = problem->options[from->choices[i]].placements[phase];
    }
    out->plan.layers = phases[HG_PHASE_PREFILL];
    for (size_t i = 0; i < problem->layer_count; i++)
        if (!hg_placements_equal(out->plan.layers[i], phases[HG_PHASE_DECODE][i]))
            out->plan.decode_layers = phases[HG_PHASE_DECODE];
    if (problem->layer_count) out->plan.home_device = out->plan.layers[0].device;
    return HG_OK;
}

static hg_status finish(solver *s, hg_status status) {
    hg_arena_fini(&s->arena);
    if (status != HG_NOT_FOUND || !s->brancher) return status;
    return hg_fail(s->err, status, "no plan keeps the limits on error, time and memory");
}

hg_status hg_solve(const hg_costs *costs, const hg_goal *goal, double max_error, hg_arena *arena, hg_solution *out,
                   hg_error *err) {
    solver s = {.arena.budget = arena->budget, .err = err};
    hg_status status = start(&s, costs, goal, 1);
    if (status == HG_OK) status = max_error >= 0 ? try_error(&s, max_error, NULL, full_effort) : HG_NOT_FOUND;
    if (status == HG_OK) status = write_out(&s, s.points, arena, out);
    return finish(&s, status);
}

hg_status hg_solve_frontier(const hg_costs *costs, const hg_goal *goal, size_t most, hg_arena *arena, hg_solution **out,
                            size_t *count, hg_error *err) {
    solver s = {.arena.budget = arena->budget, .err = err};
    hg_status status = start(&s, costs, goal, most = hg_max(most, 2));
    if (status == HG_OK) status = trace_frontier(&s, most);
    *out = status == HG_OK ? hg_arena_array(arena, s.count, sizeof **out, err) : NULL;
    if (status == HG_OK && !*out) status = HG_NO_MEMORY;
    for (size_t i = 0; i < s.count && status == HG_OK; i++) status = write_out(&s, &s.points[i], arena, &(*out)[i]);
    *count = status == HG_OK ? s.count : 0;
    return finish(&s, status);
}
