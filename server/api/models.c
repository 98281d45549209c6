#include "server/api/models.h"

#include <inttypes.h>
#include <math.h>

#include "gemm/meter.h"
#include "server/api/support.h"

static const char *task_name(const hg_served_model *served) {
    if (served->speech) return "transcription";
    if (!served->text) return "tensors";
    if (served->text->kind == HG_SEQUENCES_DECODER) return "generation";
    return served->text->kind == HG_SEQUENCES_ENCODER ? "embedding" : "reranking";
}

/* JSON has neither infinity nor NaN. */
static void print_number(hg_text *text, const char *before, double number) {
    if (isfinite(number))
        hg_text_print(text, "%s%.9g", before, number);
    else
        hg_text_print(text, "%snull", before);
}

static void print_words(hg_text *text, const char *before, const char *words) {
    if (*words)
        hg_text_quote(text, before, words);
    else
        hg_text_print(text, "%snull", before);
}

static void print_cost(hg_text *text, const char *before, hg_cost cost) {
    hg_text_print(text, "%s\"joules\":%.6g,\"seconds\":%.6g}", before, cost.joules, cost.ns / 1e9);
}

static void print_choice(hg_text *text, const char *before, const hg_plan_view *view) {
    double unverified = view->is_pinned ? NAN : 0;
    hg_text_print(text, "%s", before);
    print_words(text, "\"budget\":", view->is_pinned ? "" : hg_budget_format(view->budget).text);
    print_number(text, ",\"budget_limit\":", view->is_pinned ? NAN : hg_budget_limit(view->budget, view->measure));
    hg_text_quote(text, ",\"plan\":", view->plan->id);
    print_number(text, ",\"plan_error\":", view->verified ? view->verified->error : unverified);
    print_number(text, ",\"plan_bound\":", view->verified ? view->verified->bound : unverified);
    print_words(text, ",\"exact_reason\":", view->exact_reason.text);
}

static void print_verified_plans(hg_text *text, const hg_plan_view *view) {
    hg_text_print(text, ",\"plans\":[");
    for (size_t i = 0; view->book && i < view->book->plan_count; i++) {
        const hg_verified_plan *each = &view->book->plans[i];
        hg_text_quote(text, i ? ",{\"id\":" : "{\"id\":", each->plan.id);
        print_number(text, ",\"error\":", each->error);
        print_number(text, ",\"bound\":", each->bound);
        hg_text_print(text, ",\"held_out\":%zu,\"built\":%s", each->sample_count,
                      hg_plan_view_find(view, each->plan.id) < view->in_use_count ? "true" : "false");
        print_cost(text, ",", each->cost);
    }
    hg_text_print(text, "]");
}

/* What both routes say. */
static void print_summary(hg_text *text, const hg_plan_view *view) {
    print_choice(text, ",", view);
    hg_text_quote(text, ",\"measure\":", hg_measure_name(view->measure));
    if (view->is_searching) {
        hg_text_quote(text, ",\"search\":{\"stage\":", view->news.text[0] ? view->news.text : "waiting for its turn");
        hg_text_print(text, ",\"progress\":%.3g}", view->search_share);
    } else {
        hg_text_print(text, ",\"search\":null");
    }
    print_verified_plans(text, view);
}

static void print_model(hg_text *text, hg_service *service, const hg_served_model *served) {
    hg_error reason;
    hg_backlog load = hg_service_backlog(service, served);
    hg_text_quote(text, "{\"name\":", served->name);
    hg_text_quote(text, ",\"version\":", served->version);
    hg_text_print(text, ",\"loaded\":%s", served->model ? "true" : "false");
    if (hg_service_check_model_ready(service, served, &reason) == HG_OK)
        hg_text_print(text, ",\"ready\":true,\"reason\":null");
    else
        hg_text_quote(text, ",\"ready\":false,\"reason\":", reason.text);
    if (served->model) {
        hg_text_quote(text, ",\"task\":", task_name(served));
        hg_plan_view view;
        hg_service_view_plans(service, served, NULL, &view);
        print_summary(text, &view);
    } else {
        hg_text_print(text, ",\"task\":null,\"budget\":null,\"budget_limit\":null,\"plan\":null,\"plan_error\":null,"
                            "\"plan_bound\":null,\"exact_reason\":null,\"measure\":null,\"search\":null,\"plans\":[]");
    }
    hg_text_print(text, ",\"waiting\":%zu,\"running\":%zu}", load.waiting_count, load.running_count);
}

void hg_api_models(hg_http_exchange *exchange) {
    hg_service *service = exchange->context;
    hg_error err;
    hg_text text = {.arena = &exchange->arena, .err = &err};
    hg_model_list models;
    text.has_failed = hg_api_hold_models(exchange, HG_HIGHEST_VERSIONS, &models, &err) != HG_OK;
    hg_text_print(&text, "{\"models\":[");
    for (size_t i = 0; i < models.count; i++) {
        if (i) hg_text_print(&text, ",");
        print_model(&text, service, models.items[i]);
    }
    hg_text_print(&text, "]}");
    hg_api_send_text(exchange, "application/json", &text);
}

static void print_budgets(hg_text *text, hg_service *service, const hg_served_model *served, const hg_book *book) {
    hg_text_print(text, ",\"budgets\":[");
    for (size_t i = 0; book && i < book->verdict_count; i++) {
        hg_plan_view view;
        hg_service_view_plans(service, served, &book->verdicts[i].budget, &view);
        print_choice(text, i ? ",{" : "{", &view);
        hg_text_print(text, "}");
    }
    hg_text_print(text, "]");
}

/* Of the meters that the predicted joules rest on, each once. */
static void print_energy_sources(hg_text *text, const hg_device_list *devices) {
    hg_text_print(text, ",\"energy_sources\":[");
    for (size_t i = 0; i < devices->count; i++) {
        const char *source = devices->devices[i]->meter->source;
        size_t first = 0;
        while (strcmp(devices->devices[first]->meter->source, source) != 0) first++;
        if (first == i) hg_text_quote(text, i ? "," : "", source);
    }
    hg_text_print(text, "]");
}

static void print_curve(hg_text *text, const hg_book *book) {
    if (book)
        print_cost(text, ",\"exact\":{", book->exact_cost);
    else
        hg_text_print(text, ",\"exact\":null");
    hg_text_print(text, ",\"curve\":[");
    for (size_t i = 0; book && i < book->curve_count; i++) {
        hg_text_quote(text, i ? ",{\"id\":" : "{\"id\":", book->curve[i].id);
        print_number(text, ",\"error\":", book->curve[i].error);
        print_cost(text, ",", book->curve[i].cost);
    }
    hg_text_print(text, "]");
}

/* One layer's, for all phases. */
typedef struct {
    const hg_alternative *items;
    size_t count;
} alternatives;

static bool is_same(hg_placement one, hg_placement other) {
    return one.device == other.device && one.precision == other.precision;
}

static void print_placement(hg_text *text, const char *before, const hg_draft *draft, hg_placement placement) {
    hg_text_print(text, "%s", before);
    hg_text_quote(text, "\"device\":", draft->devices->devices[placement.device]->name);
    hg_text_quote(text, ",\"precision\":", hg_precision_name(placement.precision));
}

static const char *limit_name(const hg_alternative *alternative) {
    return alternative->is_memory_bound ? "memory" : "compute";
}

static void print_phase(hg_text *text, const hg_draft *draft, hg_placement chosen, alternatives all, hg_phase phase) {
    const char *bound_by = "", *opening = "{";
    print_placement(text, "", draft, chosen);
    hg_text_print(text, ",\"alternatives\":[");
    for (size_t i = 0; i < all.count; i++) {
        const hg_alternative *each = &all.items[i];
        if (each->phase != phase) continue;
        if (is_same(each->placement, chosen)) bound_by = limit_name(each);
        print_placement(text, opening, draft, each->placement);
        print_number(text, ",\"error\":", each->error);
        hg_text_print(text, ",\"group\":%zu,\"bound_by\":\"%s\"", each->group_size, limit_name(each));
        print_cost(text, ",", each->cost);
        opening = ",{";
    }
    print_words(text, "],\"bound_by\":", bound_by);
}

static void print_layer(hg_text *text, const hg_draft *draft, const hg_plan *plan, size_t layer, alternatives all) {
    hg_placement prefill = hg_plan_placement(plan, HG_PHASE_PREFILL, layer),
                 decode = hg_plan_placement(plan, HG_PHASE_DECODE, layer);
    hg_text_quote(text, layer ? ",{\"name\":" : "{\"name\":", draft->layers[layer].name);
    hg_text_quote(text, ",\"operation\":", draft->layers[layer].operation);
    hg_text_print(text, ",\"weights\":%" PRId64 ",", draft->layers[layer].weight_count);
    const uint32_t helpers = hg_plan_helpers(plan, HG_PHASE_PREFILL, layer);
    if (helpers) hg_text_print(text, "\"split\":\"%s\",", hg_team_format(draft->devices, helpers).text);
    print_phase(text, draft, prefill, all, HG_PHASE_PREFILL);
    bool tells_of_decoding = !is_same(prefill, decode);
    for (size_t i = 0; i < all.count; i++) tells_of_decoding |= all.items[i].phase == HG_PHASE_DECODE;
    if (tells_of_decoding) {
        hg_text_print(text, ",\"decode\":{");
        print_phase(text, draft, decode, all, HG_PHASE_DECODE);
        hg_text_print(text, "}");
    }
    hg_text_print(text, "}");
}

static void print_layers(hg_text *text, const hg_draft *draft, const hg_plan_view *view) {
    const hg_book *book = view->book;
    hg_text_print(text, ",\"layers\":[");
    for (size_t layer = 0, next = 0; layer < draft->layer_count; layer++) {
        size_t first = next;
        while (book && next < book->alternative_count && book->alternatives[next].layer == layer) next++;
        print_layer(text, draft, view->plan, layer,
                    (alternatives){next > first ? &book->alternatives[first] : NULL, next - first});
    }
    hg_text_print(text, "]");
}

/* No budget has a character that a URL must escape. */
static hg_status view_asked_plan(hg_http_exchange *exchange, const hg_served_model *served, hg_plan_view *out,
                                 hg_error *err) {
    static const char start[] = "?budget=";
    const char *query = strchr(exchange->target, '?');
    hg_budget budget;
    bool has_budget = query && query[1];
    if (has_budget && (strncmp(query, start, strlen(start)) != 0 || strchr(query, '&')))
        return hg_fail(err, HG_INVALID, "the only parameter is budget, as in ?budget=balanced");
    if (has_budget) HG_TRY(hg_budget_parse(query + strlen(start), &budget, err));
    hg_service_view_plans(exchange->context, served, has_budget ? &budget : NULL, out);
    return HG_OK;
}

/* On a worker, since a model may have any number of layers. Looking loads nothing. */
static void send_plan(hg_http_exchange *exchange) {
    const hg_served_model *served;
    const char *message;
    hg_error err;
    const hg_status status = hg_api_find_model(exchange, &served, &message, &err);
    if (status != HG_OK) {
        hg_http_send_error(exchange, hg_api_http_status(status), message);
        return;
    }
    hg_plan_view view;
    if (view_asked_plan(exchange, served, &view, &err) != HG_OK) {
        hg_http_send_error(exchange, 400, err.text);
        return;
    }
    hg_text text = {.arena = &exchange->arena, .err = &err};
    hg_text_quote(&text, "{\"model\":", served->name);
    print_summary(&text, &view);
    print_budgets(&text, exchange->context, served, view.book);
    print_energy_sources(&text, served->draft->devices);
    print_curve(&text, view.book);
    print_layers(&text, served->draft, &view);
    hg_text_print(&text, "}");
    hg_api_send_text(exchange, "application/json", &text);
}

void hg_api_model_plan(hg_http_exchange *exchange) { hg_http_run_on_worker(exchange, send_plan); }
