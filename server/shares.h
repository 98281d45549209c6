/* Who is owed a device's time. A party is all who share one name, and a flow is a party's requests for one thing.
 *
 * On each device, each party has a count of the time that it has used, divided by its weight, and the lowest count goes
 * next. Within a party its flows do the same. A clock follows the lowest count that has work, and nobody falls more
 * than two grains behind it: enough for a light user to go first, and too little to be worth saving up. One thread at a
 * time.
 */
#pragma once

#include "server/track.h"

typedef struct {
    hg_track *track; /* NULL for errands */
    hg_request_kind kind;
    size_t device; /* of errands */
    bool is_rerun; /* a card failed them, and only the CPU takes them */
    bool keeps_apart;
} hg_flow_key;

typedef struct hg_request_flow {
    struct hg_request_flow *next;
    struct hg_party *party;
    hg_flow_key key;
    size_t hold_count;
    double used_ns[HG_MAX_DEVICES];

    /* The scheduler's. */
    hg_request_queue waiting;
    uint16_t stepped_counts[HG_MAX_DEVICES][HG_SEATS]; /* requests that each seat's stepper holds */
    size_t turn_count;
    struct hg_worker *cpu_turn; /* whose turn it has a part in, running or paused; or NULL */
    uint32_t stalled_devices;   /* there it must wait for another turn to end */
    bool has_abandoned;         /* requests that a worker holds, and should let go */
} hg_request_flow;

typedef struct hg_party {
    struct hg_party *next;
    hg_request_flow *flows;
    size_t hold_count;
    double weight, used_ns[HG_MAX_DEVICES], flows_clock_ns[HG_MAX_DEVICES];
    char name[];
} hg_party;

/* Ready when zeroed but for the first two fields. */
typedef struct {
    double grain_ns; /* a lead of less than this is not worth a pause, or a batch of one's own */
    size_t device_count;
    hg_party *parties;
    size_t party_count, hold_count;
    uint64_t idle_since_ns;
    double clock_ns[HG_MAX_DEVICES], clock_leeway_ns[HG_MAX_DEVICES]; /* and how far it may move next */
} hg_shares;

void hg_shares_fini(hg_shares *shares);

/* Finds or makes the flow, and holds it. While nothing is held, debts melt at the pace of `now_ns`. NULL if there is no
 * memory. */
hg_request_flow *hg_shares_join(hg_shares *shares, const char *name, double weight, hg_flow_key key, uint64_t now_ns);
void hg_shares_hold(hg_shares *shares, hg_request_flow *flow);
void hg_shares_release(hg_shares *shares, hg_request_flow *flow, uint64_t now_ns);
/* None of its flows is held. */
void hg_shares_forget_track(hg_shares *shares, const hg_track *track);

/* Goes through the flows that are held, from NULL to NULL. */
hg_request_flow *hg_shares_next(const hg_shares *shares, const hg_request_flow *flow);

void hg_shares_charge(hg_shares *shares, hg_request_flow *flow, size_t device, double cost_ns);

typedef bool hg_flow_test(const hg_request_flow *flow, const void *context);

/* Brings the device's clocks, and those who lag behind them, up to date. It comes before any of the rest. */
void hg_shares_advance(hg_shares *shares, size_t device, hg_flow_test *has_work, const void *context);
/* The one that goes next of those that pass the test, or NULL. */
hg_request_flow *hg_shares_choose(const hg_shares *shares, size_t device, hg_flow_test *may_run, const void *context);
/* Whether `other` is ahead of it by more than a grain. */
bool hg_shares_is_owed(const hg_shares *shares, size_t device, const hg_request_flow *flow,
                       const hg_request_flow *other);
/* Whether it has lately asked for less than its share. */
bool hg_shares_is_light(const hg_shares *shares, size_t device, const hg_request_flow *flow);
