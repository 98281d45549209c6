#include "server/remote/peer.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "server/log.h"
#include "server/remote/greeting.h"

enum {
    SECOND_NS = 1000 * 1000 * 1000,
    MOST_DOUBLINGS = 6,
    PROBATION_S = 300,
    LINK_STALE_S = 30,
    /* A call may take its patience, and so many times what the link needs for its bytes. */
    LINK_MARGIN = 10,
    SLOWEST_BYTES_PER_S = 16 << 10,
    MOST_WATTS = 100000,
};

/* Of the weight of earlier calls in the watts, for each new one. */
static const double fade = 0.9;

static int take_reply(void *context, const void *data, size_t bytes) {
    hg_peer_call *call = context;
    if (bytes > call->reply_room - call->reply_bytes) return -1;
    if (call->reply) memcpy((char *)call->reply + call->reply_bytes, data, bytes);
    call->reply_bytes += bytes;
    return 0;
}

static helmgemm_client *connect_to(const hg_peer *peer) {
    enum { MOST_ERROR_BYTES = 64 << 10 };
    helmgemm_client *client = helmgemm_client_create(peer->address.url);
    helmgemm_client_set_key(client, peer->address.key);
    helmgemm_client_set_ca_file(client, peer->address.ca_file);
    helmgemm_client_set_reply_limit(client, MOST_ERROR_BYTES);
    return client;
}

/* The second limit is for a peer that trickles. */
static void set_limits(const hg_peer *peer, helmgemm_client *client, const hg_peer_call *call) {
    const double seconds = (double)call->payload_bytes / fmax(peer->link_bytes_per_s[HG_OUTWARD], SLOWEST_BYTES_PER_S) +
                           (double)call->reply_room / fmax(peer->link_bytes_per_s[HG_HOMEWARD], SLOWEST_BYTES_PER_S);
    const int patience_ms = peer->address.patience_ms;
    helmgemm_client_set_timeouts(client, patience_ms, patience_ms, patience_ms + (int)(LINK_MARGIN * seconds * 1000));
}

/* It becomes a label. */
static void keep_source(hg_peer_call *call, const char *source) {
    const bool is_plain = source && *source && !source[strspn(source, "abcdefghijklmnopqrstuvwxyz+")];
    snprintf(call->energy_source, sizeof call->energy_source, "%s", is_plain ? source : "unknown");
}

hg_status hg_peer_ask(hg_peer *peer, helmgemm_client **client, hg_peer_call *call, hg_error *err) {
    if (!*client) *client = connect_to(peer);
    set_limits(peer, *client, call);
    helmgemm_call *sent = helmgemm_call_create(*client, call->head ? "POST" : "GET", call->route);
    if (!sent) return hg_fail(err, HG_NO_MEMORY, "no memory for a call to %s", peer->name);
    if (call->head) {
        helmgemm_call_add_header(sent, "Content-Type", HG_REMOTE_CONTENT_TYPE);
        helmgemm_call_add_header(sent, "Expect", "");
        helmgemm_call_add_bytes(sent, call->head, call->head_bytes);
        helmgemm_call_add_bytes(sent, call->payload, call->payload_bytes);
    }
    call->reply_bytes = 0;
    helmgemm_call_set_sink(sent, take_reply, call);
    const helmgemm_status status = helmgemm_call_run(sent);
    call->http_status = helmgemm_call_http_status(sent);
    call->joules = helmgemm_call_joules(sent);
    keep_source(call, helmgemm_call_energy_source(sent));
    if (status == HELMGEMM_CANCELLED && call->http_status == 200)
        hg_error_set(err, "its reply is longer than %zu bytes", call->reply_room);
    else if (status != HELMGEMM_OK)
        hg_error_set(err, "%.400s", helmgemm_call_error(sent));
    helmgemm_call_destroy(sent);
    return status == HELMGEMM_OK ? HG_OK : status == HELMGEMM_INVALID ? HG_INVALID : HG_DEVICE;
}

void hg_peer_note_work(hg_peer *peer, const hg_peer_call *call, uint64_t busy_ns) {
    const double uj = fmin(fmax(call->joules * 1e6, 0), MOST_WATTS * (double)busy_ns / 1000);
    peer->energy_uj += (uint64_t)llround(uj);
    pthread_mutex_lock(&peer->lock);
    peer->recent_uj = fade * peer->recent_uj + uj;
    peer->recent_busy_ns = fade * peer->recent_busy_ns + (double)busy_ns;
    peer->watts = 1000 * peer->recent_uj / fmax(peer->recent_busy_ns, 1);
    memcpy(peer->energy_source, call->energy_source, sizeof peer->energy_source);
    pthread_mutex_unlock(&peer->lock);
}

bool hg_peer_squeezes(const hg_peer *peer, hg_direction direction) {
    if (peer->address.compression != HG_COMPRESS_IF_IT_PAYS) return peer->address.compression == HG_COMPRESS_ALWAYS;
    return peer->link_bytes_per_s[direction] < peer->squeezing_pays_below;
}

void hg_peer_lose(hg_peer *peer, const hg_error *why) {
    if (atomic_exchange(&peer->is_away, true)) return;
    hg_log(HG_LOG_WARNING, "%s is away, and its layers run on the CPU until it is back: %s", peer->name, why->text);
}

bool hg_vigil_is_due(hg_vigil *vigil, uint64_t now_ns) {
    if (!vigil->due_ns) {
        const bool is_relapse = vigil->found_ns && now_ns - vigil->found_ns < (uint64_t)PROBATION_S * SECOND_NS;
        vigil->setbacks = is_relapse ? (int)hg_min(vigil->setbacks + 1, MOST_DOUBLINGS) : 0;
        vigil->due_ns = now_ns + ((UINT64_C(1) << vigil->setbacks) - 1) * SECOND_NS;
    }
    return now_ns >= vigil->due_ns;
}

void hg_vigil_end(hg_vigil *vigil, uint64_t now_ns) { *vigil = (hg_vigil){vigil->setbacks, .found_ns = now_ns}; }

static bool sleeps_a_second(hg_peer *peer) {
    const struct timespec until = hg_timespec(hg_now_ns() + SECOND_NS);
    int result;
    do result = sem_clockwait(&peer->stop, CLOCK_MONOTONIC, &until);
    while (result != 0 && errno == EINTR);
    return result != 0;
}

/* A refusal, unlike silence, needs the operator, who is told of it once. */
static void look_for(hg_peer *peer, hg_vigil *vigil, hg_status *last) {
    if (!hg_vigil_is_due(vigil, hg_now_ns())) return;
    hg_peer_offer offer = peer->offer;
    hg_error err;
    const hg_status status = hg_greet(peer, &offer, &err);
    if (status != HG_OK && status != HG_DEVICE && status != *last)
        hg_log(HG_LOG_ERROR, "%s stays away: %s", peer->name, err.text);
    *last = status;
    if (status != HG_OK || hg_measure_link(peer, &err) != HG_OK) return;
    hg_vigil_end(vigil, hg_now_ns());
    peer->is_away = false;
    hg_log(HG_LOG_INFO, "%s is back", peer->name);
}

/* A link is timed again only while it is in use, and at a moment when none of our calls is on it. */
static void *watch(void *context) {
    hg_peer *peer = context;
    pthread_setname_np(pthread_self(), "hg-remote");
    hg_status greeting = HG_OK;
    hg_vigil vigil = {0};
    uint64_t measured_ns = hg_now_ns();
    while (sleeps_a_second(peer)) {
        const bool is_stale = peer->used_ns > measured_ns + (uint64_t)LINK_STALE_S * SECOND_NS;
        hg_error err;
        if (peer->is_away)
            look_for(peer, &vigil, &greeting);
        else if (!is_stale || peer->calls_under_way || hg_measure_link(peer, &err) != HG_OK)
            continue;
        measured_ns = hg_now_ns();
    }
    return NULL;
}

static hg_status read_energy(hg_meter *meter, uint64_t *total_uj, hg_error *err) {
    const hg_peer *peer = (hg_peer *)meter;
    *total_uj = peer->energy_uj;
    return peer->is_away ? hg_fail(err, HG_DEVICE, "%s is away", peer->address.url) : HG_OK;
}

hg_status hg_peer_init(hg_peer *peer, const hg_remote_address *address, const char *name, hg_error *err) {
    *peer = (hg_peer){.meter = {read_energy, "remote", .remote_watts = &peer->watts},
                      .address = *address,
                      .lock = PTHREAD_MUTEX_INITIALIZER};
    sem_init(&peer->stop, 0, 0);
    snprintf(peer->name, sizeof peer->name, "%s", name);
    snprintf(peer->meter.note, sizeof peer->meter.note, "its own ledger has its joules; here they stand apart");
    memcpy(peer->offer.device, address->device, sizeof address->device);
    HG_TRY(hg_measure_squeezing(&peer->squeezing_pays_below, err));
    hg_status status = hg_greet(peer, &peer->offer, err);
    if (status == HG_OK) status = hg_measure_link(peer, err);
    if (status == HG_DEVICE)
        hg_peer_lose(peer, err);
    else
        HG_TRY(status);
    peer->meter.busy_watts = peer->offer.watts;
    peer->has_watcher = pthread_create(&peer->watcher, NULL, watch, peer) == 0;
    return peer->has_watcher ? HG_OK : hg_fail(err, HG_NO_MEMORY, "no thread can be started");
}

void hg_peer_fini(hg_peer *peer) {
    if (peer->has_watcher) {
        sem_post(&peer->stop);
        helmgemm_client_cancel(peer->watcher_client);
        pthread_join(peer->watcher, NULL);
    }
    helmgemm_client_destroy(peer->watcher_client);
    sem_destroy(&peer->stop);
}
