/* The listening socket. */
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "server/http/loop.h"

static hg_status resolve(const char *address, struct addrinfo **out, hg_error *err) {
    const char *colon = strrchr(address, ':');
    size_t port;
    if (!colon || colon == address || !hg_http_parse_size(colon + 1, &port) || port > UINT16_MAX)
        return hg_fail(err, HG_INVALID, "expected HOST:PORT, such as 127.0.0.1:8000, 0.0.0.0:8000 or [::1]:8000");
    int brackets = address[0] == '[' && colon[-1] == ']';
    char host[NI_MAXHOST];
    snprintf(host, sizeof host, "%.*s", (int)(colon - address) - 2 * brackets, address + brackets);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int result = getaddrinfo(host, colon + 1, &hints, out);
    return result == 0 ? HG_OK : hg_fail(err, HG_INVALID, "%s", gai_strerror(result));
}

static hg_status bind_to(const struct addrinfo *address, int *out, hg_error *err) {
    const int on = 1;
    int listener = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0) return hg_fail(err, HG_IO, "%s", strerror(errno));
    /* Accepted sockets inherit TCP_NODELAY. */
    if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) ||
        setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) ||
        bind(listener, address->ai_addr, address->ai_addrlen) || listen(listener, SOMAXCONN)) {
        hg_error_set(err, "%s", strerror(errno));
        close(listener);
        return HG_IO;
    }
    *out = listener;
    return HG_OK;
}

static hg_status name_socket(int socket, char *text, size_t text_bytes, hg_error *err) {
    struct sockaddr_storage address = {0};
    socklen_t bytes = sizeof address;
    char host[NI_MAXHOST], port[NI_MAXSERV];
    if (getsockname(socket, (struct sockaddr *)&address, &bytes) ||
        getnameinfo((struct sockaddr *)&address, bytes, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV))
        return hg_fail(err, HG_IO, "the socket has no name");
    snprintf(text, text_bytes, address.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
    return HG_OK;
}

hg_status hg_http_listen(const char *address, int *socket, char *bound, size_t bound_bytes, hg_error *err) {
    struct addrinfo *found = NULL;
    hg_status status = resolve(address, &found, err);
    if (status == HG_OK) {
        /* Of a name with both kinds of address, such as localhost, IPv4 is the one that every client tries. */
        const struct addrinfo *chosen = found;
        while (chosen->ai_family != AF_INET && chosen->ai_next) chosen = chosen->ai_next;
        status = bind_to(chosen, socket, err);
        freeaddrinfo(found);
    }
    if (status == HG_OK) status = name_socket(*socket, bound, bound_bytes, err);
    return status == HG_OK ? HG_OK : hg_context(err, status, "cannot listen on %s", address);
}
