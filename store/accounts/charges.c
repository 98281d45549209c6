/* The workers' side of the accounts: runs, and the busy time that they charge to requests and layers. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "store/accounts/books.h"

enum { CROWD = 4096 };

static size_t text_bytes(const char *text) { return (text ? strnlen(text, HG_ROW_MAX_TEXT_BYTES) : 0) + 1; }

static const char *keep_text(const char *text, char **space) {
    if (!text) return NULL;
    const char *copy = hg_utf8_copy(*space, text, HG_ROW_MAX_TEXT_BYTES);
    *space += text_bytes(text);
    return copy;
}

hg_deployment *hg_accounts_add_deployment(hg_accounts *accounts, const char *model, const char *plan) {
    hg_deployment *deployment = calloc(1, sizeof *deployment + text_bytes(model) + text_bytes(plan));
    if (!deployment) return NULL;
    deployment->user_count = 1;
    char *space = deployment->model;
    keep_text(model, &space);
    deployment->plan = keep_text(plan, &space);
    pthread_mutex_lock(&accounts->mutex);
    deployment->next = accounts->deployments;
    accounts->deployments = deployment;
    pthread_mutex_unlock(&accounts->mutex);
    return deployment;
}

void hg_accounts_retire_deployment(hg_accounts *accounts, hg_deployment *deployment) {
    pthread_mutex_lock(&accounts->mutex);
    deployment->user_count--;
    pthread_mutex_unlock(&accounts->mutex);
}

static hg_weighed_layer *find_layer(hg_deployment *deployment, const hg_layer_weight *weight) {
    if (weight->slot >= deployment->slot_count) {
        size_t count = 2 * weight->slot + 1;
        hg_weighed_layer *layers = reallocarray(deployment->layers, count, sizeof *layers);
        if (!layers) return NULL;
        memset(layers + deployment->slot_count, 0, (count - deployment->slot_count) * sizeof *layers);
        deployment->layers = layers;
        deployment->slot_count = count;
    }
    hg_weighed_layer *layer = &deployment->layers[weight->slot];
    if (layer->layer) return layer;
    char *space = layer->layer = malloc(text_bytes(weight->layer) + text_bytes(weight->precision));
    if (!space) return NULL;
    keep_text(weight->layer, &space);
    layer->precision = keep_text(weight->precision, &space);
    layer->meter = weight->meter;
    return layer;
}

static void forget_spent_weights(hg_deployment *deployment, size_t meter) {
    if (!(deployment->spent_meters >> meter & 1)) return;
    deployment->spent_meters &= ~(1u << meter);
    for (size_t i = 0; i < deployment->slot_count; i++)
        if (deployment->layers[i].meter == meter) deployment->layers[i].weight = 0;
}

void hg_accounts_weigh_layers(hg_accounts *accounts, hg_deployment *deployment, const hg_layer_weight *weights,
                              size_t count) {
    pthread_mutex_lock(&accounts->mutex);
    for (const hg_layer_weight *each = weights; each < weights + count; each++) {
        forget_spent_weights(deployment, each->meter);
        hg_weighed_layer *layer = find_layer(deployment, each);
        if (layer) layer->weight += each->weight;
    }
    pthread_mutex_unlock(&accounts->mutex);
}

void hg_accounts_begin_run(hg_accounts *accounts, hg_run *run) {
    pthread_mutex_lock(&accounts->mutex);
    run->next = accounts->runs;
    accounts->runs = run;
    pthread_mutex_unlock(&accounts->mutex);
}

void hg_accounts_end_run(hg_accounts *accounts, hg_run *run) {
    pthread_mutex_lock(&accounts->mutex);
    hg_run **link = &accounts->runs;
    while (*link != run) link = &(*link)->next;
    *link = run->next;
    pthread_mutex_unlock(&accounts->mutex);
}

static hg_tab *tab_create(const hg_ledger_row *row, size_t meter_count) {
    hg_tab *tab = calloc(1, sizeof *tab + meter_count * (sizeof *tab->shares + sizeof *tab->last_entries) +
                                text_bytes(row->tenant) + text_bytes(row->model) + text_bytes(row->route));
    if (!tab) return NULL;
    tab->last_entries = (size_t *)(tab->shares + meter_count);
    char *space = (char *)(tab->last_entries + meter_count);
    tab->tenant = keep_text(row->tenant, &space);
    tab->model = keep_text(row->model, &space);
    tab->route = keep_text(row->route, &space);
    memcpy(tab->id, row->id, sizeof tab->id);
    tab->started_us = row->started_us;
    return tab;
}

/* A text comes back at every token, and would otherwise fill the period with entries. */
static hg_period_entry *find_entry(hg_period *period, hg_tab *tab, hg_deployment *deployment, size_t meter) {
    size_t last = tab->last_entries[meter];
    if (last < period->entry_count && period->entries[last].tab == tab &&
        period->entries[last].deployment == deployment)
        return &period->entries[last];
    if (period->entry_count == period->entry_capacity) {
        size_t capacity = hg_max(2 * period->entry_capacity, 16);
        hg_period_entry *entries = reallocarray(period->entries, capacity, sizeof *entries);
        if (!entries) return NULL;
        period->entries = entries;
        period->entry_capacity = capacity;
    }
    tab->entry_count++;
    deployment->user_count++;
    tab->last_entries[meter] = period->entry_count;
    period->entries[period->entry_count] = (hg_period_entry){.tab = tab, .deployment = deployment};
    return &period->entries[period->entry_count++];
}

/* Spreads the busy time evenly over the run, and so over the periods that it overlaps. What no request can be charged,
 * for lack of memory, is the server's. */
static void enter(hg_account *account, const hg_run *run, hg_tab *tab, const hg_charge *charge, size_t meter) {
    uint64_t from_ns = run->start_ns, end_ns = hg_max(run->end_ns, from_ns + 1);
    hg_dealer time = {.amount = charge->busy_ns[meter], .whole = end_ns - from_ns};
    for (hg_period *period = account->oldest; from_ns < end_ns; period = period->next) {
        uint64_t until_ns = period->next ? (uint64_t)hg_min(period->reading.time_ns, end_ns) : end_ns;
        if (until_ns <= from_ns) continue;
        uint64_t busy_ns = hg_deal(&time, until_ns - from_ns);
        from_ns = until_ns;
        hg_period_entry *entry = tab && busy_ns ? find_entry(period, tab, run->deployment, meter) : NULL;
        *(entry ? &entry->busy_ns : &period->server_ns) += busy_ns;
        if (entry) entry->decode_ns += (uint64_t)(charge->decode_share * (double)busy_ns);
    }
}

static void add_provisional(const hg_accounts *accounts, const hg_charge *charge, size_t meter) {
    const hg_tariff *tariff = &accounts->accounts[meter].tariff;
    const char *source = accounts->options.meters[meter].source;
    bool is_modelled = !tariff->is_metered && strcmp(source, HG_SOURCE_SIMULATED) != 0;
    double busy_ns = (1 - accounts->accounts[meter].lost_share) * (double)charge->busy_ns[meter];
    int64_t energy_uj = hg_max(llround(tariff->busy_watts * busy_ns / 1000), 1);

    hg_ledger_row *row = charge->row;
    if (!row->share_count) row->energy_source[0] = '\0';
    hg_sources_add(row->energy_source, is_modelled ? HG_SOURCE_MODEL : source);
    hg_share *share = hg_share_of(row->shares, &row->share_count, meter);
    share->busy_ns += (int64_t)charge->busy_ns[meter];
    share->energy_uj += energy_uj;
    if (is_modelled) share->modelled_uj += energy_uj;
    row->energy_uj += energy_uj;
    row->decode_uj += llround(charge->decode_share * (double)energy_uj);
}

/* It is as the far server told it, and no window changes it. */
static void add_remote(const hg_accounts *accounts, const hg_charge *charge, hg_tab *tab, size_t meter) {
    const double watts = *accounts->accounts[meter].tariff.remote_watts;
    const int64_t remote_uj = llround(watts * (double)charge->busy_ns[meter] / 1000);
    hg_ledger_row *row = charge->row;
    hg_sources_add(row->energy_source, HG_SOURCE_REMOTE);
    hg_share *share = hg_share_of(row->shares, &row->share_count, meter);
    share->busy_ns += (int64_t)charge->busy_ns[meter];
    share->remote_uj += remote_uj;
    hg_share_of(tab->shares, &tab->share_count, meter)->remote_uj += remote_uj;
}

static bool has_any_time(const hg_charge *charge, size_t meter_count) {
    for (size_t meter = 0; meter < meter_count; meter++)
        if (charge->busy_ns[meter]) return true;
    return false;
}

static void move_tab(hg_tab *tab, hg_deployment *deployment) {
    if (tab->deployment) tab->deployment->user_count--;
    deployment->user_count++;
    tab->deployment = deployment;
    tab->plan = deployment->plan;
}

void hg_accounts_charge(hg_accounts *accounts, const hg_run *run, const hg_charge *charge) {
    size_t meter_count = accounts->options.meter_count;
    if (!has_any_time(charge, meter_count)) return;
    bool is_new = charge->row && !*charge->tab;
    if (is_new && run->deployment) *charge->tab = tab_create(charge->row, meter_count);
    hg_tab *tab = charge->row && run->deployment ? *charge->tab : NULL;
    pthread_mutex_lock(&accounts->mutex);
    if (tab && is_new) LIST_INSERT_HEAD(&accounts->open_tabs, tab, link);
    if (tab) move_tab(tab, run->deployment);
    for (size_t meter = 0; meter < meter_count; meter++) {
        if (!charge->busy_ns[meter]) continue;
        hg_account *account = &accounts->accounts[meter];
        bool had_room = account->open->entry_count < CROWD;
        enter(account, run, tab, charge, meter);
        if (had_room && account->open->entry_count >= CROWD && accounts->options.is_crowded)
            sem_post(accounts->options.is_crowded);
        if (tab && account->tariff.remote_watts)
            add_remote(accounts, charge, tab, meter);
        else if (tab)
            add_provisional(accounts, charge, meter);
    }
    if (tab) tab->estimated_uj = charge->row->energy_uj;
    pthread_mutex_unlock(&accounts->mutex);
}

void hg_accounts_release(hg_accounts *accounts, hg_tab *tab) {
    if (!tab) return;
    pthread_mutex_lock(&accounts->mutex);
    LIST_REMOVE(tab, link);
    tab->is_released = true;
    if (!tab->entry_count) {
        tab->next_done = accounts->done;
        accounts->done = tab;
    }
    pthread_mutex_unlock(&accounts->mutex);
}
