#include "server/remote/greeting.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/mix.h"
#include "base/utf8.h"

enum {
    MOST_OFFER_BYTES = 16 << 10,
    FIRST_LINK_BYTES = 16 << 10,
    ENOUGH_LINK_NS = 20 * 1000 * 1000,
    TIMINGS = 3,
    SAMPLE_BYTES = 64 << 10,
    MOST_WATTS = 100000,
};

static void copy_printable(char *to, size_t room, const char *text) {
    snprintf(to, room, "%s", text);
    hg_utf8_repair(to);
    for (; *to; to++)
        if ((unsigned char)*to < ' ' || *to == '\x7f') *to = ' ';
}

static hg_status read_device(json_t *device, hg_peer_offer *offer, hg_error *err) {
    const char *name, *description;
    json_t *precisions;
    double memory_bytes;
    if (json_unpack(device, "{s:s,s:s,s:o,s:F,s:F}", "name", &name, "description", &description, "precisions",
                    &precisions, "memory_bytes", &memory_bytes, "watts", &offer->watts) != 0 ||
        memory_bytes < 0 || offer->watts < 0 || offer->watts > MOST_WATTS)
        return hg_fail(err, HG_UNSUPPORTED, "its device is not described as it should be");
    copy_printable(offer->device, sizeof offer->device, name);
    copy_printable(offer->description, sizeof offer->description, description);
    offer->memory_bytes = (size_t)fmin(memory_bytes, 0x1p50);
    offer->verifies = json_is_true(json_object_get(device, "verifies"));
    offer->precisions = 0;
    for (size_t i = 0; i < json_array_size(precisions); i++) {
        const char *text = json_string_value(json_array_get(precisions, i));
        hg_precision precision;
        if (text && hg_precision_parse(text, &precision)) offer->precisions |= 1u << precision;
    }
    return offer->precisions ? HG_OK : hg_fail(err, HG_UNSUPPORTED, "its device has no precision that is known here");
}

static hg_status read_offer(json_t *root, hg_peer_offer *offer, hg_error *err) {
    json_t *devices;
    double version;
    const char *usual;
    if (json_unpack(root, "{s:F,s:s,s:o}", "version", &version, "default", &usual, "devices", &devices) != 0)
        return hg_fail(err, HG_UNSUPPORTED, "it does not answer as helmgemm does");
    if (version != HG_REMOTE_VERSION)
        return hg_fail(err, HG_UNSUPPORTED, "it speaks version %g, and this release %d", version, HG_REMOTE_VERSION);
    const char *wanted = *offer->device ? offer->device : usual;
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(devices, i), "name"));
        if (name && strcmp(name, wanted) == 0) return read_device(json_array_get(devices, i), offer, err);
    }
    return hg_fail(err, HG_NOT_FOUND, "it has no device '%.16s'", wanted);
}

hg_status hg_offer_read(const char *json, size_t bytes, hg_peer_offer *offer, hg_error *err) {
    json_t *root = json_loadb(json, bytes, 0, NULL);
    const hg_status status = read_offer(root, offer, err);
    json_decref(root);
    return status;
}

hg_status hg_greet(hg_peer *peer, hg_peer_offer *offer, hg_error *err) {
    char json[MOST_OFFER_BYTES];
    hg_peer_call call = {HG_REMOTE_DEVICES_ROUTE, .reply = json, .reply_room = sizeof json};
    const hg_status status = hg_peer_ask(peer, &peer->watcher_client, &call, err);
    if (call.http_status == 404) return hg_fail(err, HG_UNSUPPORTED, "it lends no devices, or is no helmgemm");
    if (call.http_status == 401 || call.http_status == 403) return HG_INVALID;
    HG_TRY(status);
    HG_TRY(hg_offer_read(json, call.reply_bytes, offer, err));
    if (offer->verifies || !peer->address.must_verify) return HG_OK;
    return hg_fail(err, HG_UNSUPPORTED, "it does not check its GEMMs; start it with --verify too");
}

static hg_status time_transfer(hg_peer *peer, hg_direction direction, const void *zeros, uint32_t bytes, double *ns,
                               hg_error *err) {
    const hg_link_head head = {HG_REMOTE_MAGIC, direction == HG_HOMEWARD ? bytes : 0};
    hg_peer_call call = {HG_REMOTE_LINK_ROUTE,          &head, zeros, sizeof head, bytes - head.reply_bytes,
                         .reply_room = head.reply_bytes};
    *ns = INFINITY;
    for (int i = 0; i < TIMINGS; i++) {
        const uint64_t start_ns = hg_now_ns();
        HG_TRY(hg_peer_ask(peer, &peer->watcher_client, &call, err));
        *ns = fmin(*ns, (double)(hg_now_ns() - start_ns));
    }
    return call.reply_bytes == head.reply_bytes ? HG_OK : hg_fail(err, HG_DEVICE, "its reply is too short");
}

/* A round trip's time is taken off, for compressing does nothing about that. */
static hg_status time_link(hg_peer *peer, const void *zeros, hg_error *err) {
    double empty_ns;
    HG_TRY(time_transfer(peer, HG_OUTWARD, zeros, 0, &empty_ns, err));
    for (hg_direction direction = 0; direction < HG_DIRECTIONS; direction++) {
        double ns = 0;
        uint32_t bytes = FIRST_LINK_BYTES / 4;
        while (bytes < HG_MOST_LINK_BYTES && ns - empty_ns < ENOUGH_LINK_NS)
            HG_TRY(time_transfer(peer, direction, zeros, bytes *= 4, &ns, err));
        peer->link_bytes_per_s[direction] = 1e9 * bytes / fmax(ns - empty_ns, ns / 16);
    }
    return HG_OK;
}

hg_status hg_measure_link(hg_peer *peer, hg_error *err) {
    void *zeros = calloc(1, HG_MOST_LINK_BYTES);
    if (!zeros) return hg_fail(err, HG_NO_MEMORY, "no memory to time the link");
    const hg_status status = time_link(peer, zeros, err);
    free(zeros);
    return status;
}

hg_status hg_measure_squeezing(double *bytes_per_s, hg_error *err) {
    uint8_t *sample = malloc((size_t)3 * SAMPLE_BYTES);
    if (!sample) return hg_fail(err, HG_NO_MEMORY, "no memory to time compression");
    uint8_t *squeezed = sample + SAMPLE_BYTES, *restored = squeezed + SAMPLE_BYTES;
    /* Like bytes after a ReLU: half are zero, and of the rest the small are commoner. */
    for (uint64_t i = 0; i < SAMPLE_BYTES; i++) {
        const uint64_t bits = hg_mix_bits((i + 1) * HG_MIX_STEP);
        sample[i] = (uint8_t)hg_max((int64_t)(bits & 0xff) - (int64_t)(bits >> 8 & 0xff), 0);
    }
    hg_status status = HG_OK;
    *bytes_per_s = 0;
    for (int i = 0; i < TIMINGS && status == HG_OK; i++) {
        const uint64_t start_ns = hg_clock_ns(CLOCK_THREAD_CPUTIME_ID);
        const size_t bytes = hg_squeeze(sample, SAMPLE_BYTES, 1, NULL, squeezed);
        status = hg_unsqueeze(squeezed, bytes, 1, NULL, restored, SAMPLE_BYTES, err);
        const double ns = (double)(hg_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns);
        *bytes_per_s = fmax(*bytes_per_s, 1e9 * (double)(SAMPLE_BYTES - bytes) / fmax(ns, 1));
    }
    free(sample);
    return status;
}
