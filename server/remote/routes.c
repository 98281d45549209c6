/* A message's way: read it on a worker -> [submit -> its device's worker] -> record -> reply. */
#include "server/remote/routes.h"

#include <stdio.h>

#include "gemm/cpu/device.h"
#include "server/api/support.h"
#include "server/errand.h"
#include "server/gemm/office.h"
#include "server/remote/visit.h"

typedef struct {
    hg_request request; /* first, so that the service's callbacks lead back here */
    hg_http_exchange *exchange;
    hg_visit_reader *read;
    hg_visit visit;
    hg_errand errand;
    int status;
} remote_call;

static bool is_allowed(const hg_http_exchange *exchange, hg_error *err) {
    hg_error_set(err, "lent devices need \"" HG_GEMM_MODEL "\" among the tenant's models");
    return hg_caller_may_use(exchange->caller, HG_GEMM_MODEL);
}

static void print_device(hg_text *text, const hg_device *device, size_t limit_bytes) {
    hg_text_quote(text, "{\"name\":", device->name);
    hg_text_quote(text, ",\"description\":", device->description);
    const char *before = ",\"precisions\":[";
    for (hg_precision each = 0; each < HG_PRECISION_COUNT; each++) {
        if (!hg_device_has(device, each)) continue;
        hg_text_quote(text, before, hg_precision_name(each));
        before = ",";
    }
    const size_t bytes = device->is_host || limit_bytes < device->memory_bytes ? limit_bytes : device->memory_bytes;
    hg_text_print(text, "],\"memory_bytes\":%zu,\"watts\":%.6g,\"verifies\":%s}", bytes,
                  device->meter->busy_watts * (device->is_host ? hg_cpu_threads(device) : 1),
                  device->checks ? "true" : "false");
}

void hg_remote_list_devices(hg_http_exchange *exchange) {
    const hg_gemm_office *office = hg_service_gemm_office(exchange->context);
    const hg_device_list *devices = office->chooser.devices;
    hg_error err;
    if (!is_allowed(exchange, &err)) {
        hg_http_send_error(exchange, 403, err.text);
        return;
    }
    hg_text text = {.arena = &exchange->arena, .err = &err};
    hg_text_print(&text, "{\"version\":%d", HG_REMOTE_VERSION);
    hg_text_quote(&text, ",\"default\":", devices->devices[hg_usual_lent_device(devices)]->name);
    for (size_t i = 0; i < devices->count; i++) {
        if (!hg_device_is_lent(devices->devices[i])) continue;
        hg_text_print(&text, i ? "," : ",\"devices\":[");
        print_device(&text, devices->devices[i], hg_gemm_resident_limit(office, exchange->caller));
    }
    hg_text_print(&text, "]}");
    hg_api_send_text(exchange, "application/json", &text);
}

/* It does no work, so it has no row, and uses up no quota. */
void hg_remote_time_link(hg_http_exchange *exchange) {
    static const char zeros[8 << 10];
    const hg_link_head *head = (const hg_link_head *)exchange->body;
    if (exchange->body_bytes < sizeof *head || head->magic != HG_REMOTE_MAGIC ||
        head->reply_bytes > HG_MOST_LINK_BYTES) {
        hg_http_send_error(exchange, 400, "the body must begin with HGR1 and the size of the reply, of up to 1 MiB");
        return;
    }
    hg_error err;
    const size_t count = hg_divide_up(head->reply_bytes, sizeof zeros);
    struct iovec *parts = hg_arena_array(&exchange->arena, count, sizeof *parts, &err);
    for (size_t i = 0; parts && i < count; i++)
        parts[i] = (struct iovec){(void *)zeros, hg_min((int64_t)(head->reply_bytes - i * sizeof zeros), sizeof zeros)};
    if (parts)
        hg_http_send(exchange, 200, HG_REMOTE_CONTENT_TYPE, parts, count);
    else
        hg_http_send_error(exchange, 503, err.text);
}

static void on_recorded(hg_request *request) {
    remote_call *call = (remote_call *)request;
    hg_api_add_identity_headers(call->exchange, request->row.id, request->row.plan);
    hg_api_add_energy_headers(call->exchange, &request->row);
    if (request->is_recorded && call->status == 200)
        hg_http_send(call->exchange, 200, HG_REMOTE_CONTENT_TYPE, call->visit.reply, HG_COUNT(call->visit.reply));
    else
        hg_http_send_error(call->exchange, request->is_recorded ? call->status : HG_ROW_STATUS_UNAVAILABLE,
                           request->job.error.text);
}

static void record(remote_call *call, int status) {
    hg_visit_fini(&call->visit);
    call->status = call->request.has_hung_up ? HG_ROW_STATUS_HUNG_UP : status;
    hg_service_record(call->exchange->context, &call->request, call->status);
}

static void on_computed(hg_request *request) {
    remote_call *call = (remote_call *)request;
    record(call, call->visit.refusal_status ? call->visit.refusal_status : hg_api_http_status(request->job.status));
}

static hg_status run_slice(hg_request *request, hg_slice *slice, hg_error *err) {
    hg_visit *visit = &((remote_call *)request)->visit;
    slice->is_done = true;
    return visit->work(visit, slice->busy_ns, err);
}

static void submit(hg_http_exchange *exchange) {
    remote_call *call = exchange->state;
    const hg_visit *visit = &call->visit;
    hg_request *request = &call->request;
    call->errand = (hg_errand){visit->device, .input_bytes = visit->body_bytes,
                               .may_pause = call->read == hg_visit_read_run, .run_slice = run_slice};
    request->errand = &call->errand;
    snprintf(request->row.plan, sizeof request->row.plan, "%s-%s", visit->devices->devices[visit->device]->name,
             hg_precision_name(visit->precision));
    hg_api_submit(exchange, NULL);
}

/* True if the call goes on to be submitted. */
static bool read_or_record(remote_call *call) {
    call->request.job.status = call->read(&call->visit, &call->request.job.error);
    if (call->request.job.status == HG_OK && call->visit.work) return true;
    on_computed(&call->request);
    return false;
}

static void read_on_worker(hg_http_exchange *exchange) {
    if (read_or_record(exchange->state)) hg_http_run_on_loop(exchange, submit);
}

static void begin(hg_http_exchange *exchange, hg_visit_reader *read) {
    hg_gemm_office *office = hg_service_gemm_office(exchange->context);
    hg_error err;
    remote_call *call = hg_arena_array(&exchange->arena, 1, sizeof *call, &err);
    if (!call) {
        hg_http_send_error(exchange, 503, err.text);
        return;
    }
    hg_request *request = &call->request;
    hg_api_begin_request(exchange, request, exchange->route->pattern, HG_GEMM_MODEL);
    request->on_computed = on_computed;
    request->on_recorded = on_recorded;
    call->exchange = exchange;
    call->read = read;
    call->visit = (hg_visit){office->chooser.devices,
                             office->residents,
                             &office->berths,
                             request->row.tenant,
                             hg_gemm_resident_limit(office, exchange->caller),
                             &request->arena,
                             exchange->body,
                             .body_bytes = exchange->body_bytes};
    request->job.error = exchange->refusal;
    if (exchange->refusal_status)
        record(call, exchange->refusal_status);
    else if (!is_allowed(exchange, &request->job.error))
        record(call, 403);
    else if (read != hg_visit_read_run) /* which reads only a head */
        hg_http_run_on_worker(exchange, read_on_worker);
    else if (read_or_record(call))
        submit(exchange);
}

void hg_remote_take_piece(hg_http_exchange *exchange) { begin(exchange, hg_visit_read_piece); }
void hg_remote_take_layer(hg_http_exchange *exchange) { begin(exchange, hg_visit_read_layer); }
void hg_remote_run(hg_http_exchange *exchange) { begin(exchange, hg_visit_read_run); }
