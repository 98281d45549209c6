#include "server/api/gemm.h"

#include "server/api/support.h"
#include "server/gemm/task.h"

typedef struct {
    hg_gemm_task task; /* first, so that the service's callbacks lead back here */
    hg_http_exchange *exchange;
    struct iovec parts[2];
} gemm_exchange;

static void on_recorded(hg_request *request) {
    gemm_exchange *self = (gemm_exchange *)request;
    hg_gemm_task *task = &self->task;
    hg_api_add_identity_headers(self->exchange, request->row.id, request->row.plan);
    hg_api_add_energy_headers(self->exchange, &request->row);
    if (request->row.status != 200) {
        hg_http_send_error(self->exchange, request->row.status, request->job.error.text);
        return;
    }
    hg_gemm_task_fill_reply(task);
    self->parts[0] = (struct iovec){&task->reply, sizeof task->reply};
    self->parts[1] = (struct iovec){task->out.data, hg_view_bytes(task->out)};
    hg_http_send(self->exchange, 200, "application/octet-stream", self->parts, self->parts[1].iov_len ? 2 : 1);
}

static void record(gemm_exchange *self, int refusal) {
    const int status = hg_gemm_task_finish(&self->task, refusal);
    hg_http_free_body(self->exchange);
    hg_service_record(self->exchange->context, &self->task.request, status);
}

static void on_computed(hg_request *request) { record((gemm_exchange *)request, 0); }

void hg_api_gemm(hg_http_exchange *exchange) {
    hg_error err;
    gemm_exchange *self = hg_arena_array(&exchange->arena, 1, sizeof *self, &err);
    if (!self) {
        hg_http_send_error(exchange, 503, err.text);
        return;
    }
    hg_request *request = &self->task.request;
    hg_api_begin_request(exchange, request, HG_GEMM_ROUTE, HG_GEMM_MODEL);
    request->on_computed = on_computed;
    request->on_recorded = on_recorded;
    self->exchange = exchange;
    if (exchange->refusal_status) {
        request->job.error = exchange->refusal;
        record(self, exchange->refusal_status);
        return;
    }
    const hg_gemm_memory body = {exchange->body, exchange->body_bytes, exchange->body, exchange->body_bytes, false};
    const int refusal = hg_gemm_task_submit(&self->task, exchange->caller, body);
    if (refusal) record(self, refusal);
}
