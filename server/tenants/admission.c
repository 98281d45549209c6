/* From a key, or a gateway's word, to a caller; and from there to a yes or a no. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "server/events.h"
#include "server/tenants/parts.h"

enum { LONGEST_AUTOMATIC_WAIT_S = 60 };

typedef struct {
    hg_tenants *tenants;
    const hg_approach *approach;
    hg_caller *caller;
    hg_refusal *refusal;
    int64_t now_us;
    hg_key_hash hash; /* of its key, if it has one */
    bool is_news;     /* the first refusal for a period's joules */
} admission;

/* The message is set already. */
static bool refuse(hg_refusal *refusal, int http_status, const char *code) {
    refusal->http_status = http_status;
    refusal->code = code;
    refusal->retry_after_s = 0;
    refusal->is_lasting = false;
    return false;
}

#define REFUSE(refusal, http_status, code, ...)                                                                        \
    (hg_error_set(&(refusal)->error, __VA_ARGS__), refuse(refusal, http_status, code))

static bool is_among(const hg_network *networks, size_t count, const struct sockaddr_storage *peer) {
    for (size_t i = 0; peer && i < count; i++)
        if (hg_network_has(&networks[i], peer)) return true;
    return false;
}

static const char *tenant_header(const hg_tenants *tenants) {
    const char *in_file = tenants->rules->config.tenant_header, *in_flag = tenants->options.tenant_header;
    return in_flag ? in_flag : in_file ? in_file : HG_DEFAULT_TENANT_HEADER;
}

static bool become(admission *self, const char *name, hg_role role, bool is_identified) {
    hg_caller *caller = self->caller;
    caller->entry = hg_tenants_enter(self->tenants, name, self->now_us);
    if (!caller->entry) return REFUSE(self->refusal, 503, "too_many_tenants", "there is no room for one more tenant");
    caller->entry->holder_count++;
    /* With no keys, the default tenant is the operator too, and as such must see every model. */
    const bool is_tenant_s_business = self->approach->access == HG_FOR_TENANTS || self->approach->access == HG_FOR_WORK;
    caller->party = is_tenant_s_business ? hg_tenants_party_for(self->tenants, name) : &hg_unlimited_party;
    caller->role = role;
    caller->is_identified = is_identified;
    return true;
}

static bool refuse_key(admission *self) {
    if (self->approach->key) return REFUSE(self->refusal, 401, "invalid_api_key", "the API key is not known here");
    return REFUSE(self->refusal, 401, "missing_api_key", "an API key is needed, as in \"Authorization: Bearer KEY\"");
}

/* True if the server knows nobody by name, and so has no reason to turn a stranger away. */
static bool is_indifferent(const hg_tenants *tenants) {
    const hg_config *config = &tenants->rules->config;
    return !tenants->requires_keys && !config->party_count && config->unknown_tenants == HG_UNKNOWN_UNSTATED;
}

static bool believe_gateway(admission *self, const char *named) {
    const hg_config *config = &self->tenants->rules->config;
    char name[HG_ROW_MAX_TEXT_BYTES + 1]; /* as the ledger will have it */
    hg_utf8_copy(name, named, HG_ROW_MAX_TEXT_BYTES);
    const hg_party *listed = hg_config_find_name(config, name);
    if (listed ? listed->role == HG_ROLE_TENANT
               : config->unknown_tenants == HG_UNKNOWN_DEFAULT || is_indifferent(self->tenants))
        return become(self, name, HG_ROLE_TENANT, true);
    return REFUSE(self->refusal, 403, "unknown_tenant", "there is no tenant \"%s\"", name);
}

/* A gateway's word beats a tenant's key, and a key that is not ours may be the gateway's own. */
static bool identify(admission *self) {
    const hg_tenants *tenants = self->tenants;
    const hg_config *config = &tenants->rules->config;
    const hg_approach *approach = self->approach;
    const hg_party *owner = approach->key ? hg_config_find_key(config, &self->hash) : NULL;
    const bool is_gateway = is_among(config->gateways, config->gateway_count, approach->peer) ||
                            is_among(tenants->options.gateways, tenants->options.gateway_count, approach->peer);
    const char *named = is_gateway ? approach->find_header(approach->context, tenant_header(tenants)) : NULL;
    if (named && *named && (!owner || owner->role == HG_ROLE_TENANT)) return believe_gateway(self, named);
    if (owner) return become(self, owner->name, owner->role, true);
    if (is_gateway && config->unknown_tenants == HG_UNKNOWN_DEFAULT)
        return become(self, HG_DEFAULT_TENANT, HG_ROLE_TENANT, false);
    if (tenants->requires_keys) return refuse_key(self);
    if (is_gateway && !is_indifferent(tenants))
        return REFUSE(self->refusal, 403, "unknown_tenant", "the gateway names no tenant in %s",
                      tenant_header(tenants));
    return become(self, HG_DEFAULT_TENANT, HG_ROLE_ADMIN, false);
}

static bool check_role(admission *self) {
    static const struct {
        unsigned roles;
        const char *words;
    } takes[] = {
        [HG_FOR_ADMINS] = {0, "an admin's key"},
        [HG_FOR_OPERATORS] = {1 << HG_ROLE_OPERATOR, "an operator's key"},
        [HG_FOR_TENANTS] = {1 << HG_ROLE_OPERATOR | 1 << HG_ROLE_TENANT, ""},
        [HG_FOR_WORK] = {1 << HG_ROLE_TENANT, "a tenant's key; an operator's only reads"},
    };
    const hg_access access = self->approach->access;
    const hg_role role = self->caller->role;
    if (role == HG_ROLE_ADMIN || takes[access].roles >> role & 1) return true;
    const bool may_yet_give_key = !self->approach->key && self->tenants->requires_keys;
    return REFUSE(self->refusal, may_yet_give_key ? 401 : 403, "permission_denied", "this takes %s",
                  takes[access].words);
}

static void explain(hg_refusal *refusal, const hg_caller *caller, hg_quota_verdict verdict) {
    const hg_quota_limits *limits = &caller->party->limits;
    const char *name = caller->entry->name, *period = hg_period_name(verdict.period);
    const double joules = (double)limits->energy_uj[verdict.period] / 1e6;
    if (verdict.kind == HG_QUOTA_CONCURRENCY)
        REFUSE(refusal, 429, "concurrency_limit_exceeded", "\"%s\" is at its limit of %" PRId64 " requests at once",
               name, limits->concurrency);
    else if (verdict.kind == HG_QUOTA_REQUESTS)
        REFUSE(refusal, 429, "rate_limit_exceeded", "\"%s\" has made its %" PRId64 " requests for this %s", name,
               limits->requests[verdict.period], period);
    else if (verdict.kind == HG_QUOTA_RESERVED)
        REFUSE(refusal, 429, "quota_reserved",
               "what is left of the %.9g joules of \"%s\" for this %s is reserved for its requests in flight", joules,
               name, period);
    else
        REFUSE(refusal, 429, "insufficient_quota", "\"%s\" has used its %.9g joules for this %s", name, joules, period);
    refusal->retry_after_s = hg_max(hg_divide_up(verdict.wait_us, HG_SECOND_US), 1);
    refusal->is_lasting = verdict.kind == HG_QUOTA_JOULES || refusal->retry_after_s > LONGEST_AUTOMATIC_WAIT_S;
}

static bool check_quotas(admission *self) {
    hg_caller *caller = self->caller;
    hg_quota_use *use = &caller->entry->use;
    const bool is_work = self->approach->access == HG_FOR_WORK;
    if (!is_work && caller->role != HG_ROLE_TENANT) return true;
    const hg_quota_verdict verdict = hg_quota_check(use, &caller->party->limits, is_work, self->now_us);
    if (verdict.kind != HG_QUOTA_FREE) {
        hg_quota_tally *tally = &use->tallies[verdict.period];
        self->is_news = verdict.kind == HG_QUOTA_JOULES && verdict.period > HG_PERIOD_SECOND && !tally->was_found_spent;
        tally->was_found_spent |= self->is_news;
        explain(self->refusal, caller, verdict);
        return false;
    }
    use->in_flight++;
    caller->is_in_flight = true;
    caller->is_working = is_work;
    if (is_work) caller->claim = hg_quota_begin_work(use);
    return true;
}

static bool decide(admission *self) {
    hg_tenants *tenants = self->tenants;
    pthread_mutex_lock(&tenants->mutex);
    *self->caller = (hg_caller){.tenants = tenants, .rules = tenants->rules};
    tenants->rules->holder_count++;
    const bool is_admitted = identify(self) && check_role(self) && check_quotas(self);
    pthread_mutex_unlock(&tenants->mutex);
    return is_admitted;
}

static void report_refusal(const admission *self) {
    const hg_tenants *tenants = self->tenants;
    const char *name = self->caller->entry ? self->caller->entry->name : NULL;
    if (tenants->metrics) hg_metrics_count_refusal(tenants->metrics, name, self->refusal->code);
    if (self->is_news)
        hg_announce(tenants->ledger, HG_LOG_WARNING, (hg_event){.kind = "quota_spent", .tenant = name}, "%s",
                    self->refusal->error.text);
}

bool hg_tenants_admit(hg_tenants *tenants, const hg_approach *approach, hg_caller **out, hg_refusal *refusal) {
    *out = NULL;
    if (!tenants || approach->access == HG_FOR_ANYBODY) return true;
    if (!(*out = malloc(sizeof **out))) return REFUSE(refusal, 503, "out_of_memory", "out of memory");
    admission self = {tenants, approach, *out, refusal, .now_us = tenants->options.now_us()};
    if (approach->key) self.hash = hg_key_hash_of(approach->key);
    if (decide(&self)) return true;
    report_refusal(&self);
    return false;
}
