/* The sampler's side of the accounts: periods end with readings, and close when their runs have. */
#include <stdlib.h>

#include "store/accounts/books.h"

enum {
    MAX_PERIODS = 600,            /* a run that holds more open is taken to hang; it is charged when it ends */
    MAX_QUIET_US = 10 * 1000000,  /* of quiet windows that are merged into one */
    MINUTE_US = 60 * 1000 * 1000, /* totals are kept by the minute */
};

static hg_period *period_create(uint64_t start_ns, int64_t started_us) {
    hg_period *period = malloc(sizeof *period);
    if (period) *period = (hg_period){.start_ns = start_ns, .started_us = started_us};
    return period;
}

static void drop_oldest(hg_account *account) {
    hg_period *period = account->oldest;
    account->oldest = period->next;
    account->period_count--;
    free(period->entries);
    free(period);
}

hg_status hg_accounts_create(const hg_accounts_options *options, hg_accounts **out, hg_error *err) {
    hg_accounts *accounts = *out = malloc(sizeof *accounts);
    if (!accounts) return hg_fail(err, HG_NO_MEMORY, "no memory for the meters' accounts");
    *accounts = (hg_accounts){.options = *options, .mutex = PTHREAD_MUTEX_INITIALIZER};
    for (size_t meter = 0; meter < options->meter_count; meter++) {
        hg_period *first = period_create(options->start_ns, options->started_us);
        accounts->accounts[meter] =
            (hg_account){options->tariffs[meter], .oldest = first, .open = first, .period_count = 1};
        if (first) continue;
        hg_accounts_destroy(accounts);
        *out = NULL;
        return hg_fail(err, HG_NO_MEMORY, "no memory for the meters' accounts");
    }
    return HG_OK;
}

static void hand_over_held(hg_accounts *accounts, hg_account *account) {
    if (!account->is_holding) return;
    accounts->options.on_closing(accounts->options.context, &(hg_closing){.window = account->held});
    account->is_holding = false;
}

static void drop_deployment(hg_deployment **link) {
    hg_deployment *deployment = *link;
    *link = deployment->next;
    for (size_t i = 0; i < deployment->slot_count; i++) free(deployment->layers[i].layer);
    free(deployment->layers);
    free(deployment);
}

/* Only the reading thread may, since the closings that it hands over point into them. */
static void drop_unused_deployments(hg_accounts *accounts) {
    for (hg_deployment **link = &accounts->deployments; *link;)
        if ((*link)->user_count)
            link = &(*link)->next;
        else
            drop_deployment(link);
}

void hg_accounts_destroy(hg_accounts *accounts) {
    if (!accounts) return;
    for (size_t meter = 0; meter < accounts->options.meter_count; meter++) {
        hg_account *account = &accounts->accounts[meter];
        hand_over_held(accounts, account);
        while (account->oldest) drop_oldest(account);
    }
    for (hg_tab *tab = LIST_FIRST(&accounts->open_tabs), *next; tab; tab = next) {
        next = LIST_NEXT(tab, link);
        free(tab);
    }
    hg_split_fini(&(hg_split){.settled = accounts->done});
    while (accounts->deployments) drop_deployment(&accounts->deployments);
    free(accounts);
}

/* An idle server should not write to its disk every second. */
static void hand_over(hg_accounts *accounts, hg_account *account, const hg_split *split) {
    const hg_meter_window *window = &split->closing.window;
    bool may_wait = account->has_closed_any && split->is_quiet && !split->closing.settlement_count;
    account->has_closed_any = true;
    bool is_merged = may_wait && account->is_holding &&
                     account->held.started_us / MINUTE_US == window->started_us / MINUTE_US &&
                     hg_window_extend(&account->held, window);
    if (!is_merged) hand_over_held(accounts, account);
    if (!may_wait) {
        accounts->options.on_closing(accounts->options.context, &split->closing);
        return;
    }
    if (!is_merged) account->held = *window;
    account->is_holding = true;
    if (account->held.duration_us >= MAX_QUIET_US) hand_over_held(accounts, account);
}

static bool may_close_oldest(const hg_accounts *accounts, size_t meter) {
    const hg_account *account = &accounts->accounts[meter];
    if (account->oldest == account->open) return false;
    for (const hg_run *run = accounts->runs; run && account->period_count <= MAX_PERIODS; run = run->next)
        if (run->meters >> meter & 1 && run->start_ns < account->oldest->reading.time_ns) return false;
    return true;
}

bool hg_accounts_read(hg_accounts *accounts, size_t meter, const hg_meter_reading *reading) {
    hg_account *account = &accounts->accounts[meter];
    hg_period *next = period_create(reading->time_ns, reading->time_us);
    if (!next) return false;
    pthread_mutex_lock(&accounts->mutex);
    account->open->reading = *reading;
    account->open->next = next;
    account->open = next;
    account->period_count++;
    for (hg_split split; may_close_oldest(accounts, meter) && hg_split_init(&split, accounts, meter);) {
        drop_oldest(account);
        pthread_mutex_unlock(&accounts->mutex);
        hand_over(accounts, account, &split);
        hg_split_fini(&split);
        pthread_mutex_lock(&accounts->mutex);
    }
    drop_unused_deployments(accounts);
    pthread_mutex_unlock(&accounts->mutex);
    return true;
}
