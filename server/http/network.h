/* A range of IP addresses, or all peers of Unix sockets. IPv4 is held as IPv6 maps it, so it matches on a socket of
 * either kind. */
#pragma once

#include <stdbool.h>

#include "base/status.h"

typedef struct {
    uint8_t address[16];
    size_t prefix_bits;
    bool is_unix;
} hg_network;

struct sockaddr_storage;

/* "10.0.0.7", "10.0.0.0/8", "::1", "fd00::/8" or "unix". */
HG_MUST_CHECK hg_status hg_network_parse(const char *text, hg_network *out, hg_error *err);
bool hg_network_has(const hg_network *network, const struct sockaddr_storage *peer);
bool hg_address_is_loopback(const struct sockaddr_storage *address);
