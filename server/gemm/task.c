#include "server/gemm/task.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "server/api/support.h"
#include "server/tenants/budget_range.h"

/* A slice takes up no more work once it has lasted this long. A result may take this share of the memory budget. */
enum { SLICE_NS = 2000000, RESULT_SHARE = 4 };

/* The probe's estimate must be this far inside the budget. */
static const double margin = 1.1;

static hg_matrix_view view_of(const hg_gemm_task *task, hg_gemm_memory memory, hg_gemm_shape shape,
                              hg_gemm_place place) {
    return (hg_matrix_view){memory.data + place.offset,
                            task->question.type,
                            (int64_t)shape.rows,
                            (int64_t)shape.columns,
                            (int64_t)place.stride,
                            1,
                            memory.is_shared};
}

static const hg_gemm_operand *operand_of(const hg_gemm_task *task, size_t which) {
    return which ? &task->call.b : &task->call.a;
}

static void use_kept(hg_gemm_task *task, size_t which, hg_gemm_shape shape) {
    task->stored[which] =
        hg_view_dense(task->kept[which]->data, task->question.type, (int64_t)shape.rows, (int64_t)shape.columns);
    task->reply.resident |= 1u << which;
    memcpy(task->reply.names[which], task->kept[which]->base.key.digest, HG_GEMM_NAME_BYTES);
}

static hg_gemm_shape shape_of(const hg_gemm_task *task, size_t which) {
    return which ? hg_gemm_shape_of_b(&task->call) : hg_gemm_shape_of_a(&task->call);
}

static hg_status find_operand(hg_gemm_task *task, size_t which, hg_gemm_memory memory, hg_error *err) {
    const hg_gemm_operand *operand = operand_of(task, which);
    const hg_gemm_shape shape = shape_of(task, which);
    if (operand->source != HG_GEMM_NAMED) {
        task->stored[which] = view_of(task, memory, shape, operand->place);
        return HG_OK;
    }
    task->kept[which] = hg_kept_matrix_find(&task->locker, operand->name);
    if (!task->kept[which]) return hg_fail(err, HG_NOT_FOUND, "%c is not resident: send it again", "ab"[which]);
    const size_t bytes = task->kept[which]->base.bytes;
    if (bytes % task->call.element_bytes || bytes / task->call.element_bytes != shape.rows * shape.columns)
        return hg_fail(err, HG_INVALID,
                       "%c is resident with %zu bytes, which is not %" PRIu64 " x %" PRIu64 " elements of %u",
                       "ab"[which], bytes, shape.rows, shape.columns, task->call.element_bytes);
    use_kept(task, which, shape);
    return HG_OK;
}

/* A tenant's usual budget and its least are for models. Only the caller lowers its own arithmetic. */
static hg_status read_budget(hg_gemm_task *task, hg_error *err) {
    const char *text = *task->call.budget ? task->call.budget : task->request.budget_text;
    const hg_budget_range *range = task->request.budgets;
    hg_budget budget = {0};
    if (text && *text) HG_TRY(hg_budget_parse(text, &budget, err));
    task->error_limit = hg_budget_limit(budget, HG_MEASURE_L2);
    if (range && range->has_most)
        task->error_limit = fmin(task->error_limit, hg_budget_limit(range->most, HG_MEASURE_L2));
    task->question.most_usual_error = task->error_limit / margin;
    return HG_OK;
}

static hg_status read_call(hg_gemm_task *task, hg_gemm_memory memory, hg_error *err) {
    const hg_gemm_call *call = &task->call;
    HG_TRY(hg_gemm_call_read(memory.call, memory.call_bytes, memory.bytes, memory.is_shared, &task->call, err));
    if (*call->caller_id) task->request.row.caller_id = call->caller_id;
    task->question =
        (hg_gemm_question){(int64_t)call->m, (int64_t)call->n, hg_gemm_reads_operands(call) ? (int64_t)call->k : 0,
                           .type = call->element_bytes == sizeof(double) ? HG_F64 : HG_F32};
    HG_TRY(read_budget(task, err));
    const hg_gemm_shape result = {call->m, call->n};
    task->out = memory.is_shared && hg_gemm_has_result(call)
                    ? view_of(task, memory, result, call->out)
                    : hg_view_dense(NULL, task->question.type, task->question.m, task->question.n);
    if (hg_gemm_reads_c(call)) task->c = view_of(task, memory, result, call->c);
    for (size_t which = 0; which < 2 && task->question.k; which++) HG_TRY(find_operand(task, which, memory, err));
    return HG_OK;
}

static bool choose(hg_gemm_task *task, hg_gemm_way *way) {
    *way = (hg_gemm_way){0, task->question.type, HG_PRECISION_F32};
    task->question.barred_devices |= hg_scheduler_barred_devices(task->office->scheduler);
    return !task->question.k || hg_gemm_choose(&task->office->chooser, &task->question, way);
}

static void keep_operands(hg_gemm_task *task) {
    const size_t which = task->considered_count;
    if (task->question.k && operand_of(task, which)->source == HG_GEMM_KEEP) {
        const uint64_t start_ns = hg_now_ns();
        const bool has_ended = hg_keeper_advance(&task->keeper, &task->locker, task->bench.devices->devices[0],
                                                 task->stored[which], &task->kept[which]);
        task->bench.busy_ns[0] += hg_now_ns() - start_ns;
        if (!has_ended) return;
        if (task->kept[which]) use_kept(task, which, shape_of(task, which));
    }
    task->question.is_b_resident = task->kept[1] != NULL;
    if (++task->considered_count == 2) task->stage = HG_GEMM_CHOOSING;
}

static hg_matrix_view as_multiplied(const hg_gemm_task *task, size_t which) {
    return operand_of(task, which)->is_transposed ? hg_view_transposed(task->stored[which]) : task->stored[which];
}

static hg_status begin_product(hg_gemm_task *task, hg_error *err) {
    hg_gemm_way way;
    if (!choose(task, &way)) {
        hg_gemm_measure(&task->office->chooser, way);
        return HG_OK;
    }
    if (!task->out.data) task->out.data = hg_arena_bytes(&task->request.arena, hg_view_bytes(task->out), err);
    if (!task->out.data) return hg_context(err, HG_NO_MEMORY, "the result");
    task->product = (hg_product){as_multiplied(task, 0),
                                 as_multiplied(task, 1),
                                 task->c,
                                 task->out,
                                 task->call.alpha,
                                 task->call.beta,
                                 way,
                                 &task->locker,
                                 .b_name = task->kept[1] ? task->kept[1]->base.key.digest : NULL};
    hg_gemm_way_name(way, task->bench.devices, task->request.row.plan);
    task->reply.attempts++;
    task->stage = hg_gemm_has_result(&task->call) ? HG_GEMM_MULTIPLYING : HG_GEMM_DONE;
    return HG_OK;
}

static hg_status multiply(hg_gemm_task *task, hg_error *err) {
    hg_product *product = &task->product;
    const hg_status status = hg_product_advance(product, &task->bench, err);
    if (status != HG_OK && product->way.device && !task->request.is_cancelled) {
        hg_product_fini(product);
        task->office->fallbacks++;
        task->question.barred_devices |= 1u << product->way.device;
        task->stage = HG_GEMM_CHOOSING;
        return HG_OK;
    }
    if (status != HG_OK || !product->is_done) return status;
    task->stage = hg_gemm_way_usual_error(product->way, task->question.type) > 0 ? HG_GEMM_PROBING : HG_GEMM_DONE;
    if (task->stage == HG_GEMM_DONE) return HG_OK;
    return hg_gemm_probe_init(&task->probe, product, task->request.arena.budget, err);
}

/* Operands that made one precision so many times worse than usual are taken to do the same to the others. */
static hg_status probe(hg_gemm_task *task, hg_error *err) {
    HG_TRY(hg_gemm_probe_advance(&task->probe, &task->bench, err));
    if (!hg_gemm_probe_is_done(&task->probe)) return HG_OK;
    const double error = hg_gemm_probe_error(&task->probe), allowed = task->error_limit / margin;
    const double usual = hg_gemm_way_usual_error(task->product.way, task->question.type);
    hg_gemm_probe_fini(&task->probe);
    task->stage = error <= allowed ? HG_GEMM_DONE : HG_GEMM_CHOOSING;
    if (task->stage == HG_GEMM_DONE) {
        task->reply.error = error;
    } else {
        task->office->misses++;
        task->question.most_usual_error = isnan(error) ? 0 : usual * allowed / error / margin;
    }
    return HG_OK;
}

static hg_status advance_stage(hg_gemm_task *task, hg_error *err) {
    switch (task->stage) {
    case HG_GEMM_KEEPING: keep_operands(task); return HG_OK;
    case HG_GEMM_CHOOSING: return begin_product(task, err);
    case HG_GEMM_MULTIPLYING: return multiply(task, err);
    default: return probe(task, err);
    }
}

/* Idle models may be holding the memory that it lacks. */
static hg_status advance(hg_gemm_task *task, hg_error *err) {
    const hg_status status = advance_stage(task, err);
    if (status != HG_NO_MEMORY || task->has_reclaimed_memory) return status;
    task->has_reclaimed_memory = true;
    hg_gemm_probe_fini(&task->probe);
    hg_product_fini(&task->product);
    hg_service_reclaim_memory(task->request.service);
    task->stage = HG_GEMM_CHOOSING;
    return HG_OK;
}

/* A slice is booked under the plan that the row had when it began, so a new plan starts a new slice. */
static hg_status run_slice(hg_request *request, hg_slice *slice, hg_error *err) {
    hg_gemm_task *task = (hg_gemm_task *)request;
    const uint64_t end_ns = hg_now_ns() + SLICE_NS;
    char plan[HG_ROW_PLAN_BYTES];
    memcpy(plan, request->row.plan, sizeof plan);
    hg_status status;
    do status = advance(task, err);
    while (status == HG_OK && task->stage != HG_GEMM_DONE && hg_now_ns() < end_ns &&
           strcmp(plan, request->row.plan) == 0);
    slice->is_done = task->stage == HG_GEMM_DONE;
    memcpy(slice->busy_ns, task->bench.busy_ns, sizeof slice->busy_ns);
    memset(task->bench.busy_ns, 0, sizeof task->bench.busy_ns);
    return status;
}

/* On the workers of the device that it is likely to get. */
static void make_errand(hg_gemm_task *task, size_t held_bytes) {
    const hg_device_list *devices = task->bench.devices;
    hg_gemm_way way;
    task->question.is_b_resident = task->call.b.source != HG_GEMM_SENT;
    if (!choose(task, &way)) way = (hg_gemm_way){0, task->question.type, HG_PRECISION_F32};
    hg_gemm_way_name(way, devices, task->request.row.plan);
    task->errand =
        (hg_errand){way.device, (1u << devices->count) - 1, held_bytes, .may_pause = true, .run_slice = run_slice};
    task->request.errand = &task->errand;
}

int hg_gemm_task_submit(hg_gemm_task *task, const hg_caller *caller, hg_gemm_memory memory) {
    hg_request *request = &task->request;
    hg_error *err = &request->job.error;
    task->office = hg_service_gemm_office(request->service);
    task->bench.devices = task->office->chooser.devices;
    task->locker =
        (hg_locker){task->office->residents, request->row.tenant, hg_gemm_resident_limit(task->office, caller)};
    if (!hg_caller_may_use(caller, HG_GEMM_MODEL))
        return hg_fail(err, 403, "this tenant's models do not include \"" HG_GEMM_MODEL "\"");
    hg_status status = read_call(task, memory, err);
    if (status != HG_OK) return hg_api_http_status(status);
    const size_t result_bytes = memory.is_shared ? 0 : hg_view_bytes(task->out);
    const size_t most_bytes = request->arena.budget->limit_bytes / RESULT_SHARE;
    if (result_bytes > most_bytes)
        return hg_fail(err, 413, "the result has %zu bytes: the limit is %zu", result_bytes, most_bytes);
    make_errand(task, memory.is_shared ? 0 : memory.bytes);
    hg_error refusal = {""};
    request->is_submitted = true;
    status = request->has_hung_up ? HG_BUSY : hg_service_submit_errand(request->service, request, &refusal);
    if (status == HG_OK) return 0;
    request->is_submitted = false;
    *err = refusal;
    return hg_api_http_status(status);
}

int hg_gemm_task_finish(hg_gemm_task *task, int refusal) {
    hg_request *request = &task->request;
    hg_gemm_probe_fini(&task->probe);
    hg_product_fini(&task->product);
    hg_keeper_fini(&task->keeper);
    if (task->bench.devices) hg_workbench_fini(&task->bench);
    for (size_t which = 0; which < 2; which++) hg_resident_release((hg_resident *)task->kept[which]);
    if (!request->row.batch_size) snprintf(request->row.plan, sizeof request->row.plan, "none");
    if (task->stage == HG_GEMM_DONE) task->office->operations += 2 * task->call.m * task->call.n * task->question.k;
    if (request->has_hung_up) return hg_fail(&request->job.error, HG_ROW_STATUS_HUNG_UP, "the caller hung up");
    return refusal ? refusal : hg_api_http_status(request->job.status);
}

void hg_gemm_task_fill_reply(hg_gemm_task *task) {
    const hg_ledger_row *row = &task->request.row;
    hg_gemm_reply *reply = &task->reply;
    reply->magic = HG_GEMM_REPLY_MAGIC;
    reply->status = row->status;
    reply->energy_uj = row->energy_uj;
    snprintf(reply->id, sizeof reply->id, "%s", row->id);
    snprintf(reply->plan, sizeof reply->plan, "%s", row->plan);
    snprintf(reply->energy_source, sizeof reply->energy_source, "%s", row->energy_source);
    if (row->status != 200)
        snprintf(reply->message, sizeof reply->message, "%.*s", (int)sizeof reply->message - 1,
                 task->request.job.error.text);
}
