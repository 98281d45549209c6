/* The packed weights and resident constants of one model, which its engines share. Each lasts for as long as it has a
 * user. Safe from any thread. */
#pragma once

#include <pthread.h>

#include "gemm/device.h"

typedef struct {
    hg_device *device;
    bool is_layer;
    int32_t index; /* of the layer, or of the value */
    hg_precision precision;
    uint64_t calibration_id; /* or 0 */
} hg_holding_key;

typedef struct hg_holding {
    hg_holding_key key;
    void *data; /* a layer's hg_packed, or a value's elements */
    size_t bytes, users;
    struct hg_holding *next;
} hg_holding;

enum { HG_HOLDING_BUCKETS = 256 };

/* Ready when all but the lock is zeroed. */
typedef struct {
    pthread_mutex_t lock;
    hg_holding *buckets[HG_HOLDING_BUCKETS];
} hg_holdings;

/* Becomes a user of it. NULL if there is none. */
hg_holding *hg_holdings_share(hg_holdings *holdings, hg_holding_key key);
/* Takes `data`, on failure too, and becomes its first user. */
HG_MUST_CHECK hg_status hg_holdings_add(hg_holdings *holdings, hg_holding_key key, void *data, size_t bytes,
                                        hg_holding **out, hg_error *err);
/* Accepts NULL. */
void hg_holdings_leave(hg_holdings *holdings, hg_holding *holding);
