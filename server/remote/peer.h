/* The near side's view of a far server: what it offers, how fast the link is, and whether it is there. A thread of its
 * own looks for it while it is away. Safe from any thread. */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "clients/library/helmgemm.h"
#include "gemm/meter.h"
#include "server/remote/address.h"
#include "server/remote/protocol.h"
#include "store/row.h"

typedef enum { HG_OUTWARD, HG_HOMEWARD, HG_DIRECTIONS } hg_direction;

typedef struct {
    char device[16], description[128];
    unsigned precisions;
    size_t memory_bytes;
    double watts; /* above idle, when all of it is busy */
    bool verifies;
} hg_peer_offer;

typedef struct {
    hg_meter meter; /* first, so that a device's meter leads here. It reads the joules that the peer has reported */
    hg_remote_address address;
    char name[16];
    hg_peer_offer offer; /* as it was at the start; zeroed but for the device's name if the peer was away then */

    atomic_bool is_away;
    _Atomic double link_bytes_per_s[HG_DIRECTIONS];
    double squeezing_pays_below; /* bytes a second */
    _Atomic int calls_under_way;
    _Atomic uint64_t used_ns;

    _Atomic uint64_t steps, absences, weight_bytes, wire_bytes[HG_DIRECTIONS], f32_bytes[HG_DIRECTIONS], energy_uj;
    _Atomic double watts, best_rates[HG_PRECISION_COUNT];

    pthread_mutex_t lock; /* of these three */
    double recent_uj, recent_busy_ns;
    char energy_source[HG_ROW_SOURCE_BYTES];

    helmgemm_client *watcher_client;
    pthread_t watcher;
    sem_t stop;
    atomic_bool has_watcher;
} hg_peer;

/* A peer that cannot be reached is only away. One that refuses the key, is no helmgemm, lacks the device or does
 * not verify when it must is a failure. Finish it on failure too. */
HG_MUST_CHECK hg_status hg_peer_init(hg_peer *peer, const hg_remote_address *address, const char *name, hg_error *err);
void hg_peer_fini(hg_peer *peer);

/* When a lost peer is looked for: at once, or later each time if it keeps failing soon after it is found. Since it may
 * answer a greeting and yet stall every step, this is what spares requests its patience. It starts as zeros. */
typedef struct {
    int setbacks;
    uint64_t found_ns, due_ns;
} hg_vigil;

/* Asked while the peer is away. */
bool hg_vigil_is_due(hg_vigil *vigil, uint64_t now_ns);
void hg_vigil_end(hg_vigil *vigil, uint64_t now_ns);

/* Logs why, once, and has it looked for. */
void hg_peer_lose(hg_peer *peer, const hg_error *why);
bool hg_peer_squeezes(const hg_peer *peer, hg_direction direction);

/* One request to the peer, and its reply. */
typedef struct {
    const char *route;
    const void *head, *payload; /* with no head it is a GET */
    size_t head_bytes, payload_bytes;
    void *reply; /* or NULL, to drop it */
    size_t reply_room;

    size_t reply_bytes;
    int http_status; /* or 0 */
    double joules;
    char energy_source[HG_ROW_SOURCE_BYTES];
} hg_peer_call;

/* `client`, which may start as NULL, is the caller's to destroy. HG_DEVICE unless the reply is a 200 that fits. */
HG_MUST_CHECK hg_status hg_peer_ask(hg_peer *peer, helmgemm_client **client, hg_peer_call *call, hg_error *err);
/* Counts the energy of a call for which the peer was busy so long. */
void hg_peer_note_work(hg_peer *peer, const hg_peer_call *call, uint64_t busy_ns);
