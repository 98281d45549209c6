/* What the accounts are made of. For store/accounts/ only. All is under the mutex. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "store/accounts/accounts.h"
#include "store/accounts/dealer.h"

typedef struct {
    size_t meter;
    char *layer; /* NULL if the slot is unused; the precision follows it in one allocation */
    const char *precision;
    uint64_t weight;
} hg_weighed_layer;

struct hg_deployment {
    hg_deployment *next;
    size_t user_count; /* its owner until it is retired, periods' entries, and the tabs whose `plan` is its own */
    const char *plan;
    hg_weighed_layer *layers;
    size_t slot_count;
    uint32_t spent_meters; /* their weights have split a window, and give way to the next that come */

    /* While a window is split: */
    uint64_t busy_ns;
    hg_dealer energy;

    char model[];
};

/* A request's busy time in one window, under one deployment. */
typedef struct {
    hg_tab *tab;
    hg_deployment *deployment;
    uint64_t busy_ns, decode_ns;
} hg_period_entry;

/* A window that has not been split. The last is still open, and has no reading. */
typedef struct hg_period {
    struct hg_period *next;
    uint64_t start_ns;
    int64_t started_us;
    hg_meter_reading reading;
    uint64_t server_ns;
    hg_period_entry *entries;
    size_t entry_count, entry_capacity;
} hg_period;

struct hg_tab {
    LIST_ENTRY(hg_tab) link; /* in `open_tabs`, until it is released */
    hg_tab *next_done;
    hg_deployment *deployment; /* of its last charge */
    const char *tenant, *model, *route, *plan;
    char id[HG_ROW_ID_BYTES];
    int64_t started_us, decode_uj, estimated_uj;
    size_t entry_count; /* in all periods */
    bool is_released;
    hg_settlement *settlement; /* while a window is split */
    size_t *last_entries;      /* for each meter: where its newest entry is likely to be */
    size_t share_count;
    hg_share shares[]; /* from the closed windows; there is room for one of each meter */
};

typedef struct {
    hg_tariff tariff;
    double lost_share; /* of requests' recent busy time, which was spent waiting for the hardware */
    hg_period *oldest, *open;
    size_t period_count;
    hg_meter_window held; /* quiet windows, merged; the reading thread's */
    bool is_holding, has_closed_any;
} hg_account;

struct hg_accounts {
    hg_accounts_options options;
    pthread_mutex_t mutex;
    hg_run *runs;
    hg_deployment *deployments;
    LIST_HEAD(, hg_tab) open_tabs;
    hg_tab *done; /* released with no entry left: the next closing settles them */
    hg_account accounts[HG_ROW_MAX_SHARES];
};

static inline hg_share *hg_share_of(hg_share *shares, size_t *count, size_t meter) {
    for (size_t i = 0; i < *count; i++)
        if (shares[i].meter == meter) return &shares[i];
    shares[*count] = (hg_share){.meter = meter};
    return &shares[(*count)++];
}

/* A closing with the storage behind it. */
typedef struct {
    hg_closing closing;
    hg_settlement *settlements;
    hg_layer_share *layers;
    hg_tab *settled; /* to free after it */
    bool is_quiet;
} hg_split;

/* Splits the meter's oldest period, which has its reading. False if it lacks memory and changed nothing. */
bool hg_split_init(hg_split *split, hg_accounts *accounts, size_t meter);
/* It needs no mutex. */
void hg_split_fini(hg_split *split);
