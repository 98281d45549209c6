#include "server/http/listener.h"

#include <errno.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "server/http/exchange.h"

static hg_status resolve(const char *address, struct addrinfo **out, hg_error *err) {
    const char *colon = strrchr(address, ':');
    size_t port;
    if (!colon || colon == address || !hg_http_parse_size(colon + 1, &port) || port > UINT16_MAX)
        return hg_fail(err, HG_INVALID, "expected HOST:PORT, such as 127.0.0.1:8000 or [::]:8000, or unix:PATH");
    int brackets = address[0] == '[' && colon[-1] == ']';
    char host[NI_MAXHOST];
    snprintf(host, sizeof host, "%.*s", (int)(colon - address) - 2 * brackets, address + brackets);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int result = getaddrinfo(host, colon + 1, &hints, out);
    return result == 0 ? HG_OK : hg_fail(err, HG_INVALID, "%s", gai_strerror(result));
}

static hg_status fail_by_errno(hg_error *err) { return hg_fail(err, HG_IO, "%s", strerror(errno)); }

static hg_status bind_port(hg_listener *listener, const struct addrinfo *address, hg_error *err) {
    const int on = 1;
    listener->socket = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* Accepted sockets inherit TCP_NODELAY. */
    if (listener->socket < 0 || setsockopt(listener->socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) ||
        setsockopt(listener->socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) ||
        bind(listener->socket, address->ai_addr, address->ai_addrlen))
        return fail_by_errno(err);
    return HG_OK;
}

static hg_status name_port(hg_listener *listener, hg_error *err) {
    struct sockaddr_storage address = {0};
    socklen_t bytes = sizeof address;
    char host[INET6_ADDRSTRLEN + IF_NAMESIZE], port[NI_MAXSERV];
    if (getsockname(listener->socket, (struct sockaddr *)&address, &bytes) ||
        getnameinfo((struct sockaddr *)&address, bytes, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV))
        return hg_fail(err, HG_IO, "the socket has no name");
    snprintf(listener->address, sizeof listener->address, address.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host,
             port);
    listener->is_public = !hg_address_is_loopback(&address);
    return HG_OK;
}

static hg_status open_port(hg_listener *listener, const char *address, hg_error *err) {
    struct addrinfo *found;
    HG_TRY(resolve(address, &found, err));
    /* Of a name with both kinds of address, such as localhost, IPv4 is the one that every client tries. */
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next) chosen = chosen->ai_next;
    hg_status status = bind_port(listener, chosen, err);
    freeaddrinfo(found);
    return status == HG_OK ? name_port(listener, err) : status;
}

/* A process that was killed leaves its socket behind. */
static void remove_if_abandoned(const struct sockaddr_un *address) {
    struct stat file;
    if (lstat(address->sun_path, &file) || !S_ISSOCK(file.st_mode)) return;
    const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0) return;
    if (connect(probe, (const struct sockaddr *)address, sizeof *address) && errno == ECONNREFUSED)
        unlink(address->sun_path);
    close(probe);
}

static hg_status open_path(hg_listener *listener, const char *path, int type, hg_error *err) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!*path || strlen(path) >= sizeof address.sun_path)
        return hg_fail(err, HG_INVALID, "expected a path of 1 to %zu bytes", sizeof address.sun_path - 1);
    memcpy(address.sun_path, path, strlen(path));
    remove_if_abandoned(&address);
    listener->socket = socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener->socket < 0 || bind(listener->socket, (struct sockaddr *)&address, sizeof address))
        return fail_by_errno(err);
    listener->is_unix = true;
    snprintf(listener->address, sizeof listener->address, HG_UNIX_PREFIX "%s", address.sun_path);
    return chmod(path, DEFFILEMODE) ? fail_by_errno(err) : HG_OK;
}

static hg_status listen_or_close(hg_listener *listener, hg_status status, const char *address, hg_error *err) {
    if (status == HG_OK && listen(listener->socket, SOMAXCONN)) status = fail_by_errno(err);
    if (status == HG_OK) return HG_OK;
    hg_listener_close(listener);
    return hg_context(err, status, "cannot listen on %s", address);
}

hg_status hg_listener_open(hg_listener *listener, const char *address, hg_error *err) {
    *listener = (hg_listener){.socket = -1};
    hg_status status = strncmp(address, HG_UNIX_PREFIX, strlen(HG_UNIX_PREFIX)) == 0
                           ? open_path(listener, address + strlen(HG_UNIX_PREFIX), SOCK_STREAM, err)
                           : open_port(listener, address, err);
    return listen_or_close(listener, status, address, err);
}

hg_status hg_listener_open_packets(hg_listener *listener, const char *path, hg_error *err) {
    *listener = (hg_listener){.socket = -1};
    return listen_or_close(listener, open_path(listener, path, SOCK_SEQPACKET, err), path, err);
}

void hg_listener_close(hg_listener *listener) {
    if (listener->socket < 0) return;
    if (listener->is_unix) unlink(listener->address + strlen(HG_UNIX_PREFIX));
    close(listener->socket);
    listener->socket = -1;
}
