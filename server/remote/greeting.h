/* What the near side finds out before it uses a peer. These use the peer's `watcher_client`. */
#pragma once

#include "server/remote/peer.h"

/* Fills the offer for the device that it names, or if it names none, for the one that the peer would lend. HG_DEVICE
 * if the peer may yet answer; any other failure needs the operator. */
HG_MUST_CHECK hg_status hg_greet(hg_peer *peer, hg_peer_offer *offer, hg_error *err);
/* The same from the peer's answer. */
HG_MUST_CHECK hg_status hg_offer_read(const char *json, size_t bytes, hg_peer_offer *offer, hg_error *err);

/* Sets the peer's rate in each direction. */
HG_MUST_CHECK hg_status hg_measure_link(hg_peer *peer, hg_error *err);

/* The rate of a link on which compressing activations costs this machine as much time as it saves. */
HG_MUST_CHECK hg_status hg_measure_squeezing(double *bytes_per_s, hg_error *err);
