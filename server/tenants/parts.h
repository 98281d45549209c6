/* The tenants' insides, shared by their files. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "server/tenants/roster.h"
#include "server/tenants/setup.h"

typedef struct {
    hg_config config;
    size_t holder_count;
} hg_rules;

struct hg_tenants {
    hg_tenants_options options;
    hg_ledger *ledger;
    hg_metrics *metrics;
    hg_rules *first_rules;
    atomic_bool requires_keys;

    pthread_mutex_t mutex; /* guards the rest, and every count of holders */
    hg_rules *rules;
    hg_roster roster;
    int64_t swept_us;
};

struct hg_caller {
    hg_tenants *tenants;
    hg_rules *rules;
    hg_roster_entry *entry;
    const hg_party *party; /* whose limits hold */
    hg_role role;
    bool is_identified, is_in_flight, is_working, is_reporting;
    hg_quota_claim claim;
};

extern const hg_party hg_unlimited_party;

void hg_rules_destroy(hg_rules *rules);

/* The rest need the mutex. */

/* Gives the rules that are to be destroyed once the mutex is let go, or NULL. */
static inline hg_rules *hg_rules_let_go(hg_rules *rules) { return --rules->holder_count ? NULL : rules; }
/* Finds or makes the name's entry, and advances it. NULL if there is no room. */
hg_roster_entry *hg_tenants_enter(hg_tenants *tenants, const char *name, int64_t now_us);
/* The section whose limits hold for a name that is let in. */
const hg_party *hg_tenants_party_for(const hg_tenants *tenants, const char *name);
