/* The counts behind /metrics, since the server started. Safe from any thread: one mutex guards them, and nothing that
 * holds it waits for anything else.
 *
 * Callers choose tenant and model names, so neither may add series without end. */
#pragma once

#include "base/wire/text.h"
#include "store/closing.h"

enum {
    HG_METRICS_MAX_MODELS = 1024,
    HG_METRICS_MAX_TENANTS = 256,
    HG_METRICS_MAX_TENANT_SERIES = 4096, /* of all tenants together */
};

#define HG_METRICS_OTHER_TENANT "(other)"    /* for whatever comes after either limit is reached */
#define HG_METRICS_UNKNOWN_MODEL "(unknown)" /* for a name that was never added, or came after the limit */

typedef struct hg_metrics hg_metrics;

HG_MUST_CHECK hg_status hg_metrics_create(hg_metrics **out, hg_error *err);
void hg_metrics_destroy(hg_metrics *metrics);

/* Its counts outlast its unloading, so that they add up as the ledger's do. */
void hg_metrics_add_model(hg_metrics *metrics, const char *name);
/* `kind` is that of the ledger's event. */
void hg_metrics_count_model_event(hg_metrics *metrics, const char *model, const char *kind);
void hg_metrics_time_load(hg_metrics *metrics, const char *model, int64_t duration_us);

/* Both times count from the request's start. `first_token_us` is negative if it generated none. */
void hg_metrics_count_request(hg_metrics *metrics, const hg_ledger_row *row, int64_t duration_us,
                              int64_t first_token_us);
/* `tenant` is NULL for a stranger, who is counted under the name of an unknown model. */
void hg_metrics_count_refusal(hg_metrics *metrics, const char *tenant, const char *reason);
/* `meter` is the one whose window it is. All joules come this way, so they add up as the ledger's do. */
void hg_metrics_count_closing(hg_metrics *metrics, const hg_meter_identity *meter, const hg_closing *closing);

/* In Prometheus's text format. */
void hg_metrics_print(hg_metrics *metrics, hg_text *text);
