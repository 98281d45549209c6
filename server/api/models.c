#include "server/api/models.h"

#include <inttypes.h>
#include <math.h>

#include "server/api/support.h"

static const char *task_name(const hg_served_model *served) {
    if (served->speech) return "transcription";
    if (!served->text) return "tensors";
    if (served->text->kind == HG_SEQUENCES_DECODER) return "generation";
    return served->text->kind == HG_SEQUENCES_ENCODER ? "embedding" : "reranking";
}

static void print_plan_identity(hg_text *text, const hg_served_model *served) {
    hg_text_quote(text, ",\"plan\":", served->plan);
    if (isfinite(served->plan_error))
        hg_text_print(text, ",\"plan_error\":%.9g", served->plan_error);
    else
        hg_text_print(text, ",\"plan_error\":null");
}

static void print_model(hg_text *text, hg_service *service, const hg_served_model *served) {
    hg_error reason;
    hg_backlog load = hg_service_backlog(service, served);
    hg_text_quote(text, "{\"name\":", served->name);
    if (hg_service_check_model_ready(service, served, &reason) == HG_OK)
        hg_text_print(text, ",\"ready\":true,\"reason\":null");
    else
        hg_text_quote(text, ",\"ready\":false,\"reason\":", reason.text);
    if (served->model) {
        hg_text_quote(text, ",\"task\":", task_name(served));
        print_plan_identity(text, served);
    } else {
        hg_text_print(text, ",\"task\":null,\"plan\":null,\"plan_error\":null");
    }
    hg_text_print(text, ",\"waiting\":%zu,\"running\":%zu}", load.waiting_count, load.running_count);
}

void hg_api_models(hg_http_exchange *exchange) {
    hg_service *service = exchange->context;
    hg_error err;
    hg_text text = {.arena = &exchange->arena, .err = &err};
    hg_text_print(&text, "{\"models\":[");
    for (size_t i = 0; i < hg_service_model_count(service); i++) {
        if (i) hg_text_print(&text, ",");
        print_model(&text, service, hg_service_model(service, i));
    }
    hg_text_print(&text, "]}");
    hg_api_send_text(exchange, "application/json", &text);
}

static void print_placement(hg_text *text, const hg_draft *draft, hg_placement placement) {
    hg_text_quote(text, "\"device\":", draft->devices->devices[placement.device]->name);
    hg_text_quote(text, ",\"precision\":", hg_precision_name(placement.precision));
}

static void print_layers(hg_text *text, const hg_draft *draft) {
    hg_text_print(text, ",\"layers\":[");
    for (size_t i = 0; i < draft->layer_count; i++) {
        hg_placement prefill = hg_plan_placement(&draft->plan, HG_PHASE_PREFILL, i),
                     decode = hg_plan_placement(&draft->plan, HG_PHASE_DECODE, i);
        hg_text_quote(text, i ? ",{\"name\":" : "{\"name\":", draft->layers[i].name);
        hg_text_quote(text, ",\"operation\":", draft->layers[i].operation);
        hg_text_print(text, ",\"weights\":%" PRId64 ",", draft->layers[i].weight_count);
        print_placement(text, draft, prefill);
        if (decode.device != prefill.device || decode.precision != prefill.precision) {
            hg_text_print(text, ",\"decode\":{");
            print_placement(text, draft, decode);
            hg_text_print(text, "}");
        }
        hg_text_print(text, "}");
    }
    hg_text_print(text, "]");
}

/* On a worker, since a model may have any number of layers. */
static void send_plan(hg_http_exchange *exchange) {
    const hg_served_model *served = hg_api_find_model_or_refuse(exchange);
    if (!served) return;
    hg_error err;
    hg_text text = {.arena = &exchange->arena, .err = &err};
    hg_text_quote(&text, "{\"model\":", served->name);
    print_plan_identity(&text, served);
    print_layers(&text, served->draft);
    hg_text_print(&text, "}");
    hg_api_send_text(exchange, "application/json", &text);
}

void hg_api_model_plan(hg_http_exchange *exchange) { hg_http_run_on_worker(exchange, send_plan); }
