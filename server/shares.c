#include "server/shares.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    LAG_GRAINS = 2,
    /* The clock moves at most so many times as fast as time is given out. Were it to leap, a party that had waited out
     * another's long step would lose its due in the moment between two of its requests. */
    CLOCK_PACE = 2,
    MAX_REMEMBERED_PARTIES = 1024, /* past this, even those in debt are forgotten once they are idle */
};

/* So that a double still counts small fractions of a nanosecond. */
#define REWIND_AT_NS 1e12

static void destroy_party(hg_party *party) {
    for (hg_request_flow *flow; (flow = party->flows); free(flow)) party->flows = flow->next;
    free(party);
}

void hg_shares_fini(hg_shares *shares) {
    for (hg_party *party; (party = shares->parties); destroy_party(party)) shares->parties = party->next;
}

static double floor_of(const hg_shares *shares, double clock_ns, double weight) {
    return clock_ns - LAG_GRAINS * shares->grain_ns / weight;
}

static bool is_in_debt(const hg_shares *shares, const hg_party *party) {
    for (size_t device = 0; device < shares->device_count; device++)
        if (party->used_ns[device] > floor_of(shares, shares->clock_ns[device], party->weight)) return true;
    return false;
}

static void forget_idle_parties(hg_shares *shares) {
    for (hg_party **link = &shares->parties, *party; (party = *link);) {
        if (party->hold_count || (shares->party_count < MAX_REMEMBERED_PARTIES && is_in_debt(shares, party))) {
            link = &party->next;
            continue;
        }
        *link = party->next;
        shares->party_count--;
        destroy_party(party);
    }
}

static hg_party *find_party(hg_shares *shares, const char *name) {
    for (hg_party *party = shares->parties; party; party = party->next)
        if (strcmp(party->name, name) == 0) return party;
    forget_idle_parties(shares);
    const size_t name_bytes = strlen(name) + 1;
    hg_party *added = calloc(1, sizeof *added + name_bytes), **link = &shares->parties;
    if (!added) return NULL;
    memcpy(added->name, name, name_bytes);
    for (size_t device = 0; device < shares->device_count; device++) added->used_ns[device] = -INFINITY;
    while (*link) link = &(*link)->next;
    shares->party_count++;
    return *link = added;
}

static bool is_same_key(const hg_flow_key *a, const hg_flow_key *b) {
    return a->track == b->track && a->kind == b->kind && a->device == b->device && a->is_rerun == b->is_rerun &&
           a->keeps_apart == b->keeps_apart;
}

static hg_request_flow *find_flow(const hg_shares *shares, hg_party *party, const hg_flow_key *key) {
    hg_request_flow **link = &party->flows;
    while (*link && !is_same_key(&(*link)->key, key)) link = &(*link)->next;
    if (*link) return *link;
    hg_request_flow *added = malloc(sizeof *added);
    if (!added) return NULL;
    *added = (hg_request_flow){.party = party, .key = *key};
    for (size_t device = 0; device < shares->device_count; device++) added->used_ns[device] = -INFINITY;
    return *link = added;
}

/* Or else a light user who is alone would set the clock, and be last when a heavy one comes. */
static void melt_debts(hg_shares *shares, double idle_ns) {
    for (hg_party *party = shares->parties; party; party = party->next) {
        for (size_t device = 0; device < shares->device_count; device++) {
            party->used_ns[device] -= idle_ns / party->weight;
            for (hg_request_flow *flow = party->flows; flow; flow = flow->next) flow->used_ns[device] -= idle_ns;
        }
    }
}

hg_request_flow *hg_shares_join(hg_shares *shares, const char *name, double weight, hg_flow_key key, uint64_t now_ns) {
    if (!shares->hold_count && now_ns > shares->idle_since_ns) {
        melt_debts(shares, (double)(now_ns - shares->idle_since_ns));
        shares->idle_since_ns = now_ns;
    }
    hg_party *party = find_party(shares, name ? name : "");
    if (!party) return NULL;
    party->weight = weight > 0 ? weight : 1;
    hg_request_flow *flow = find_flow(shares, party, &key);
    if (flow) hg_shares_hold(shares, flow);
    return flow;
}

void hg_shares_hold(hg_shares *shares, hg_request_flow *flow) {
    flow->hold_count++;
    flow->party->hold_count++;
    shares->hold_count++;
}

void hg_shares_release(hg_shares *shares, hg_request_flow *flow, uint64_t now_ns) {
    flow->hold_count--;
    flow->party->hold_count--;
    if (--shares->hold_count == 0) shares->idle_since_ns = now_ns;
}

void hg_shares_forget_track(hg_shares *shares, const hg_track *track) {
    for (hg_party *party = shares->parties; party; party = party->next) {
        for (hg_request_flow **link = &party->flows, *flow; (flow = *link);) {
            if (flow->key.track != track) {
                link = &flow->next;
                continue;
            }
            *link = flow->next;
            free(flow);
        }
    }
}

hg_request_flow *hg_shares_next(const hg_shares *shares, const hg_request_flow *flow) {
    for (const hg_party *party = flow ? flow->party : shares->parties; party; party = party->next, flow = NULL)
        for (hg_request_flow *each = flow ? flow->next : party->flows; each && party->hold_count; each = each->next)
            if (each->hold_count) return each;
    return NULL;
}

void hg_shares_charge(hg_shares *shares, hg_request_flow *flow, size_t device, double cost_ns) {
    flow->used_ns[device] += cost_ns;
    flow->party->used_ns[device] += cost_ns / flow->party->weight;
    shares->clock_leeway_ns[device] += CLOCK_PACE * cost_ns / flow->party->weight;
}

/* False if it has no work. */
static bool advance_party(const hg_shares *shares, hg_party *party, size_t device, hg_flow_test *has_work,
                          const void *context) {
    double *clock_ns = &party->flows_clock_ns[device], least_ns = INFINITY;
    for (hg_request_flow *flow = party->flows; flow; flow = flow->next) {
        flow->used_ns[device] = fmax(flow->used_ns[device], floor_of(shares, *clock_ns, 1));
        if (flow->hold_count && has_work(flow, context)) least_ns = fmin(least_ns, flow->used_ns[device]);
    }
    if (isinf(least_ns)) return false;
    *clock_ns = fmax(*clock_ns, least_ns);
    return true;
}

void hg_shares_advance(hg_shares *shares, size_t device, hg_flow_test *has_work, const void *context) {
    double *clock_ns = &shares->clock_ns[device], least_ns = INFINITY;
    for (hg_party *party = shares->parties; party; party = party->next) {
        if (!party->hold_count) continue;
        party->used_ns[device] = fmax(party->used_ns[device], floor_of(shares, *clock_ns, party->weight));
        if (advance_party(shares, party, device, has_work, context)) least_ns = fmin(least_ns, party->used_ns[device]);
    }
    if (isinf(least_ns)) return;
    *clock_ns = fmax(*clock_ns, fmin(least_ns, *clock_ns + shares->clock_leeway_ns[device]));
    shares->clock_leeway_ns[device] = 0;
    if (*clock_ns < REWIND_AT_NS) return;
    for (hg_party *party = shares->parties; party; party = party->next) party->used_ns[device] -= *clock_ns;
    *clock_ns = 0;
}

/* How far `other` is ahead, in the time that `flow` could use before they were level. */
static double lead_ns(size_t device, const hg_request_flow *flow, const hg_request_flow *other) {
    if (flow->party == other->party) return other->used_ns[device] - flow->used_ns[device];
    return (other->party->used_ns[device] - flow->party->used_ns[device]) * flow->party->weight;
}

hg_request_flow *hg_shares_choose(const hg_shares *shares, size_t device, hg_flow_test *may_run, const void *context) {
    hg_request_flow *chosen = NULL;
    for (hg_request_flow *flow = NULL; (flow = hg_shares_next(shares, flow));)
        if ((!chosen || lead_ns(device, flow, chosen) > 0) && may_run(flow, context)) chosen = flow;
    return chosen;
}

bool hg_shares_is_owed(const hg_shares *shares, size_t device, const hg_request_flow *flow,
                       const hg_request_flow *other) {
    return lead_ns(device, flow, other) > shares->grain_ns;
}

bool hg_shares_is_light(const hg_shares *shares, size_t device, const hg_request_flow *flow) {
    return flow->party->used_ns[device] < shares->clock_ns[device];
}
