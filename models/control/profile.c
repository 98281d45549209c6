#include "models/control/profile.h"

#include "models/run/profile.h"

/* The segments that differ only in their sizes. */
typedef struct group {
    uint64_t route;
    size_t count;
    hg_step_report *reports;
    struct group *next;
} group;

typedef struct {
    hg_arena *arena;
    group *groups;
    size_t report_count;
} profiler;

static hg_status add_reports(profiler *p, uint64_t route, const hg_step_report *reports, size_t count, hg_error *err) {
    group **link = &p->groups;
    while (*link && ((*link)->route != route || (*link)->count != count)) link = &(*link)->next;
    for (size_t i = 0; *link && i < count; i++) {
        hg_step_report *sum = &(*link)->reports[i];
        sum->operations += reports[i].operations;
        sum->time_ns += reports[i].time_ns;
        sum->predicted_ns += reports[i].predicted_ns;
        sum->more_runs++;
    }
    if (*link) return HG_OK;
    group *added = hg_arena_array(p->arena, 1, sizeof *added, err);
    hg_step_report *copy = hg_arena_array(p->arena, count, sizeof *copy, err);
    if (!added || !copy) return HG_NO_MEMORY;
    for (size_t i = 0; i < count; i++) copy[i] = reports[i];
    *added = (group){route, count, copy, NULL};
    *link = added;
    p->report_count += count;
    return HG_OK;
}

static hg_status time_segment(void *context, const hg_segment *segment, hg_workspace *workspace, hg_error *err) {
    profiler *p = context;
    hg_arena scratch = {.budget = p->arena->budget};
    hg_binding uploaded = segment->binding;
    uploaded.input_count = 0;
    hg_step_report *reports;
    size_t count;
    hg_status status =
        hg_profile_binding(&(hg_profiled_run){&uploaded, .workspace = workspace}, &scratch, &reports, &count, err);
    if (status == HG_OK) status = add_reports(p, segment->route, reports, count, err);
    hg_arena_fini(&scratch);
    return status;
}

static hg_status profile_once(hg_walker *walker, const hg_tensor *inputs, hg_arena *arena, hg_step_report **reports,
                              size_t *count, hg_error *err) {
    hg_arena outputs = {.budget = arena->budget};
    profiler p = {.arena = arena};
    hg_walk_request request = {inputs, NULL, &outputs, HG_MAX_TRIPS,
                               .watcher = &(hg_walk_watcher){NULL, time_segment, &p}};
    const hg_status status = hg_walker_run(walker, &request, err);
    hg_arena_fini(&outputs);
    HG_TRY(status);
    *reports = hg_arena_array(arena, p.report_count + 1, sizeof **reports, err);
    if (!*reports) return HG_NO_MEMORY;
    *count = 0;
    for (const group *each = p.groups; each; each = each->next)
        for (size_t i = 0; i < each->count; i++) (*reports)[(*count)++] = each->reports[i];
    (*reports)[(*count)++] = (hg_step_report){"between segments", "control", .time_ns = request.between_ns};
    return HG_OK;
}

hg_status hg_walker_profile(hg_walker *walker, const hg_tensor *inputs, int repeats, hg_arena *arena,
                            hg_step_report **reports, size_t *count, hg_error *err) {
    HG_TRY(profile_once(walker, inputs, arena, reports, count, err));
    for (int repeat = 1; repeat < repeats; repeat++) {
        hg_step_report *again;
        size_t again_count;
        HG_TRY(profile_once(walker, inputs, arena, &again, &again_count, err));
        /* Random numbers may lead another way. */
        for (size_t i = 0; again_count == *count && i < *count; i++)
            if (again[i].name == (*reports)[i].name && again[i].time_ns < (*reports)[i].time_ns)
                (*reports)[i] = again[i];
    }
    return HG_OK;
}
