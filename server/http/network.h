/* A range of IP addresses. IPv4 is held as IPv6 maps it, so it matches on a socket of either kind. */
#pragma once

#include <stdbool.h>

#include "base/status.h"

typedef struct {
    uint8_t address[16];
    size_t prefix_bits;
} hg_network;

struct sockaddr_storage;

/* "10.0.0.7", "10.0.0.0/8", "::1" or "fd00::/8". */
HG_MUST_CHECK hg_status hg_network_parse(const char *text, hg_network *out, hg_error *err);
bool hg_network_has(const hg_network *network, const struct sockaddr_storage *peer);
