#include "models/run/holdings.h"

#include <stdlib.h>

static hg_holding **bucket_of(hg_holdings *holdings, hg_holding_key key) {
    return &holdings->buckets[key.index % HG_HOLDING_BUCKETS];
}

static bool is_same(hg_holding_key a, hg_holding_key b) {
    return a.device == b.device && a.is_layer == b.is_layer && a.index == b.index && a.precision == b.precision &&
           a.calibration_id == b.calibration_id;
}

static void release(hg_holding_key key, void *data, size_t bytes) {
    if (key.is_layer)
        key.device->ops->release_packed(key.device, data);
    else
        key.device->ops->release(key.device, data, bytes);
}

hg_holding *hg_holdings_share(hg_holdings *holdings, hg_holding_key key) {
    pthread_mutex_lock(&holdings->lock);
    hg_holding *holding = *bucket_of(holdings, key);
    while (holding && !is_same(holding->key, key)) holding = holding->next;
    if (holding) holding->users++;
    pthread_mutex_unlock(&holdings->lock);
    return holding;
}

hg_status hg_holdings_add(hg_holdings *holdings, hg_holding_key key, void *data, size_t bytes, hg_holding **out,
                          hg_error *err) {
    hg_holding *holding = *out = malloc(sizeof *holding);
    if (!holding) {
        release(key, data, bytes);
        return hg_fail(err, HG_NO_MEMORY, "out of memory for an engine");
    }
    pthread_mutex_lock(&holdings->lock);
    hg_holding **bucket = bucket_of(holdings, key);
    *holding = (hg_holding){key, data, bytes, .users = 1, .next = *bucket};
    *bucket = holding;
    pthread_mutex_unlock(&holdings->lock);
    return HG_OK;
}

void hg_holdings_leave(hg_holdings *holdings, hg_holding *holding) {
    if (!holding) return;
    pthread_mutex_lock(&holdings->lock);
    const bool is_last = --holding->users == 0;
    hg_holding **link = bucket_of(holdings, holding->key);
    while (*link != holding) link = &(*link)->next;
    if (is_last) *link = holding->next;
    pthread_mutex_unlock(&holdings->lock);
    if (!is_last) return;
    release(holding->key, holding->data, holding->bytes);
    free(holding);
}
