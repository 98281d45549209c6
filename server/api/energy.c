#include "server/api/energy.h"

#include "base/clock.h"
#include "server/api/support.h"
#include "store/query/encode.h"
#include "store/query/query.h"

enum { MAX_ROWS = 10000, TIME_LIMIT_S = 10 };

typedef struct {
    hg_desk_job job;
    hg_http_exchange *exchange;
    uint64_t deadline_ns; /* the wait in the queue counts */
    atomic_bool has_hung_up;
    bool is_forbidden;
    hg_arena reply_arena;
    struct iovec reply;
} energy_call;

static hg_status read_question(hg_http_exchange *exchange, hg_question *question, hg_error *err) {
    const char *query = strchr(exchange->target, '?');
    if (query) HG_TRY(hg_question_set_from_url(question, query + 1, &exchange->arena, err));
    return hg_question_finish(question, exchange->arguments[0], exchange->arguments[1], hg_wall_us(), err);
}

/* The other reports are about the whole server. */
static hg_status confine(hg_question *question, const char *tenant, hg_error *err) {
    const hg_report_kind kind = question->kind;
    hg_name_filter *filter = &question->filters[HG_KEY_TENANT];
    if (kind != HG_REPORT_TOTALS && kind != HG_REPORT_BILL && kind != HG_REPORT_REQUESTS && kind != HG_REPORT_REQUEST)
        return hg_fail(err, HG_INVALID, "the %s report takes an operator's key", hg_report_kind_name(kind));
    if (filter->count > 1 || !hg_name_filter_passes(filter, tenant))
        return hg_fail(err, HG_INVALID, "a report on another tenant takes an operator's key");
    *filter = (hg_name_filter){1, {tenant}};
    return HG_OK;
}

static hg_status make_reply(energy_call *call, hg_question *question, hg_error *err) {
    const hg_service_reports *reports = hg_service_get_reports(call->exchange->context);
    question->factors = reports->factors;
    const hg_caller *caller = call->exchange->caller;
    hg_caller_add_factors(caller, &question->factors);
    HG_TRY(read_question(call->exchange, question, err));
    call->is_forbidden = !hg_caller_sees_all(caller) && confine(question, hg_caller_name(caller), err) != HG_OK;
    if (call->is_forbidden) return HG_INVALID;
    if (question->format == HG_FORMAT_TABLE)
        return hg_fail(err, HG_INVALID, "format 'table': expected json or csv; `helmgemm energy` prints tables");
    const hg_query_scope scope = {&reports->ledger_path, 1, MAX_ROWS, call->deadline_ns, &call->has_hung_up};
    hg_arena arena = {.budget = call->reply_arena.budget};
    hg_text text = {.arena = &call->reply_arena, .err = err};
    hg_report report;
    const hg_status status = hg_query_answer(&scope, question, &arena, &report, err);
    if (status == HG_OK)
        (question->format == HG_FORMAT_CSV ? hg_report_write_csv : hg_report_write_json)(&report, &text);
    hg_arena_fini(&arena);
    call->reply = (struct iovec){text.data, text.bytes};
    return status == HG_OK ? hg_text_status(&text) : status;
}

static void answer(hg_desk_job *job) {
    energy_call *call = (energy_call *)job;
    hg_question question = {.format = HG_FORMAT_JSON};
    hg_error err;
    const hg_status status = make_reply(call, &question, &err);
    const char *type = question.format == HG_FORMAT_CSV ? "text/csv; charset=utf-8" : "application/json";
    hg_http_add_header(call->exchange, "Cache-Control", "no-store");
    if (status == HG_OK)
        hg_http_send(call->exchange, 200, type, &call->reply, 1);
    else
        hg_http_send_error(call->exchange, call->is_forbidden ? 403 : hg_api_http_status(status), err.text);
}

static void cancel(hg_http_exchange *exchange) { ((energy_call *)exchange->state)->has_hung_up = true; }
static void release(hg_http_exchange *exchange) { hg_arena_fini(&((energy_call *)exchange->state)->reply_arena); }

/* Even the question is read at the desk, since a time zone is a file. */
static hg_status submit(hg_http_exchange *exchange, hg_error *err) {
    energy_call *call = exchange->state = hg_arena_array(&exchange->arena, 1, sizeof *call, err);
    if (!call) return HG_NO_MEMORY;
    call->job.run = answer;
    call->exchange = exchange;
    call->deadline_ns = hg_now_ns() + TIME_LIMIT_S * UINT64_C(1000000000);
    call->reply_arena.budget = hg_service_budget(exchange->context);
    exchange->on_hang_up = cancel;
    exchange->on_release = release;
    return hg_desk_submit(hg_service_get_reports(exchange->context)->desk, &call->job, err);
}

void hg_api_energy(hg_http_exchange *exchange) {
    if (!hg_caller_begin_report(exchange->caller)) {
        hg_http_add_header(exchange, "Retry-After", "1");
        hg_http_send_error(exchange, 429, "this tenant has too many reports under way");
        return;
    }
    hg_error err;
    const hg_status status = submit(exchange, &err);
    if (status != HG_OK) hg_http_send_error(exchange, hg_api_http_status(status), err.text);
}

static void send_usage(hg_http_exchange *exchange) {
    hg_error err;
    hg_text text = {.arena = &exchange->arena, .err = &err};
    hg_caller_print_usage(exchange->caller, &text);
    hg_http_add_header(exchange, "Cache-Control", "no-store");
    hg_api_send_text(exchange, "application/json", &text);
}

void hg_api_tenants(hg_http_exchange *exchange) { hg_http_run_on_worker(exchange, send_usage); }
