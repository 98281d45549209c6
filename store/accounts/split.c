/* Deals one window's energy to deployments by their busy time, and each deployment's both to its requests and to its
 * layers. So every way of adding them up gives the same total. */
#include <stdlib.h>
#include <string.h>

#include "store/accounts/books.h"

/* A run's busy time is elapsed time, which is too long when its threads had to wait for a core, or when two runs
 * overlapped on a card. */
static hg_meter_usage find_usage(const hg_period *period, uint64_t requests_ns) {
    const hg_meter_reading *reading = &period->reading;
    hg_meter_usage usage = {.duration_ns = reading->time_ns - period->start_ns,
                            .has_energy = reading->has_energy,
                            .energy_uj = reading->energy_uj};
    uint64_t runs_ns = requests_ns + period->server_ns;
    /* Compared unsigned, so that a thread's clock that has gone back sets no limit. */
    uint64_t compute_ns = reading->compute_ns < reading->process_ns ? reading->compute_ns : reading->process_ns;
    uint64_t possible_ns = reading->has_cpu_times ? compute_ns : usage.duration_ns;
    hg_dealer runs = {.amount = hg_min(runs_ns, possible_ns), .whole = runs_ns};
    usage.requests_ns = hg_deal(&runs, requests_ns);
    usage.server_ns = (reading->has_cpu_times ? reading->process_ns : runs.amount) - usage.requests_ns;
    usage.other_ns = reading->others_ns;
    return usage;
}

static void add_layers(hg_split *split, hg_deployment *deployment, size_t meter) {
    uint64_t whole = 0;
    const hg_weighed_layer *end = deployment->layers + deployment->slot_count;
    for (const hg_weighed_layer *each = deployment->layers; each != end; each++)
        if (each->meter == meter) whole += each->weight;
    hg_dealer time = {.amount = deployment->busy_ns, .whole = whole};
    hg_dealer energy = {.amount = deployment->energy.amount, .whole = whole};
    for (const hg_weighed_layer *each = deployment->layers; each != end; each++)
        if (each->meter == meter && each->weight)
            split->layers[split->closing.layer_count++] = (hg_layer_share){deployment->model,
                                                                           deployment->plan,
                                                                           each->layer,
                                                                           each->precision,
                                                                           hg_deal(&time, each->weight),
                                                                           hg_deal(&energy, each->weight)};
    if (!whole)
        split->layers[split->closing.layer_count++] =
            (hg_layer_share){deployment->model, deployment->plan, "", "", (int64_t)time.amount, (int64_t)energy.amount};
    deployment->spent_meters |= 1u << meter;
}

static hg_settlement *settlement_of(hg_split *split, hg_tab *tab) {
    if (tab->settlement) return tab->settlement;
    tab->settlement = &split->settlements[split->closing.settlement_count++];
    *tab->settlement =
        (hg_settlement){tab->id, tab->tenant, tab->model, tab->route, tab->plan, .started_us = tab->started_us};
    return tab->settlement;
}

static void charge_entry(hg_split *split, const hg_period_entry *entry, size_t meter, bool is_modelled) {
    hg_tab *tab = entry->tab;
    int64_t energy_uj = hg_deal(&entry->deployment->energy, entry->busy_ns);
    hg_share *share = hg_share_of(tab->shares, &tab->share_count, meter);
    share->busy_ns += (int64_t)entry->busy_ns;
    share->energy_uj += energy_uj;
    if (is_modelled) share->modelled_uj += energy_uj;
    tab->decode_uj += hg_deal(&(hg_dealer){.amount = energy_uj, .whole = entry->busy_ns}, entry->decode_ns);
    tab->entry_count--;
    entry->deployment->user_count--;
    settlement_of(split, tab)->window_uj += energy_uj;
}

static void complete_settlement(hg_split *split, hg_tab *tab) {
    hg_settlement *settlement = tab->settlement;
    if (!settlement) return;
    tab->settlement = NULL;
    settlement->decode_uj = tab->decode_uj;
    settlement->estimated_uj = tab->estimated_uj;
    settlement->share_count = tab->share_count;
    settlement->shares = tab->shares;
    settlement->is_final = tab->is_released && !tab->entry_count;
    if (!settlement->is_final) return;
    tab->deployment->user_count--;
    tab->next_done = split->settled;
    split->settled = tab;
}

static bool make_room(hg_split *split, const hg_accounts *accounts, const hg_period *period) {
    size_t tab_count = period->entry_count, layer_count = 0;
    for (const hg_tab *tab = accounts->done; tab; tab = tab->next_done) tab_count++;
    for (const hg_deployment *each = accounts->deployments; each; each = each->next)
        if (each->busy_ns) layer_count += each->slot_count + 1;
    split->closing.settlements = split->settlements = calloc(tab_count + 1, sizeof *split->settlements);
    split->closing.layers = split->layers = calloc(layer_count + 1, sizeof *split->layers);
    if (split->settlements && split->layers) return true;
    hg_split_fini(split);
    return false;
}

static uint64_t add_up_deployments(hg_accounts *accounts, const hg_period *period) {
    uint64_t requests_ns = 0;
    for (hg_deployment *each = accounts->deployments; each; each = each->next) each->busy_ns = 0;
    for (size_t i = 0; i < period->entry_count; i++) {
        period->entries[i].deployment->busy_ns += period->entries[i].busy_ns;
        requests_ns += period->entries[i].busy_ns;
    }
    return requests_ns;
}

bool hg_split_init(hg_split *split, hg_accounts *accounts, size_t meter) {
    hg_account *account = &accounts->accounts[meter];
    const hg_meter_identity *identity = &accounts->options.meters[meter];
    const hg_period *period = account->oldest;
    *split = (hg_split){0};
    uint64_t requests_ns = add_up_deployments(accounts, period);
    if (!make_room(split, accounts, period)) return false;

    hg_meter_usage usage = find_usage(period, requests_ns);
    if (requests_ns)
        account->lost_share = (account->lost_share + 1 - (double)usage.requests_ns / (double)requests_ns) / 2;
    hg_meter_window *window = &split->closing.window;
    *window = (hg_meter_window){.meter = meter,
                                .started_us = period->started_us,
                                .duration_us = (int64_t)(period->reading.time_ns / 1000 - period->start_ns / 1000),
                                .is_gap = hg_meter_has_counter(identity) && !usage.has_energy};
    split->is_quiet = hg_tariff_finds_quiet(&account->tariff, &usage);
    hg_tariff_split(&account->tariff, &usage, window);
    if (account->tariff.max_busy_watts && window->other_uj > window->idle_uj) split->is_quiet = false;
    if (window->is_gap) account->tariff.is_metered = false;

    hg_dealer requests = {.amount = window->requests_uj, .whole = requests_ns};
    for (hg_deployment *each = accounts->deployments; each; each = each->next) {
        if (!each->busy_ns) continue;
        each->energy = (hg_dealer){.amount = hg_deal(&requests, each->busy_ns), .whole = each->busy_ns};
        add_layers(split, each, meter);
    }
    bool is_modelled = window->is_gap || strcmp(identity->source, HG_SOURCE_MODEL) == 0;
    for (size_t i = 0; i < period->entry_count; i++) charge_entry(split, &period->entries[i], meter, is_modelled);
    for (size_t i = 0; i < period->entry_count; i++) complete_settlement(split, period->entries[i].tab);
    for (hg_tab *tab; (tab = accounts->done);) {
        accounts->done = tab->next_done;
        settlement_of(split, tab);
        complete_settlement(split, tab);
    }
    return true;
}

void hg_split_fini(hg_split *split) {
    for (hg_tab *tab = split->settled, *next; tab; tab = next) {
        next = tab->next_done;
        free(tab);
    }
    free(split->settlements);
    free(split->layers);
}
