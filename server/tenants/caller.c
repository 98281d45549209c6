/* A caller, from its admission to its release. */
#include <fnmatch.h>
#include <stdlib.h>

#include "server/request.h"
#include "server/tenants/parts.h"

enum { MAX_REPORTS = 4 };

void hg_caller_release(hg_caller *caller) {
    if (!caller) return;
    pthread_mutex_lock(&caller->tenants->mutex);
    if (caller->entry) {
        if (caller->is_working) hg_quota_end_work(&caller->entry->use, &caller->claim);
        caller->entry->use.in_flight -= caller->is_in_flight;
        caller->entry->report_count -= caller->is_reporting;
        caller->entry->holder_count--;
    }
    hg_rules *unused = hg_rules_let_go(caller->rules);
    pthread_mutex_unlock(&caller->tenants->mutex);
    hg_rules_destroy(unused);
    free(caller);
}

const char *hg_caller_name(const hg_caller *caller) {
    return !caller ? HG_DEFAULT_TENANT : caller->entry ? caller->entry->name : NULL;
}

bool hg_caller_sees_all(const hg_caller *caller) { return !caller || caller->role != HG_ROLE_TENANT; }

bool hg_caller_is_identified(const hg_caller *caller) { return caller && caller->is_identified; }

bool hg_caller_may_use(const hg_caller *caller, const char *model) {
    if (!caller || !caller->party->models) return true;
    for (const hg_model_pattern *each = caller->party->models; each; each = each->next)
        if (fnmatch(each->text, model, 0) == 0) return true;
    return false;
}

size_t hg_caller_max_body_bytes(const hg_caller *caller) { return caller ? caller->party->max_body_bytes : 0; }

size_t hg_caller_max_resident_bytes(const hg_caller *caller) { return caller ? caller->party->max_resident_bytes : 0; }

void hg_caller_add_factors(const hg_caller *caller, hg_energy_factors *factors) {
    if (!caller) return;
    const hg_energy_factors *in_file = &caller->rules->config.factors;
    if (!factors->has_price) factors->price_per_kwh = in_file->price_per_kwh;
    if (!factors->has_co2) factors->co2_g_per_kwh = in_file->co2_g_per_kwh;
    if (!factors->currency) factors->currency = in_file->currency;
    factors->has_price |= in_file->has_price;
    factors->has_co2 |= in_file->has_co2;
}

bool hg_caller_begin_report(hg_caller *caller) {
    if (hg_caller_sees_all(caller)) return true;
    pthread_mutex_lock(&caller->tenants->mutex);
    caller->is_reporting = caller->entry->report_count < MAX_REPORTS;
    caller->entry->report_count += caller->is_reporting;
    pthread_mutex_unlock(&caller->tenants->mutex);
    return caller->is_reporting;
}

static void charge(hg_request *request, int64_t added_uj) {
    hg_caller *caller = request->caller;
    const int64_t now_us = caller->tenants->options.now_us();
    pthread_mutex_lock(&caller->tenants->mutex);
    hg_quota_advance(&caller->entry->use, now_us);
    hg_quota_charge(&caller->entry->use, &caller->claim, added_uj);
    pthread_mutex_unlock(&caller->tenants->mutex);
}

void hg_caller_sign(hg_caller *caller, hg_request *request) {
    if (!caller) return;
    request->caller = caller;
    request->share = request->row.tenant = caller->entry->name;
    const hg_budget_range *range = &caller->party->budgets;
    if (range->has_usual || range->has_most || range->least.level != HG_BUDGET_EXACT) request->budgets = range;
    request->weight = caller->party->weight;
    request->keeps_apart = caller->party->shares_no_batch;
    request->on_charged = charge;
}
