/* The tenants' life: the file's readings, and the roster that is kept through them and through restarts. */
#include <stdlib.h>

#include "base/clock.h"
#include "server/events.h"
#include "server/tenants/parts.h"
#include "store/query/spending.h"

enum { USUAL_MAX_NAMES = 65536 };

void hg_rules_destroy(hg_rules *rules) {
    if (rules) hg_config_fini(&rules->config);
    free(rules);
}

/* Destroy them on failure too. */
static hg_status read_rules(const char *path, hg_rules **out, hg_error *err) {
    hg_rules *rules = *out = calloc(1, sizeof *rules);
    if (!rules) return hg_fail(err, HG_NO_MEMORY, "no memory for the config");
    rules->holder_count = 1;
    return path ? hg_config_load(&rules->config, path, err) : HG_OK;
}

hg_status hg_tenants_create(const hg_tenants_options *options, hg_tenants **out, hg_error *err) {
    *out = NULL;
    if (!options->config_path && !options->gateway_count) return HG_OK;
    hg_rules *rules;
    hg_status status = read_rules(options->config_path, &rules, err);
    if (status == HG_OK && !(*out = malloc(sizeof **out))) status = hg_fail(err, HG_NO_MEMORY, "no memory for tenants");
    if (status != HG_OK) {
        hg_rules_destroy(rules);
        return status;
    }
    rules->holder_count++;
    **out = (hg_tenants){*options, .first_rules = rules, .requires_keys = rules->config.key_count > 0,
                         .mutex = PTHREAD_MUTEX_INITIALIZER, .rules = rules};
    if (!options->max_names) (*out)->options.max_names = USUAL_MAX_NAMES;
    if (!options->now_us) (*out)->options.now_us = hg_wall_us;
    return HG_OK;
}

void hg_tenants_destroy(hg_tenants *tenants) {
    if (!tenants) return;
    if (tenants->rules != tenants->first_rules) hg_rules_destroy(tenants->rules);
    hg_rules_destroy(tenants->first_rules);
    hg_roster_fini(&tenants->roster);
    free(tenants);
}

bool hg_tenants_require_keys(const hg_tenants *tenants) { return tenants && tenants->requires_keys; }

hg_model_settings hg_tenants_model_budgets(const hg_tenants *tenants) {
    return tenants ? tenants->first_rules->config.model_budgets : (hg_model_settings){0};
}

const hg_party hg_unlimited_party = {HG_DEFAULT_TENANT, .weight = 1};

const hg_party *hg_tenants_party_for(const hg_tenants *tenants, const char *name) {
    const hg_party *party = hg_config_find_name(&tenants->rules->config, name);
    if (!party) party = hg_config_find_name(&tenants->rules->config, HG_DEFAULT_TENANT);
    return party ? party : &hg_unlimited_party;
}

static bool is_spare(void *context, hg_roster_entry *entry) {
    const hg_tenants *tenants = context;
    if (hg_config_find_name(&tenants->rules->config, entry->name)) return false;
    hg_quota_advance(&entry->use, tenants->swept_us);
    return hg_quota_is_untouched(&entry->use, &hg_tenants_party_for(tenants, HG_DEFAULT_TENANT)->limits);
}

/* A gateway may name any number of tenants that the file lacks. */
static bool has_room_for(hg_tenants *tenants, const char *name, int64_t now_us) {
    if (tenants->roster.count < tenants->options.max_names || hg_config_find_name(&tenants->rules->config, name))
        return true;
    if (llabs(now_us - tenants->swept_us) < HG_SECOND_US) return false;
    tenants->swept_us = now_us;
    hg_roster_sweep(&tenants->roster, is_spare, tenants);
    return tenants->roster.count < tenants->options.max_names;
}

hg_roster_entry *hg_tenants_enter(hg_tenants *tenants, const char *name, int64_t now_us) {
    hg_roster_entry *entry = hg_roster_find(&tenants->roster, name);
    if (!entry && has_room_for(tenants, name, now_us)) entry = hg_roster_add(&tenants->roster, name);
    if (entry) hg_quota_advance(&entry->use, now_us);
    return entry;
}

typedef struct {
    hg_tenants *tenants;
    hg_quota_period period;
    int64_t now_us;
} recollection;

static void recall(void *context, const hg_spending *spending) {
    const recollection *self = context;
    pthread_mutex_lock(&self->tenants->mutex);
    hg_roster_entry *entry = hg_tenants_enter(self->tenants, spending->tenant, self->now_us);
    if (entry) {
        entry->use.tallies[self->period].requests = spending->requests;
        entry->use.tallies[self->period].energy_uj = spending->energy_uj;
        if (!entry->use.typical_uj && spending->ran) entry->use.typical_uj = spending->energy_uj / spending->ran;
    }
    pthread_mutex_unlock(&self->tenants->mutex);
}

/* The ledger keeps no sums by the second, and a start takes about that long. */
hg_status hg_tenants_open_books(hg_tenants *tenants, hg_ledger *ledger, const char *ledger_path, hg_metrics *metrics,
                                hg_error *err) {
    if (!tenants) return HG_OK;
    tenants->ledger = ledger;
    tenants->metrics = metrics;
    if (!tenants->options.config_path) return HG_OK;
    recollection self = {tenants, HG_PERIOD_MINUTE, tenants->options.now_us()};
    for (; self.period < HG_PERIOD_COUNT; self.period++)
        HG_TRY(hg_query_spending(ledger_path, hg_period_around(self.period, self.now_us), recall, &self, err));
    return HG_OK;
}

void hg_tenants_settle(hg_tenants *tenants, const hg_closing *closing) {
    for (size_t i = 0; tenants && i < closing->settlement_count; i++) {
        const hg_settlement *settlement = &closing->settlements[i];
        if (!settlement->is_final) continue;
        int64_t more_uj = -settlement->estimated_uj;
        for (size_t share = 0; share < settlement->share_count; share++) more_uj += settlement->shares[share].energy_uj;
        pthread_mutex_lock(&tenants->mutex);
        hg_roster_entry *entry = hg_roster_find(&tenants->roster, settlement->tenant);
        if (entry) hg_quota_correct(&entry->use, settlement->started_us, more_uj);
        pthread_mutex_unlock(&tenants->mutex);
    }
}

static bool are_same(hg_model_settings one, hg_model_settings other) {
    for (size_t i = 0; i < one.count && one.count == other.count; i++)
        if (strcmp(one.items[i].model, other.items[i].model) != 0 ||
            strcmp(one.items[i].value, other.items[i].value) != 0)
            return false;
    return one.count == other.count;
}

bool hg_tenants_reload(hg_tenants *tenants) {
    if (!tenants || !tenants->options.config_path) return false;
    const char *path = tenants->options.config_path;
    hg_rules *rules;
    hg_error err;
    if (read_rules(path, &rules, &err) != HG_OK) {
        hg_rules_destroy(rules);
        hg_announce(tenants->ledger, HG_LOG_ERROR, (hg_event){.kind = "config_refused"},
                    "the config stays as it was: %s", err.text);
        return false;
    }
    const hg_config *config = &rules->config;
    pthread_mutex_lock(&tenants->mutex);
    hg_rules *unused = hg_rules_let_go(tenants->rules);
    tenants->rules = rules;
    if (config->key_count) tenants->requires_keys = true;
    pthread_mutex_unlock(&tenants->mutex);
    hg_rules_destroy(unused);
    if (!are_same(config->model_budgets, hg_tenants_model_budgets(tenants)))
        hg_log(HG_LOG_WARNING, "%s: the changes to [model] sections wait for the next start", path);
    hg_announce(tenants->ledger, HG_LOG_INFO, (hg_event){.kind = "config_reloaded"},
                "reloaded %s; names: %zu, keys: %zu", path, config->party_count, config->key_count);
    return true;
}
