/* A layer that the near side has placed on a peer. Safe from any thread. */
#pragma once

#include "server/remote/image.h"
#include "server/remote/peer.h"

/* Calls under way at once: one travels out while one is computed and one comes home. */
enum { HG_LANES = 3 };

/* One thread at a time has them. Each starts as NULL. */
typedef struct {
    helmgemm_client *clients[HG_LANES];
} hg_lines;

void hg_lines_fini(hg_lines *lines);

typedef struct {
    hg_packed base;
    hg_layer_image image;
    hg_digest digest, *piece_digests;

    pthread_mutex_t lock; /* of sending it, and of the rest */
    hg_packed *stand_in;  /* on the CPU, while the peer is away; or NULL */
    size_t stand_in_users;
} hg_remote_layer;

/* Keeps the weights, and sends nothing. */
HG_MUST_CHECK hg_status hg_remote_layer_create(const hg_weights *weights, hg_precision precision, const char *device,
                                               hg_remote_layer **out, hg_error *err);
void hg_remote_layer_destroy(hg_remote_layer *layer, hg_device *cpu);

/* Sees that the peer has it, and sends the pieces that it lacks. HG_UNSUPPORTED if its device declines the layer,
 * HG_NO_MEMORY if it has no room for it, and otherwise HG_DEVICE. `made` may be NULL. */
HG_MUST_CHECK hg_status hg_remote_layer_send(hg_remote_layer *layer, hg_peer *peer, hg_lines *lines, hg_packed *made,
                                             hg_error *err);

/* Runs the step on the CPU's queue, for which it packs the layer if it must. */
HG_MUST_CHECK hg_status hg_remote_layer_run_here(hg_remote_layer *layer, const hg_step *step, hg_queue *cpu_queue,
                                                 hg_memory_budget *budget, uint64_t *busy_ns, hg_error *err);
/* Frees what that packed, unless it is in use. */
void hg_remote_layer_dismiss_stand_in(hg_remote_layer *layer, hg_device *cpu);
