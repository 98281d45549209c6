#include "server/metrics/metrics.h"

#include <pthread.h>
#include <stdlib.h>

#include "server/metrics/series.h"

enum {
    REQUESTS,
    REFUSALS,
    DURATION,
    QUEUE,
    FIRST_TOKEN,
    INPUT_TOKENS,
    CACHED_TOKENS,
    OUTPUT_TOKENS,
    AUDIO,
    REQUEST_ENERGY,
    METER_ENERGY,
    METER_GAPS,
    MODEL_EVENTS,
    LOAD_TIME,
    FAMILY_COUNT
};

_Static_assert((int)FAMILY_COUNT <= HG_MAX_FAMILIES, "the table has no room for a family");

static const hg_family families[FAMILY_COUNT] = {
    [REQUESTS] = {"helmgemm_requests_total", "Inference requests that have ended, by HTTP status.", HG_SERIES_COUNT,
                  .labels = {"tenant", "model", "route", "status"}},
    [REFUSALS] = {"helmgemm_refusals_total", "Requests that a key or a quota turned away, which have no row.",
                  HG_SERIES_COUNT, .labels = {"tenant", "reason"}},
    [DURATION] = {"helmgemm_request_duration_seconds",
                  "From a successful request's arrival until its row is committed.", HG_SERIES_HISTOGRAM,
                  .labels = {"model"}},
    [QUEUE] = {"helmgemm_request_queue_seconds", "How long a request that ran spent waiting for its turns.",
               HG_SERIES_HISTOGRAM, .labels = {"model"}},
    [FIRST_TOKEN] = {"helmgemm_first_token_seconds", "From a request's arrival until its first generated token.",
                     HG_SERIES_HISTOGRAM, .labels = {"model"}},
    [INPUT_TOKENS] = {"helmgemm_input_tokens_total", "Tokens of prompts and passages.", HG_SERIES_COUNT,
                      .labels = {"tenant", "model"}},
    [CACHED_TOKENS] = {"helmgemm_cached_tokens_total", "Input tokens that were not computed again.", HG_SERIES_COUNT,
                       .labels = {"tenant", "model"}},
    [OUTPUT_TOKENS] = {"helmgemm_output_tokens_total", "Generated tokens.", HG_SERIES_COUNT,
                       .labels = {"tenant", "model"}},
    [AUDIO] = {"helmgemm_audio_seconds_total", "The length of the recordings that were read.", HG_SERIES_MILLIONTHS,
               .labels = {"tenant", "model"}},
    [REQUEST_ENERGY] = {"helmgemm_request_energy_joules_total",
                        "Requests' shares of the meters. No counter stands behind the sources model and simulated.",
                        HG_SERIES_MILLIONTHS, .labels = {"tenant", "model", "device", "source"}},
    [METER_ENERGY] = {"helmgemm_meter_energy_joules_total",
                      "A meter's energy, whose parts are requests, idle, server and other.", HG_SERIES_MILLIONTHS,
                      .labels = {"meter", "device", "source", "part"}},
    [MODEL_EVENTS] = {"helmgemm_model_events_total",
                      "Versions that came or went, by kind: load, load_failed, unload or evict.", HG_SERIES_COUNT,
                      .labels = {"model", "kind"}},
    [LOAD_TIME] = {"helmgemm_model_load_seconds", "How long a load took, with its wait for memory.",
                   HG_SERIES_HISTOGRAM, .labels = {"model"}},
    [METER_GAPS] = {"helmgemm_meter_gap_seconds_total",
                    "Time for which a meter could not be read, and its energy was modelled.", HG_SERIES_MILLIONTHS,
                    .labels = {"meter", "device"}},
};

struct hg_metrics {
    pthread_mutex_t mutex;
    hg_series_table table;
    const hg_label *other_tenant, *unknown;
    size_t model_count, tenant_count, tenant_series_count;
};

hg_status hg_metrics_create(hg_metrics **out, hg_error *err) {
    hg_metrics *metrics = *out = calloc(1, sizeof *metrics);
    if (!metrics) return hg_fail(err, HG_NO_MEMORY, "no memory for the metrics");
    pthread_mutex_init(&metrics->mutex, NULL);
    metrics->table.families = families;
    metrics->table.family_count = FAMILY_COUNT;
    metrics->other_tenant = hg_label_make(&metrics->table, HG_METRICS_OTHER_TENANT);
    metrics->unknown = hg_label_make(&metrics->table, HG_METRICS_UNKNOWN_MODEL);
    return HG_OK;
}

void hg_metrics_destroy(hg_metrics *metrics) {
    if (!metrics) return;
    hg_arena_fini(&metrics->table.arena);
    free(metrics);
}

void hg_metrics_add_model(hg_metrics *metrics, const char *name) {
    pthread_mutex_lock(&metrics->mutex);
    hg_label *model = metrics->model_count < HG_METRICS_MAX_MODELS ? hg_label_make(&metrics->table, name) : NULL;
    if (model && !model->is_model) {
        model->is_model = true;
        metrics->model_count++;
    }
    /* Prometheus sees a rise only in a series that it has seen before. */
    hg_series_make(&metrics->table, &(hg_series_key){DURATION, {model}});
    hg_series_make(&metrics->table, &(hg_series_key){QUEUE, {model}});
    pthread_mutex_unlock(&metrics->mutex);
}

static const hg_label *model_label(const hg_metrics *metrics, const char *name) {
    const hg_label *model = name ? hg_label_find(&metrics->table, name) : NULL;
    return model && model->is_model ? model : metrics->unknown;
}

static const hg_label *tenant_label(hg_metrics *metrics, const char *name) {
    bool has_room = metrics->tenant_count < HG_METRICS_MAX_TENANTS;
    hg_label *tenant = has_room ? hg_label_make(&metrics->table, name) : hg_label_find(&metrics->table, name);
    if (tenant && has_room && !tenant->is_tenant) {
        tenant->is_tenant = true;
        metrics->tenant_count++;
    }
    return tenant && tenant->is_tenant ? tenant : metrics->other_tenant;
}

static void add(hg_metrics *metrics, hg_series_key key, int64_t amount) {
    hg_series_add(hg_series_make(&metrics->table, &key), amount);
}

/* For a key whose first label is the tenant. */
static void add_for_tenant(hg_metrics *metrics, hg_series_key key, int64_t amount) {
    if (!hg_series_find(&metrics->table, &key) && metrics->tenant_series_count++ >= HG_METRICS_MAX_TENANT_SERIES)
        key.labels[0] = metrics->other_tenant;
    add(metrics, key, amount);
}

void hg_metrics_count_model_event(hg_metrics *metrics, const char *model, const char *kind) {
    pthread_mutex_lock(&metrics->mutex);
    add(metrics, (hg_series_key){MODEL_EVENTS, {model_label(metrics, model), hg_label_make(&metrics->table, kind)}}, 1);
    pthread_mutex_unlock(&metrics->mutex);
}

void hg_metrics_time_load(hg_metrics *metrics, const char *model, int64_t duration_us) {
    pthread_mutex_lock(&metrics->mutex);
    add(metrics, (hg_series_key){LOAD_TIME, {model_label(metrics, model)}}, duration_us);
    pthread_mutex_unlock(&metrics->mutex);
}

void hg_metrics_count_request(hg_metrics *metrics, const hg_ledger_row *row, int64_t duration_us,
                              int64_t first_token_us) {
    const char digits[] = {(char)('0' + row->status / 100 % 10), (char)('0' + row->status / 10 % 10),
                           (char)('0' + row->status % 10), '\0'};
    pthread_mutex_lock(&metrics->mutex);
    const hg_label *tenant = tenant_label(metrics, row->tenant), *model = model_label(metrics, row->model),
                   *route = hg_label_make(&metrics->table, row->route ? row->route : ""),
                   *status = hg_label_make(&metrics->table, digits);
    add_for_tenant(metrics, (hg_series_key){REQUESTS, {tenant, model, route, status}}, 1);
    /* Refusals are quick, and would make a server in trouble look fast. */
    if (row->status == 200) add(metrics, (hg_series_key){DURATION, {model}}, duration_us);
    if (row->batch_size) add(metrics, (hg_series_key){QUEUE, {model}}, row->queue_us);
    if (first_token_us >= 0) add(metrics, (hg_series_key){FIRST_TOKEN, {model}}, first_token_us);
    const int64_t used[] = {row->tokens_in, row->tokens_cached, row->tokens_out, row->audio_us};
    for (size_t i = 0; i < HG_COUNT(used); i++)
        if (used[i]) add_for_tenant(metrics, (hg_series_key){INPUT_TOKENS + i, {tenant, model}}, used[i]);
    pthread_mutex_unlock(&metrics->mutex);
}

void hg_metrics_count_refusal(hg_metrics *metrics, const char *tenant, const char *reason) {
    pthread_mutex_lock(&metrics->mutex);
    const hg_label *name = tenant ? tenant_label(metrics, tenant) : metrics->unknown;
    add_for_tenant(metrics, (hg_series_key){REFUSALS, {name, hg_label_make(&metrics->table, reason)}}, 1);
    pthread_mutex_unlock(&metrics->mutex);
}

void hg_metrics_count_closing(hg_metrics *metrics, const hg_meter_identity *meter, const hg_closing *closing) {
    const struct {
        const char *name;
        int64_t uj;
    } parts[] = {{"requests", closing->window.requests_uj},
                 {"idle", closing->window.idle_uj},
                 {"server", closing->window.server_uj},
                 {"other", closing->window.other_uj}};
    hg_series_table *table = &metrics->table;
    pthread_mutex_lock(&metrics->mutex);
    const hg_label *name = hg_label_make(table, meter->name), *device = hg_label_make(table, meter->device),
                   *source = hg_label_make(table, closing->window.is_gap ? HG_SOURCE_MODEL : meter->source);
    for (size_t i = 0; i < HG_COUNT(parts); i++)
        add(metrics, (hg_series_key){METER_ENERGY, {name, device, source, hg_label_make(table, parts[i].name)}},
            parts[i].uj);
    add(metrics, (hg_series_key){METER_GAPS, {name, device}}, closing->window.is_gap ? closing->window.duration_us : 0);
    for (size_t i = 0; i < closing->settlement_count; i++) {
        const hg_settlement *each = &closing->settlements[i];
        if (!each->window_uj) continue;
        const hg_label *tenant = tenant_label(metrics, each->tenant), *model = model_label(metrics, each->model);
        add_for_tenant(metrics, (hg_series_key){REQUEST_ENERGY, {tenant, model, device, source}}, each->window_uj);
    }
    pthread_mutex_unlock(&metrics->mutex);
}

void hg_metrics_print(hg_metrics *metrics, hg_text *text) {
    pthread_mutex_lock(&metrics->mutex);
    hg_series_print(&metrics->table, text);
    pthread_mutex_unlock(&metrics->mutex);
}
