/* Limits and their use, as JSON. */
#include <inttypes.h>

#include "server/tenants/parts.h"

/* `unit` is how many of the amounts make one of what is counted. */
static void print_quota(hg_text *text, const char *of, hg_quota_period period, const hg_quota_tally *tally,
                        int64_t limit, int64_t used, double unit) {
    if (!limit || text->has_failed) return;
    hg_text_print(text, "%s{\"of\":\"%s\",\"period\":\"%s\",\"limit\":%.15g,\"used\":%.15g,\"resets_at\":\"%s\"}",
                  text->data[text->bytes - 1] == '[' ? "" : ",", of, hg_period_name(period), (double)limit / unit,
                  (double)used / unit, hg_time_write(&(hg_zone){0}, tally->range.until_us).text);
}

static void print_tenant(hg_text *text, hg_tenants *tenants, const char *name, const hg_party *party) {
    pthread_mutex_lock(&tenants->mutex);
    const hg_roster_entry *entry = hg_roster_find(&tenants->roster, name);
    hg_quota_use use = entry ? entry->use : (hg_quota_use){0};
    pthread_mutex_unlock(&tenants->mutex);
    hg_quota_advance(&use, tenants->options.now_us());
    hg_text_quote(text, "{\"name\":", name);
    hg_text_print(text, ",\"weight\":%g,\"in_flight\":%" PRId64, party->weight, use.in_flight);
    if (party->limits.concurrency) hg_text_print(text, ",\"concurrency\":%" PRId64, party->limits.concurrency);
    hg_text_print(text, ",\"reserved_joules\":%.15g,\"quotas\":[", (double)use.reserved_uj / 1e6);
    for (int period = 0; period < HG_PERIOD_COUNT; period++) {
        const hg_quota_tally *tally = &use.tallies[period];
        print_quota(text, "requests", period, tally, party->limits.requests[period], tally->requests, 1);
        print_quota(text, "joules", period, tally, party->limits.energy_uj[period], tally->energy_uj, 1e6);
    }
    hg_text_print(text, "]}");
}

void hg_caller_print_usage(const hg_caller *caller, hg_text *text) {
    hg_text_print(text, "{\"tenants\":[");
    if (!hg_caller_sees_all(caller)) {
        print_tenant(text, caller->tenants, caller->entry->name, caller->party);
    } else if (caller) {
        const hg_config *config = &caller->rules->config;
        for (size_t i = 0, listed = 0; i < config->party_count; i++) {
            if (config->parties[i]->role != HG_ROLE_TENANT) continue;
            if (listed++) hg_text_print(text, ",");
            print_tenant(text, caller->tenants, config->parties[i]->name, config->parties[i]);
        }
    }
    hg_text_print(text, "]}");
}
