#include "server/metrics/scrape.h"

#include <math.h>

#include "models/text/forward.h"
#include "server/api/support.h"
#include "server/metrics/exposition.h"

typedef struct {
    const hg_served_model *served;
    hg_backlog load;
    bool is_ready;
} model_state;

/* Each is NAN for a model that has no such figure. */
static double readiness(const model_state *model) { return model->is_ready; }
static double waiting(const model_state *model) { return (double)model->load.waiting_count; }
static double running(const model_state *model) { return (double)model->load.running_count; }
static double plan_error(const model_state *model) { return model->served->model ? model->served->plan_error : NAN; }
static double plan_info(const model_state *model) { return model->served->model ? 1 : NAN; }

static double cache_usage(const model_state *model) {
    return model->load.cache_pages ? (double)model->load.used_pages / (double)model->load.cache_pages : NAN;
}

static const struct {
    const char *name, *help;
    double (*read)(const model_state *model);
    bool names_plan;
} model_gauges[] = {
    {"helmgemm_model_ready", "Whether the model can take requests.", .read = readiness},
    {"helmgemm_requests_waiting", "Requests in the queue, or waiting for room in the cache.", .read = waiting},
    {"helmgemm_requests_running", "Requests that are being computed.", .read = running},
    {"helmgemm_kv_cache_usage_ratio", "The part of a decoder's cache that running sequences hold.",
     .read = cache_usage},
    {"helmgemm_plan_info", "The plan that the model runs under.", plan_info, true},
    {"helmgemm_plan_error", "The plan's error against the model in f32; absent until it is measured.", plan_error,
     true},
};

static void print_model_gauges(hg_text *text, const model_state *models, size_t count) {
    for (size_t i = 0; i < HG_COUNT(model_gauges); i++) {
        hg_expose_family(text, model_gauges[i].name, "gauge", model_gauges[i].help);
        for (const model_state *model = models; model < models + count; model++) {
            double value = model_gauges[i].read(model);
            if (isnan(value)) continue;
            hg_text_print(text, "%s", model_gauges[i].name);
            hg_expose_label(text, "{model=", model->served->name);
            if (model_gauges[i].names_plan) hg_expose_label(text, ",plan=", model->served->plan);
            hg_text_print(text, "} %.9g\n", value);
        }
    }
}

static void print_gauge(hg_text *text, const char *name, const char *help, double value) {
    hg_expose_family(text, name, "gauge", help);
    hg_text_print(text, "%s %.16g\n", name, value);
}

/* A gateway reads one series of each name, so these speak for the whole server. */
static void print_gateway_gauges(hg_text *text, const model_state *models, size_t count) {
    double all_waiting = 0, all_running = 0, fullest = 0;
    size_t fewest_pages = SIZE_MAX;
    for (const model_state *model = models; model < models + count; model++) {
        all_waiting += waiting(model);
        all_running += running(model);
        fullest = fmax(fullest, cache_usage(model));
        if (model->load.cache_pages && model->load.cache_pages < fewest_pages) fewest_pages = model->load.cache_pages;
    }
    print_gauge(text, "vllm:num_requests_waiting", "For gateways: the waiting requests of all models.", all_waiting);
    print_gauge(text, "vllm:num_requests_running", "For gateways: the running requests of all models.", all_running);
    print_gauge(text, "vllm:kv_cache_usage_perc", "For gateways: the fullest cache's usage, from 0 to 1.", fullest);
    if (fewest_pages == SIZE_MAX) return;
    hg_expose_family(text, "vllm:cache_config_info", "gauge", "For gateways: the pages of the smallest cache.");
    hg_text_print(text, "vllm:cache_config_info{block_size=\"%d\",num_gpu_blocks=\"%zu\"} 1\n", HG_PAGE_TOKENS,
                  fewest_pages);
}

static void print_server_gauges(hg_text *text, hg_service *service) {
    const hg_memory_budget *budget = hg_service_budget(service);
    hg_error ignored;
    hg_expose_family(text, "helmgemm_build_info", "gauge", "The server's version.");
    hg_text_print(text, "helmgemm_build_info{version=\"" HG_VERSION "\"} 1\n");
    print_gauge(text, "helmgemm_ledger_up", "Whether the ledger can be written. If not, requests get 503.",
                hg_service_check_ready(service, &ignored) == HG_OK);
    print_gauge(text, "helmgemm_memory_used_bytes", "What is charged to the memory budget.",
                (double)hg_memory_used_bytes(budget));
    print_gauge(text, "helmgemm_memory_limit_bytes", "The memory budget.", (double)budget->limit_bytes);
}

void hg_metrics_scrape(hg_http_exchange *exchange) {
    hg_service *service = exchange->context;
    hg_error err;
    hg_text text = {.arena = &exchange->arena, .err = &err};
    size_t count = hg_service_model_count(service);
    model_state *models = hg_arena_array(&exchange->arena, count, sizeof *models, &err);
    if (!models) {
        hg_http_send_error(exchange, 503, err.text);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const hg_served_model *served = hg_service_model(service, i);
        models[i] = (model_state){served, hg_service_backlog(service, served),
                                  hg_service_check_model_ready(service, served, &err) == HG_OK};
    }
    print_gateway_gauges(&text, models, count);
    print_server_gauges(&text, service);
    print_model_gauges(&text, models, count);
    hg_metrics_print(hg_service_metrics(service), &text);
    hg_api_send_text(exchange, "text/plain; version=0.0.4; charset=utf-8", &text);
}
