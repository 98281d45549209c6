#include "server/api/openai/models.h"

#include <stdio.h>

#include "server/api/openai/routes.h"
#include "server/api/support.h"

/* The name of the model that came from the hub's OWNER/NAME, or NULL. */
static const char *name_by_repository(hg_http_exchange *exchange, const char *repository) {
    if (strncmp(repository, "hf:", strlen("hf:")) == 0) repository += strlen("hf:");
    hg_error ignored;
    hg_model_list models;
    if (hg_api_hold_models(exchange, HG_HIGHEST_VERSIONS, &models, &ignored) != HG_OK) return NULL;
    for (size_t i = 0; i < models.count; i++)
        if (models.items[i]->repository && strcmp(models.items[i]->repository, repository) == 0)
            return models.items[i]->name;
    return NULL;
}

static bool is_served_here(const hg_served_model *served) { return served->model && (served->text || served->speech); }

const hg_served_model *hg_openai_find_model(hg_http_exchange *exchange, const char *name, hg_openai_fault *fault) {
    const hg_served_model *served;
    hg_error err;
    hg_status status = hg_api_hold_model(exchange, name, NULL, &served, &err);
    const char *own_name = status == HG_NOT_FOUND ? name_by_repository(exchange, name) : NULL;
    if (own_name) status = hg_api_hold_model(exchange, own_name, NULL, &served, &err);
    if (status == HG_OK && is_served_here(served)) return served;
    if (status == HG_NOT_FOUND) {
        hg_openai_refuse(fault, "model_not_found", "model", "%s", err.text);
        fault->http_status = 404;
        fault->message = hg_api_list_models(exchange, fault->error.text);
    } else if (status != HG_OK) {
        hg_openai_refuse(fault, "model_not_loaded", "model", "%s", err.text);
        fault->http_status = hg_api_http_status(status);
    } else {
        hg_openai_refuse(fault, "model_not_supported", "model",
                         "model \"%s\" takes only tensors, at /v2/models/%s/infer%s%s", name, served->name,
                         served->text_failure ? ": " : "", served->text_failure ? served->text_failure : "");
    }
    return NULL;
}

hg_status hg_openai_check_kind(const hg_served_model *served, hg_sequence_kind kind, hg_openai_fault *fault) {
    static const char *const uses[] = {
        [HG_SEQUENCES_DECODER] =
            "generates text; its routes are /v1/completions, /v1/chat/completions and /v1/responses",
        [HG_SEQUENCES_ENCODER] = "makes embeddings; its route is /v1/embeddings",
        [HG_SEQUENCES_CLASSIFIER] = "scores texts; its route is /v1/rerank",
        [HG_OPENAI_SPEECH] = "transcribes speech; its route is /v1/audio/transcriptions",
    };
    const hg_sequence_kind own_kind = served->speech ? HG_OPENAI_SPEECH : served->text->kind;
    if (own_kind == kind) return HG_OK;
    return hg_openai_refuse(fault, "model_not_supported", "model", "model \"%s\" %s", served->name, uses[own_kind]);
}

static void print_model(hg_text *text, const char *before, const hg_served_model *served) {
    hg_text_print(text, "%s{\"object\":\"model\",\"created\":0,\"owned_by\":\"helmgemm\"", before);
    hg_text_quote(text, ",\"id\":", served->name);
    if (served->repository) hg_text_quote(text, ",\"root\":", served->repository);
    if (served->text)
        hg_text_print(text, ",\"max_model_len\":%zu",
                      served->text->kind == HG_SEQUENCES_DECODER ? served->cache_tokens : served->text->context_tokens);
    hg_text_print(text, "}");
}

static void send_text_or_fault(hg_http_exchange *exchange, const hg_text *text, hg_openai_fault *fault) {
    hg_openai_blame(fault, hg_text_status(text), NULL);
    if (fault->status == HG_OK)
        hg_http_send_json(exchange, 200, text->data, text->bytes);
    else
        hg_openai_send_error(exchange, fault);
}

void hg_openai_models(hg_http_exchange *exchange) {
    hg_openai_fault fault = {0};
    hg_text text = {.arena = &exchange->arena, .err = &fault.error};
    hg_model_list models;
    text.has_failed = hg_api_hold_models(exchange, HG_HIGHEST_VERSIONS, &models, &fault.error) != HG_OK;
    hg_text_print(&text, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0, listed = 0; i < models.count; i++) {
        const hg_served_model *served = models.items[i];
        if (is_served_here(served) || served->state == HG_MODEL_ON_DEMAND)
            print_model(&text, listed++ ? "," : "", served);
    }
    hg_text_print(&text, "]}");
    send_text_or_fault(exchange, &text, &fault);
}

void hg_openai_model(hg_http_exchange *exchange) {
    hg_openai_fault fault = {0};
    hg_text text = {.arena = &exchange->arena, .err = &fault.error};
    const char *name = exchange->arguments[0];
    char repository[256];
    if (exchange->arguments[1]) {
        snprintf(repository, sizeof repository, "%s/%s", name, exchange->arguments[1]);
        name = repository;
    } else if (hg_api_must_await_model(exchange, name, NULL)) {
        hg_api_await_model(exchange, name, NULL, NULL, hg_openai_model);
        return;
    }
    const hg_served_model *served = hg_openai_find_model(exchange, name, &fault);
    if (served) print_model(&text, "", served);
    send_text_or_fault(exchange, &text, &fault);
}

void hg_openai_unknown_route(hg_http_exchange *exchange) {
    hg_openai_fault fault = {.http_status = exchange->refusal_status, .error = exchange->refusal};
    if (!fault.http_status) {
        fault.http_status = 404;
        hg_openai_refuse(&fault, "unknown_url", NULL, "there is no route %s %.200s", exchange->method,
                         exchange->target);
    }
    hg_openai_send_error(exchange, &fault);
}
