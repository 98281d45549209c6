/* An inference request's way: parse -> submit -> (the scheduler) -> encode -> record -> (the ledger) -> reply.
 * A failure at any stage goes straight to the record. Small bodies and replies are dealt with on the thread that has
 * them, since waking another would take longer; large ones go to a worker. */
#include "server/api/infer.h"

#include <string.h>

#include "base/clock.h"
#include "base/wire/infer_reply.h"
#include "server/api/infer_classes.h"
#include "server/api/infer_pictures.h"
#include "server/api/infer_ports.h"
#include "server/api/support.h"

/* Each is some tens of microseconds of work. */
enum { SMALL_BODY_BYTES = 8 << 10, SMALL_REPLY_BYTES = 32 << 10 };

typedef struct {
    hg_request request; /* first, so that the service's callbacks lead back here */
    hg_http_exchange *exchange;
    const hg_served_model *served;
    hg_infer_request message;
    uint64_t parse_ns, encode_ns;

    int status;
    const char *failure; /* with any status but 200 */
    hg_error error;
    struct iovec *parts; /* the JSON, and each binary output */
    size_t part_count;
} inference;

static void on_recorded(hg_request *request) {
    inference *infer = (inference *)request;
    hg_http_exchange *exchange = infer->exchange;
    hg_api_add_identity_headers(exchange, request->row.id, request->row.plan);
    hg_api_add_energy_headers(exchange, &request->row);
    if (!request->is_recorded) {
        hg_http_send_error(exchange, HG_ROW_STATUS_UNAVAILABLE, request->job.error.text);
    } else if (infer->status != 200) {
        hg_http_send_error(exchange, infer->status, infer->failure);
    } else {
        bool has_binary = infer->part_count > 1;
        if (has_binary) hg_http_add_header(exchange, HG_WIRE_JSON_LENGTH_HEADER, "%zu", infer->parts->iov_len);
        hg_http_send(exchange, 200, has_binary ? "application/octet-stream" : "application/json", infer->parts,
                     infer->part_count);
    }
}

static bool has_hung_up(const inference *infer) { return infer->request.has_hung_up; }

static void add_to_statistics(const inference *infer) {
    const hg_request *request = &infer->request;
    const hg_signature *signature = infer->served->signature;
    const hg_duration whole = {1, hg_now_ns() - request->started_ns};
    hg_counts counts = {.fail = whole};
    if (infer->status == 200)
        counts = (hg_counts){
            .success = whole,
            .queue_ns = request->row.queue_us * 1000,
            .input_ns = infer->parse_ns,
            .infer_ns = request->row.compute_us * 1000,
            .output_ns = infer->encode_ns,
            .row_count = signature->max_batch_size && signature->inputs.count ? request->job.inputs->shape.dims[0] : 1,
            .run_count = 1.0 / (double)hg_max(request->row.batch_size, 1),
        };
    counts.last_us = request->row.started_us;
    hg_statistics_add(infer->served->statistics, &counts);
}

static void record(inference *infer, int status, const char *failure) {
    infer->status = has_hung_up(infer) ? HG_ROW_STATUS_HUNG_UP : status;
    infer->failure = has_hung_up(infer) ? "the caller hung up" : failure;
    if (infer->served && infer->served->model) add_to_statistics(infer);
    hg_api_record(infer->exchange, infer->served, infer->status);
}

static void record_outcome(inference *infer, hg_status status) {
    record(infer, hg_api_http_status(status), infer->error.text);
}

static hg_infer_reply reply_of(const inference *infer) {
    return (hg_infer_reply){infer->served->name, infer->served->version, infer->message.id, infer->message.outputs};
}

static hg_status encode(inference *infer) {
    const uint64_t start_ns = hg_now_ns();
    HG_TRY(hg_api_classify(infer->served, infer->message.outputs, &infer->request.arena, &infer->error));
    const hg_infer_reply reply = reply_of(infer);
    hg_text json = {.arena = &infer->request.arena, .err = &infer->error};
    hg_infer_reply_print(&json, &reply);
    size_t count = 1;
    for (const hg_wire_tensor *output = reply.outputs; output; output = output->next) count += output->is_binary;
    infer->parts = json.has_failed ? NULL : hg_arena_array(json.arena, count, sizeof *infer->parts, json.err);
    if (!infer->parts) return hg_context(json.err, HG_NO_MEMORY, "the reply");
    infer->parts[infer->part_count++] = (struct iovec){json.data, json.bytes};
    for (const hg_wire_tensor *output = reply.outputs; output; output = output->next)
        if (output->is_binary)
            infer->parts[infer->part_count++] = (struct iovec){
                output->is_strings ? (void *)output->strings.data : output->tensor.data, hg_wire_tensor_bytes(output)};
    infer->encode_ns = hg_now_ns() - start_ns;
    return HG_OK;
}

static void encode_and_record(hg_http_exchange *exchange) {
    inference *infer = exchange->state;
    hg_status status = has_hung_up(infer) ? HG_OK : encode(infer);
    if (status == HG_NO_MEMORY) {
        hg_service_reclaim_memory(exchange->context);
        status = encode(infer);
    }
    record_outcome(infer, status);
}

static bool is_quick_to_encode(const inference *infer) {
    for (const hg_wire_tensor *output = infer->message.outputs; output; output = output->next)
        if (output->class_count) return false;
    const hg_infer_reply reply = reply_of(infer);
    return hg_infer_reply_data_bytes(&reply) <= SMALL_REPLY_BYTES;
}

static void on_computed(hg_request *request) {
    inference *infer = (inference *)request;
    if (request->job.status != HG_OK) {
        infer->error = request->job.error;
        if (request->job.status == HG_INVALID)
            hg_api_add_input_shapes(infer->served->signature, &request->job, &infer->error);
        record_outcome(infer, request->job.status);
        return;
    }
    const hg_status status =
        hg_api_take_outputs(infer->served->signature, &request->job, &infer->message, &infer->error);
    if (status != HG_OK)
        record_outcome(infer, status);
    else if (is_quick_to_encode(infer) && encode(infer) == HG_OK)
        record_outcome(infer, HG_OK);
    else
        hg_http_run_on_worker(infer->exchange, encode_and_record);
}

static void submit(hg_http_exchange *exchange) { hg_api_submit(exchange, ((inference *)exchange->state)->served); }

static hg_status read_message(inference *infer, bool *uses_body, hg_error *err) {
    const hg_http_exchange *exchange = infer->exchange;
    hg_arena *arena = &infer->request.arena;
    const char *length = hg_http_header(exchange, HG_WIRE_JSON_LENGTH_HEADER);
    size_t json_bytes = exchange->body_bytes;
    if (length && (!hg_http_parse_size(length, &json_bytes) || json_bytes > exchange->body_bytes))
        return hg_fail(err, HG_INVALID,
                       HG_WIRE_JSON_LENGTH_HEADER " is \"%.40s\": expected the length of the JSON, which is at most "
                                                  "the body's %zu bytes",
                       length, exchange->body_bytes);
    *uses_body = length != NULL;
    if (length && !json_bytes && infer->served)
        return hg_api_read_raw_body(infer->served->signature, exchange->body, exchange->body_bytes, arena,
                                    &infer->message, err);
    hg_status status =
        hg_infer_request_read(exchange->body, json_bytes, exchange->body_bytes, arena, &infer->message, err);
    for (const hg_wire_tensor *input = infer->message.inputs; input; input = input->next)
        *uses_body |= input->is_binary;
    if (status == HG_INVALID && !length && *uses_body && !strstr(err->text, HG_WIRE_JSON_LENGTH_HEADER))
        return hg_context(err, status,
                          "the inputs are binary, but the header " HG_WIRE_JSON_LENGTH_HEADER " is missing");
    return status;
}

/* A deadline that the request has already stands, if it is the earlier. */
static void set_urgency(hg_request *request, const hg_infer_request *message) {
    request->priority = message->priority;
    if (!message->timeout_us || message->timeout_us > INT64_MAX / 1000) return;
    const uint64_t deadline_ns = request->started_ns + message->timeout_us * 1000;
    if (!request->deadline_ns || deadline_ns < request->deadline_ns) request->deadline_ns = deadline_ns;
}

static hg_status parse(inference *infer) {
    const uint64_t start_ns = hg_now_ns();
    bool uses_body = false;
    hg_status status = read_message(infer, &uses_body, &infer->error);
    if (status == HG_OK)
        status = hg_api_decode_pictures(infer->served, &infer->message, &infer->request.arena, &infer->error);
    if (status == HG_OK) status = hg_api_fill_job(infer->served, &infer->message, &infer->request.job, &infer->error);
    if (status == HG_OK && !uses_body) hg_http_free_body(infer->exchange);
    set_urgency(&infer->request, &infer->message);
    infer->parse_ns = hg_now_ns() - start_ns;
    return status;
}

static void forget_message(inference *infer) {
    infer->message = (hg_infer_request){0};
    hg_arena_fini(&infer->request.arena);
}

/* True if the request goes on to be submitted. */
static bool parse_or_record(inference *infer) {
    hg_status status = parse(infer);
    if (status == HG_NO_MEMORY) {
        forget_message(infer);
        hg_service_reclaim_memory(infer->exchange->context);
        status = parse(infer);
    }
    if (!infer->request.row.caller_id) infer->request.row.caller_id = infer->message.id;
    if (status != HG_OK) record_outcome(infer, status);
    return status == HG_OK;
}

static void parse_on_worker(hg_http_exchange *exchange) {
    if (parse_or_record(exchange->state)) hg_http_run_on_loop(exchange, submit);
}

static void parse_for_model(hg_http_exchange *exchange) {
    inference *infer = exchange->state;
    const char *message;
    hg_status status = hg_api_find_model(exchange, &infer->served, &message, &infer->error);
    if (status != HG_OK)
        record(infer, hg_api_http_status(status), message);
    else if (exchange->body_bytes > SMALL_BODY_BYTES ||
             infer->served->pictures) /* a small file can be a large picture */
        hg_http_run_on_worker(exchange, parse_on_worker);
    else if (parse_or_record(infer))
        submit(exchange);
}

/* The body is read for its timeout alone, so that a long queue holds no tensors. */
static void await_model(hg_http_exchange *exchange) {
    inference *infer = exchange->state;
    if (read_message(infer, &(bool){false}, &infer->error) == HG_OK) set_urgency(&infer->request, &infer->message);
    forget_message(infer);
    hg_api_await_model(exchange, exchange->arguments[0], exchange->arguments[1], &infer->request, parse_for_model);
}

void hg_api_infer(hg_http_exchange *exchange) {
    hg_error err;
    inference *infer = hg_arena_array(&exchange->arena, 1, sizeof *infer, &err);
    if (!infer) {
        hg_http_send_error(exchange, 503, err.text);
        return;
    }
    hg_api_begin_request(exchange, &infer->request, "/v2/models/{model}/infer", exchange->arguments[0]);
    infer->request.on_computed = on_computed;
    infer->request.on_recorded = on_recorded;
    infer->exchange = exchange;
    if (exchange->refusal_status)
        record(infer, exchange->refusal_status, exchange->refusal.text);
    else if (hg_api_must_await_model(exchange, exchange->arguments[0], exchange->arguments[1]))
        hg_http_run_on_worker(exchange, await_model);
    else
        parse_for_model(exchange);
}
