#include "models/run/profile.h"

#include "base/clock.h"

hg_step_report hg_step_describe(const hg_step *step, size_t device, int64_t sequence_tokens) {
    static const char *const kinds[HG_STEP_KIND_COUNT] = {
        [HG_STEP_GEMM] = "gemm",
        [HG_STEP_DEPTHWISE] = "depthwise",
        [HG_STEP_ATTENTION] = "attention",
        [HG_STEP_SELF_ATTENTION] = "attention",
        [HG_STEP_NORM] = "norm",
        [HG_STEP_SOFTMAX] = "softmax",
        [HG_STEP_MAP] = "map",
        [HG_STEP_REDUCE] = "reduce",
        [HG_STEP_POOL] = "pool",
        [HG_STEP_GATHER] = "gather",
        [HG_STEP_HOST] = "host",
        [HG_STEP_RECURRENCE] = "recurrence",
        [HG_STEP_EXPERTS] = "experts",
    };
    hg_step_report report = {step->name, kinds[step->kind], .placement = {device, step->precision}};
    if (step->kind == HG_STEP_MAP && step->map.link_count == 0) report.kind = "copy";
    if (step->kind == HG_STEP_GEMM) {
        const hg_gemm_step *gemm = &step->gemm;
        if (gemm->is_windowed) report.kind = "conv";
        report.batch = gemm->batch[0] * gemm->batch[1] * gemm->groups;
        report.m = gemm->m;
        report.n = gemm->is_gated ? 2 * gemm->n : gemm->n / gemm->groups;
        report.k = gemm->k;
        report.operations = 2.0 * (double)(report.batch * report.m * report.n) * (double)report.k;
    } else if (step->kind == HG_STEP_RECURRENCE) {
        report.batch = step->recurrence.length;
        report.m = step->recurrence.rows;
        report.k = step->recurrence.size;
        report.n = hg_gate_count(step->recurrence.cell) * report.k;
        report.operations = 2.0 * (double)(report.batch * report.m) * (double)(report.n * report.k);
    } else if (step->kind == HG_STEP_EXPERTS) {
        report.batch = 1, report.m = step->experts.m, report.n = step->experts.n, report.k = step->experts.k;
        report.operations = 2.0 * (double)report.m * (double)(report.n * report.k);
    } else if (step->kind == HG_STEP_ATTENTION) {
        const hg_attention_step *attention = &step->attention;
        report.batch = attention->batch * attention->heads;
        report.m = attention->queries;
        report.n = attention->keys;
        report.k = attention->depth;
        report.operations =
            2.0 * (double)(report.batch * report.m) * (double)report.n * (double)(report.k + attention->value_depth);
    } else if (step->kind == HG_STEP_SELF_ATTENTION) {
        report.batch = step->self.heads;
        report.m = step->self.rows;
        report.n = step->self.window ? hg_min(step->self.window, sequence_tokens) : sequence_tokens;
        if (!step->in[HG_SELF_K].data) report.n = step->self.max_positions;
        report.k = step->self.depth;
        report.operations = 4.0 * (double)(report.batch * report.m) * (double)(report.n * report.k);
    }
    report.is_layer = report.batch > 0;
    report.time_ns = UINT64_MAX;
    return report;
}

static size_t report_count(const hg_stage *stage) { return stage->program ? stage->step_count : 1; }

static void describe_division(const hg_division *division, hg_step_report *report) {
    report->predicted_ns = division->predicted_ns;
    for (const hg_split_part *part = division->parts; part < division->parts + division->count; part++)
        report->split_rows[part->device] = part->rows;
}

static hg_step_report *describe_all(const hg_binding *binding, int64_t sequence_tokens, hg_arena *arena, size_t *count,
                                    hg_error *err) {
    *count = 0;
    for (size_t i = 0; i < binding->stage_count; i++) *count += report_count(&binding->stages[i]);
    hg_step_report *reports = hg_arena_array(arena, *count, sizeof *reports, err), *next = reports;
    for (const hg_stage *stage = binding->stages; reports && stage < binding->stages + binding->stage_count; stage++) {
        for (size_t i = 0; i < stage->step_count; i++)
            *next++ = hg_step_describe(&stage->steps[i], stage->device, sequence_tokens);
        if (stage->split) describe_division(&stage->split->division, next - 1);
        if (stage->steps) continue;
        *next++ = (hg_step_report){stage->is_upload ? "upload" : "download", "transfer",
                                   .placement.device = stage->device, .time_ns = UINT64_MAX};
    }
    return reports;
}

/* Keeps each report's best time. */
static hg_status time_steps(const hg_binding *binding, hg_workspace *workspace, hg_step_report *reports,
                            uint64_t *step_ns, hg_error *err) {
    uint64_t busy_ns[HG_MAX_DEVICES] = {0};
    for (const hg_stage *stage = binding->stages; stage < binding->stages + binding->stage_count; stage++) {
        if (stage->program) {
            HG_TRY(hg_workspace_use(workspace, stage->device)->ops->profile(stage->program, step_ns, err));
        } else {
            uint64_t start_ns = hg_now_ns();
            HG_TRY(hg_stage_start(stage, workspace, busy_ns, err));
            HG_TRY(hg_workspace_finish(workspace, HG_OK, busy_ns, err));
            step_ns[0] = hg_now_ns() - start_ns;
        }
        for (size_t i = 0; i < report_count(stage); i++, reports++)
            if (step_ns[i] < reports->time_ns) reports->time_ns = step_ns[i];
    }
    return hg_workspace_finish(workspace, HG_OK, busy_ns, err);
}

/* A step that runs once for each slice of a batch is reported as one. Returns how many reports are left. */
static size_t join_slices(const hg_binding *binding, hg_step_report *reports) {
    size_t count = 0, slice_step = 0;
    const hg_step_report *report = reports;
    for (const hg_stage *stage = binding->stages; stage < binding->stages + binding->stage_count; stage++) {
        for (size_t i = 0; i < report_count(stage); i++, report++) {
            const size_t slice_steps = stage->program ? stage->tallies[i].slice_steps : 0;
            if (slice_steps == 0) {
                reports[count++] = *report, slice_step = 0;
                continue;
            }
            const bool is_attention = stage->steps[i].kind == HG_STEP_ATTENTION;
            hg_step_report *whole = &reports[count - slice_steps + slice_step++ % slice_steps];
            *(is_attention ? &whole->batch : &whole->m) += is_attention ? report->batch : report->m;
            whole->operations += report->operations, whole->time_ns += report->time_ns;
        }
    }
    return count;
}

hg_status hg_profile_binding(const hg_profiled_run *run, hg_arena *arena, hg_step_report **reports, size_t *count,
                             hg_error *err) {
    *reports = describe_all(run->binding, run->sequence_tokens, arena, count, err);
    uint64_t *step_ns = hg_arena_array(arena, *count, sizeof *step_ns, err);
    if (!*reports || !step_ns) return HG_NO_MEMORY;
    for (int i = 0; i < hg_max(run->repeats, 1); i++) {
        HG_TRY(hg_binding_upload(run->binding, run->workspace, run->inputs, err));
        HG_TRY(time_steps(run->binding, run->workspace, *reports, step_ns, err));
    }
    *count = join_slices(run->binding, *reports);
    return HG_OK;
}
