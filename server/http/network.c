#include "server/http/network.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "server/http/exchange.h"

enum { ADDRESS_BITS = 128, IPV4_BITS = 32 };

static void map_ipv4(const struct in_addr *ipv4, uint8_t address[16]) {
    static const uint8_t prefix[12] = {[10] = 0xff, [11] = 0xff};
    memcpy(address, prefix, sizeof prefix);
    memcpy(address + sizeof prefix, ipv4, sizeof *ipv4);
}

hg_status hg_network_parse(const char *text, hg_network *out, hg_error *err) {
    *out = (hg_network){.is_unix = strcmp(text, "unix") == 0};
    if (out->is_unix) return HG_OK;
    char host[INET6_ADDRSTRLEN + 1];
    size_t length = strcspn(text, "/");
    snprintf(host, sizeof host, "%.*s", (int)length, text);
    struct in_addr ipv4;
    bool is_ipv4 = inet_pton(AF_INET, host, &ipv4) == 1;
    if (is_ipv4) map_ipv4(&ipv4, out->address);
    size_t most_bits = is_ipv4 ? IPV4_BITS : ADDRESS_BITS, bits = most_bits;
    if ((!is_ipv4 && inet_pton(AF_INET6, host, out->address) != 1) ||
        (text[length] && !hg_http_parse_size(text + length + 1, &bits)) || bits > most_bits)
        return hg_fail(err, HG_INVALID,
                       "expected an address or a range, such as 127.0.0.1, 10.0.0.0/8 or fd00::/8, or unix");
    out->prefix_bits = ADDRESS_BITS - most_bits + bits;
    return HG_OK;
}

bool hg_network_has(const hg_network *network, const struct sockaddr_storage *peer) {
    if (network->is_unix) return peer->ss_family == AF_UNIX;
    uint8_t address[16];
    if (peer->ss_family == AF_INET)
        map_ipv4(&((const struct sockaddr_in *)peer)->sin_addr, address);
    else if (peer->ss_family == AF_INET6)
        memcpy(address, &((const struct sockaddr_in6 *)peer)->sin6_addr, sizeof address);
    else
        return false;
    for (size_t bit = 0; bit < network->prefix_bits; bit++)
        if ((address[bit / 8] ^ network->address[bit / 8]) << bit % 8 & 0x80) return false;
    return true;
}

bool hg_address_is_loopback(const struct sockaddr_storage *address) {
    static const hg_network ipv4 = {{[10] = 0xff, 0xff, 127}, .prefix_bits = ADDRESS_BITS - IPV4_BITS + 8};
    static const hg_network ipv6 = {{[15] = 1}, .prefix_bits = ADDRESS_BITS};
    return hg_network_has(&ipv4, address) || hg_network_has(&ipv6, address);
}
