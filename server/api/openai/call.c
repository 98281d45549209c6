#include "server/api/openai/call.h"

#include <malloc.h>

#include "server/api/openai/form.h"
#include "server/api/support.h"

enum { LARGE_BODY_BYTES = 256 << 10 };

void hg_openai_print_energy(hg_text *text, const hg_openai_call *call) {
    const hg_ledger_row *row = &call->request.row;
    hg_text_quote(text, ",\"helmgemm\":{\"plan\":", row->plan);
    hg_text_print(text, ",\"energy_joules\":%.6f", (double)row->energy_uj / 1e6);
    hg_text_quote(text, ",\"energy_source\":", row->energy_source);
    hg_text_print(text, "}");
}

static void end_stream(hg_openai_call *call) {
    hg_error ignored;
    if (call->fault.status != HG_OK) {
        call->reply = (hg_text){.arena = &call->exchange->arena, .err = &ignored};
        call->route->write_failure(call, &call->reply);
    }
    if (!call->reply.has_failed) hg_http_stream(call->exchange, call->reply.data, call->reply.bytes);
    hg_http_end_stream(call->exchange);
}

static void on_recorded(hg_request *request) {
    hg_openai_call *call = (hg_openai_call *)request;
    if (!request->is_recorded) call->fault = (hg_openai_fault){.status = HG_BUSY, .error = request->job.error};
    if (call->has_offered_stream && (call->fault.status == HG_OK || !hg_http_withdraw_stream(call->exchange))) {
        end_stream(call);
        return;
    }
    hg_api_add_identity_headers(call->exchange, request->row.id, request->row.plan);
    hg_api_add_energy_headers(call->exchange, &request->row);
    call->reply_part = (struct iovec){call->reply.data, call->reply.bytes};
    if (call->fault.status == HG_OK)
        hg_http_send(call->exchange, 200, call->content_type, &call->reply_part, 1);
    else
        hg_openai_send_error(call->exchange, &call->fault);
}

static bool has_hung_up(const hg_openai_call *call) { return call->request.has_hung_up; }

static void release_state(hg_openai_call *call) {
    if (call->state && call->route->release) call->route->release(call);
}

/* On a worker, since giving a large upload back takes a while. */
static void record(hg_openai_call *call, hg_status status) {
    release_state(call);
    hg_http_free_body(call->exchange);
    hg_openai_blame(&call->fault, status, NULL);
    if (has_hung_up(call))
        call->fault = (hg_openai_fault){HG_INVALID, HG_ROW_STATUS_HUNG_UP, .message = "the caller hung up"};
    hg_api_record(call->exchange, call->served, hg_openai_fault_http_status(&call->fault));
}

static hg_status write_reply(hg_openai_call *call) {
    call->reply = hg_openai_text(call);
    call->route->write(call, &call->reply);
    return hg_text_status(&call->reply);
}

static void finish_on_worker(hg_http_exchange *exchange) {
    hg_openai_call *call = exchange->state;
    const hg_job *job = &call->request.job;
    if (job->status != HG_OK && call->fault.status == HG_OK) call->fault.error = job->error;
    hg_openai_blame(&call->fault, job->status, call->route->kind == HG_OPENAI_SPEECH ? "file" : NULL);
    hg_status status = call->fault.status != HG_OK || has_hung_up(call) ? HG_OK : write_reply(call);
    if (status == HG_NO_MEMORY) {
        hg_service_reclaim_memory(exchange->context);
        status = write_reply(call);
    }
    record(call, status);
}

static void on_computed(hg_request *request) {
    hg_http_run_on_worker(((hg_openai_call *)request)->exchange, finish_on_worker);
}

static void submit(hg_http_exchange *exchange) {
    hg_openai_call *call = exchange->state;
    const char *plan;
    hg_status status =
        hg_service_choose_plan(exchange->context, call->served, &call->request, &plan, &call->fault.error);
    if (hg_openai_blame(&call->fault, status, NULL) != HG_OK) {
        on_computed(&call->request);
        return;
    }
    call->has_offered_stream = call->is_streamed;
    if (call->has_offered_stream) {
        hg_api_add_identity_headers(exchange, call->request.row.id, plan);
        hg_http_offer_stream(exchange);
    }
    hg_api_submit(exchange, call->served);
}

static hg_status read_model(hg_openai_call *call, hg_fields *body) {
    hg_field_require(body, "model");
    const char *name = hg_field_string(body, "model");
    if (!name) return call->fault.status;
    const char *kept =
        hg_arena_text(&call->exchange->arena, name, strnlen(name, HG_ROW_MAX_TEXT_BYTES), &call->fault.error);
    if (!kept) return HG_NO_MEMORY;
    call->model_name = kept;
    call->awaits_model = hg_api_must_await_model(call->exchange, name, NULL);
    if (call->awaits_model) return HG_BUSY;
    call->served = hg_openai_find_model(call->exchange, name, &call->fault);
    if (call->served) call->cache_tokens = call->served->cache_tokens;
    call->request.row.model = call->served ? call->served->name : kept; /* so that a model has one total */
    return call->served ? hg_openai_check_kind(call->served, call->route->kind, &call->fault) : call->fault.status;
}

static hg_status read_fields(hg_openai_call *call, const json_t *root) {
    hg_fields body = {.object = root, .fault = &call->fault};
    HG_TRY(read_model(call, &body));
    hg_field(&body, "user");
    call->state = hg_openai_allocate(call, 1, call->route->state_bytes);
    if (!call->state) return HG_NO_MEMORY;
    HG_TRY(call->route->read(call, &body));
    return hg_fields_finish(&body);
}

static hg_status read_body(hg_openai_call *call) {
    hg_openai_document document;
    const hg_http_exchange *exchange = call->exchange;
    hg_memory_budget *budget = call->request.arena.budget;
    hg_status status =
        call->route->kind == HG_OPENAI_SPEECH
            ? hg_openai_form_init(&document, exchange, budget, &call->file, &call->fault)
            : hg_openai_document_init(&document, exchange->body, exchange->body_bytes, budget, &call->fault);
    if (status == HG_OK) status = read_fields(call, document.root);
    hg_openai_document_fini(&document);
    return status;
}

static void start_reading(hg_http_exchange *exchange);

static void read_on_worker(hg_http_exchange *exchange) {
    hg_openai_call *call = exchange->state;
    call->awaits_model = false;
    hg_status status = has_hung_up(call) ? HG_BUSY : read_body(call);
    if (status == HG_NO_MEMORY) {
        release_state(call);
        call->state = NULL;
        call->fault = (hg_openai_fault){0};
        hg_arena_fini(&call->request.arena);
        hg_service_reclaim_memory(exchange->context);
        status = read_body(call);
    }
    if (call->awaits_model) {
        hg_api_await_model(exchange, call->model_name, NULL, &call->request, start_reading);
        return;
    }
    const bool is_large_json = !call->file.bytes && exchange->body_bytes > LARGE_BODY_BYTES;
    if (!call->file.bytes) hg_http_free_body(exchange);
    if (is_large_json) malloc_trim(0); /* or its tree would stay resident, outside the budget, in each worker's heap */
    if (status == HG_OK)
        hg_http_run_on_loop(exchange, submit);
    else
        record(call, status);
}

static void start_reading(hg_http_exchange *exchange) { hg_http_run_on_worker(exchange, read_on_worker); }

void hg_openai_serve(hg_http_exchange *exchange, const hg_openai_route *route) {
    hg_openai_fault fault = {.status = HG_NO_MEMORY};
    hg_openai_call *call = hg_arena_array(&exchange->arena, 1, sizeof *call, &fault.error);
    if (!call) {
        hg_openai_send_error(exchange, &fault);
        return;
    }
    hg_request *request = &call->request;
    hg_api_begin_request(exchange, request, route->path, "");
    request->on_computed = on_computed;
    request->on_recorded = on_recorded;
    call->exchange = exchange;
    call->route = route;
    call->content_type = "application/json";
    if (!exchange->refusal_status) {
        start_reading(exchange);
        return;
    }
    call->fault = (hg_openai_fault){HG_INVALID, exchange->refusal_status, .error = exchange->refusal};
    on_computed(request);
}
