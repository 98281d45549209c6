/* One reading of the config file, which never changes afterwards. docs/tenants.md describes the file. */
#pragma once

#include "server/http/network.h"
#include "server/planning/options.h"
#include "server/tenants/budget_range.h"
#include "server/tenants/keys.h"
#include "server/tenants/quota.h"
#include "store/query/question.h"

typedef enum { HG_ROLE_TENANT, HG_ROLE_OPERATOR, HG_ROLE_ADMIN, HG_ROLE_COUNT } hg_role;

const char *hg_role_name(hg_role role);

typedef struct hg_model_pattern {
    const struct hg_model_pattern *next;
    const char *text;
} hg_model_pattern;

/* The section of a tenant, an operator or an admin. Zeroed, it limits nothing. */
typedef struct {
    const char *name;
    hg_role role;
    int line;
    size_t key_count;
    const hg_model_pattern *models; /* NULL for all */
    hg_budget_range budgets;
    double weight;
    bool shares_no_batch;
    hg_quota_limits limits;
    size_t max_body_bytes, max_resident_bytes;
} hg_party;

typedef struct {
    hg_key_hash hash;
    const hg_party *party;
    int line;
} hg_listed_key;

typedef enum { HG_UNKNOWN_UNSTATED, HG_UNKNOWN_REFUSED, HG_UNKNOWN_DEFAULT } hg_unknown_tenants;

/* Zeroed, it is that of a server with no file. */
typedef struct {
    hg_arena arena;
    const hg_party **parties; /* by name, which no two share */
    size_t party_count;
    hg_listed_key *keys; /* by hash */
    size_t key_count;
    const hg_network *gateways;
    size_t gateway_count;
    const char *tenant_header; /* or NULL */
    hg_unknown_tenants unknown_tenants;
    hg_energy_factors factors;
    hg_model_settings model_budgets;
} hg_config;

/* Each needs hg_config_fini, on failure too. One thread at a time. */
HG_MUST_CHECK hg_status hg_config_parse(hg_config *config, const char *text, size_t bytes, hg_error *err);
HG_MUST_CHECK hg_status hg_config_load(hg_config *config, const char *path, hg_error *err);
void hg_config_fini(hg_config *config);

/* NULL if there is none. */
const hg_party *hg_config_find_name(const hg_config *config, const char *name);
const hg_party *hg_config_find_key(const hg_config *config, const hg_key_hash *hash);
