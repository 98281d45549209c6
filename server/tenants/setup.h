/* Starting, reloading and stopping the tenants. The routes see only server/tenants/tenants.h. */
#pragma once

#include "server/metrics/metrics.h"
#include "server/tenants/config.h"
#include "server/tenants/tenants.h"
#include "store/ledger.h"

#define HG_DEFAULT_TENANT_HEADER "Helmgemm-Tenant"

/* All of it outlives the tenants. */
typedef struct {
    const char *config_path;    /* or NULL */
    const hg_network *gateways; /* besides the file's */
    size_t gateway_count;
    const char *tenant_header; /* in place of the file's; or NULL */
    size_t max_names;          /* past which one that the file lacks must take another's place; 0 for the usual */
    int64_t (*now_us)(void);   /* NULL for the wall clock */
} hg_tenants_options;

/* `*out` is NULL if there is neither a file nor a gateway. Every function here takes that. */
HG_MUST_CHECK hg_status hg_tenants_create(const hg_tenants_options *options, hg_tenants **out, hg_error *err);
/* After every caller's release. */
void hg_tenants_destroy(hg_tenants *tenants);

/* True once a file has had a key. It stays so, lest revoking the last key should let everybody in. */
bool hg_tenants_require_keys(const hg_tenants *tenants);
/* Those of the file as it was at the start. They last as long as the tenants. */
hg_model_settings hg_tenants_model_budgets(const hg_tenants *tenants);

/* Before the first admission: learns from the ledger, which has just been opened, what each tenant has used. News goes
 * to that ledger from now on, and refusals are counted in the metrics; both outlive the last admission and reload. */
HG_MUST_CHECK hg_status hg_tenants_open_books(hg_tenants *tenants, hg_ledger *ledger, const char *ledger_path,
                                              hg_metrics *metrics, hg_error *err);
/* Puts what the meters read in place of the estimates that the closing's requests were charged. */
void hg_tenants_settle(hg_tenants *tenants, const hg_closing *closing);

/* Reads the file again, and announces how that went. False if the old one stays. One thread at a time. */
bool hg_tenants_reload(hg_tenants *tenants);
