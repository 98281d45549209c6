#include "server/metrics/scrape.h"

#include <math.h>

#include "models/text/forward.h"
#include "server/api/support.h"
#include "server/gemm/office.h"
#include "server/metrics/exposition.h"
#include "server/remote/routes.h"
#include "server/verification.h"

typedef struct {
    const hg_served_model *served;
    hg_backlog load;
    bool is_ready;
    hg_plan_view plans;
} model_state;

/* Each is NAN for a model that has no such figure. */
static double readiness(const model_state *model) { return model->is_ready; }
static double residence(const model_state *model) { return model->served->model != NULL; }
static double waiting(const model_state *model) { return (double)model->load.waiting_count; }
static double running(const model_state *model) { return (double)model->load.running_count; }
static double searching(const model_state *model) {
    return model->served->model ? (double)model->plans.is_searching : NAN;
}

static double budget_limit(const model_state *model) {
    const hg_plan_view *view = &model->plans;
    return model->served->model && !view->is_pinned ? hg_budget_limit(view->budget, view->measure) : NAN;
}

static double cache_usage(const model_state *model) {
    return model->load.cache_pages ? (double)model->load.used_pages / (double)model->load.cache_pages : NAN;
}

static const struct {
    const char *name, *help;
    double (*read)(const model_state *model);
} model_gauges[] = {
    {"helmgemm_model_ready", "Whether the model can take requests.", readiness},
    {"helmgemm_model_loaded", "Whether the model is in memory.", residence},
    {"helmgemm_requests_waiting", "Requests in the queue, or waiting for a load or for room in the cache.", waiting},
    {"helmgemm_requests_running", "Requests that are being computed.", running},
    {"helmgemm_kv_cache_usage_ratio", "The part of a decoder's cache that running sequences hold.", cache_usage},
    {"helmgemm_budget_limit", "The error that the model's own budget allows.", budget_limit},
    {"helmgemm_plan_searching", "Whether a search for the model's plans is under way, or waits.", searching},
};

static void print_model_gauges(hg_text *text, const model_state *models, size_t count) {
    for (size_t i = 0; i < HG_COUNT(model_gauges); i++) {
        hg_expose_family(text, model_gauges[i].name, "gauge", model_gauges[i].help);
        for (const model_state *model = models; model < models + count; model++) {
            double value = model_gauges[i].read(model);
            if (isnan(value)) continue;
            hg_text_print(text, "%s", model_gauges[i].name);
            hg_expose_label(text, "{model=", model->served->name);
            hg_text_print(text, "} %.9g\n", value);
        }
    }
}

typedef enum {
    PLAN_INFO,
    PLAN_DEFAULT,
    PLAN_ERROR,
    PLAN_BOUND,
    CHECKS,
    FAILURES,
    STEP_UPS,
    ERROR_SUM,
    PLAN_FIGURES
} plan_figure;

static const struct {
    const char *name, *type, *help;
} plan_families[PLAN_FIGURES] = {
    [PLAN_INFO] = {"helmgemm_plan_info", "gauge", "A plan that requests may run under."},
    [PLAN_DEFAULT] = {"helmgemm_plan_default", "gauge", "Whether the model's own budget gets this plan."},
    [PLAN_ERROR] = {"helmgemm_plan_error", "gauge", "The plan's mean error on held-out samples; absent if unknown."},
    [PLAN_BOUND] = {"helmgemm_plan_error_bound", "gauge", "The verified bound on that mean."},
    [CHECKS] = {"helmgemm_drift_checks_total", "counter", "Live requests that were run again in f32."},
    [FAILURES] = {"helmgemm_drift_failures_total", "counter", "Checks whose error was NaN or infinite."},
    [STEP_UPS] = {"helmgemm_drift_step_ups_total", "counter", "Times that a tenant left the plan for a safer one."},
    [ERROR_SUM] = {"helmgemm_drift_error_total", "counter", "The sum of the errors of the checks that did not fail."},
};

/* `plan` is NULL for the one that the model was loaded with, which is never checked. */
static void print_plan_figure(hg_text *text, plan_figure figure, const model_state *model, const hg_plan_in_use *plan) {
    const char *id = plan ? plan->verified->plan.id : model->served->draft->plan.id;
    double unverified = model->plans.is_pinned ? NAN : 0;
    const double values[PLAN_FIGURES] = {
        [PLAN_INFO] = 1,
        [PLAN_DEFAULT] = strcmp(id, model->plans.plan->id) == 0,
        [PLAN_ERROR] = plan ? plan->verified->error : unverified,
        [PLAN_BOUND] = plan ? plan->verified->bound : unverified,
        [CHECKS] = plan ? (double)plan->drift.check_count : NAN,
        [FAILURES] = plan ? (double)plan->drift.failure_count : NAN,
        [STEP_UPS] = plan ? (double)plan->drift.step_up_count : NAN,
        [ERROR_SUM] = plan ? plan->drift.error_sum : NAN,
    };
    if (!isfinite(values[figure])) return;
    hg_text_print(text, "%s", plan_families[figure].name);
    hg_expose_label(text, "{model=", model->served->name);
    hg_expose_label(text, ",plan=", id);
    if (figure == PLAN_INFO) hg_expose_label(text, ",measure=", hg_measure_name(model->plans.measure));
    hg_text_print(text, "} %.12g\n", values[figure]);
}

static void print_plans(hg_text *text, const model_state *models, size_t count) {
    for (plan_figure figure = 0; figure < PLAN_FIGURES; figure++) {
        hg_expose_family(text, plan_families[figure].name, plan_families[figure].type, plan_families[figure].help);
        for (const model_state *model = models; model < models + count; model++) {
            const hg_plan_view *view = &model->plans;
            if (model->served->model && hg_plan_view_find(view, model->served->draft->plan.id) == view->in_use_count)
                print_plan_figure(text, figure, model, NULL);
            for (size_t i = 0; i < view->in_use_count; i++) print_plan_figure(text, figure, model, &view->in_use[i]);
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

/* One for each name: its highest version, with the requests of all. `models` is zeroed. */
static size_t read_models(hg_service *service, hg_model_list list, model_state *models) {
    model_state *model = models;
    for (size_t i = 0; i < list.count; i++) {
        const hg_served_model *served = list.items[i];
        const bool is_highest = i + 1 == list.count || strcmp(list.items[i + 1]->name, served->name) != 0;
        if (!is_highest && !served->model) continue;
        const hg_backlog load = hg_service_backlog(service, served);
        model->load.waiting_count += load.waiting_count;
        model->load.running_count += load.running_count;
        model->load.used_pages += load.used_pages;
        model->load.cache_pages += load.cache_pages;
        if (!is_highest) continue;
        hg_error ignored;
        model->served = served;
        model->is_ready = hg_service_check_model_ready(service, served, &ignored) == HG_OK;
        hg_service_view_plans(service, served, NULL, &model->plans);
        model++;
    }
    return (size_t)(model - models);
}

void hg_metrics_scrape(hg_http_exchange *exchange) {
    hg_service *service = exchange->context;
    hg_error err;
    hg_text text = {.arena = &exchange->arena, .err = &err};
    hg_model_list list;
    hg_status status = hg_api_hold_models(exchange, HG_ALL_VERSIONS, &list, &err);
    model_state *models = status == HG_OK ? hg_arena_array(&exchange->arena, list.count, sizeof *models, &err) : NULL;
    if (!models) {
        hg_http_send_error(exchange, 503, err.text);
        return;
    }
    const size_t count = read_models(service, list, models);
    print_gateway_gauges(&text, models, count);
    print_server_gauges(&text, service);
    print_model_gauges(&text, models, count);
    print_plans(&text, models, count);
    hg_remote_expose(hg_service_gemm_office(service)->chooser.devices, &text);
    hg_verification_print_metrics(hg_service_verification(service), &text);
    hg_gemm_office_expose(hg_service_gemm_office(service), &text);
    hg_metrics_print(hg_service_metrics(service), &text);
    hg_api_send_text(exchange, "text/plain; version=0.0.4; charset=utf-8", &text);
}
