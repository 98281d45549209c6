/* Where connections come in: the server's listeners, its certificate, and accepting within the limit. */
#include <errno.h>
#include <openssl/ssl.h>

#include "base/clock.h"
#include "server/http/loop.h"

enum { ACCEPTS_PER_TURN = 64, ACCEPT_RETRY_MS = 20, EVICTABLE_AFTER_NS = 1000000000 };

/* It waits for a request's head, or for the end of one that is refused. */
static bool is_idle(const hg_http_connection *connection) {
    const hg_http_reader *reader = connection->call ? &connection->call->reader : NULL;
    if (connection->phase == HG_HTTP_LINGERING) return true;
    return connection->phase == HG_HTTP_RECEIVING &&
           (!reader || reader->progress == HG_HTTP_READING_HEAD || reader->turn_away);
}

/* It waits for its client to send or to read. */
static bool awaits_client(const hg_http_connection *connection) { return connection->phase != HG_HTTP_HANDLING; }

/* Closes the connection that has waited longest, if that is long enough to be no race. */
static bool evict_connection(hg_http_server *server, bool (*is_evictable)(const hg_http_connection *)) {
    hg_http_connection *oldest = NULL, *each;
    uint64_t oldest_ns = hg_now_ns() - EVICTABLE_AFTER_NS;
    LIST_FOREACH(each, &server->connections, link) {
        if (each->waiting_since_ns > oldest_ns || !is_evictable(each)) continue;
        oldest = each;
        oldest_ns = each->waiting_since_ns;
    }
    if (oldest) hg_http_connection_close(oldest);
    return oldest != NULL;
}

static void open_connection(const hg_http_door *door, int socket, const struct sockaddr_storage *peer) {
    hg_http_server *server = door->server;
    hg_transport transport;
    pthread_mutex_lock(&server->tls_lock);
    const bool is_open = hg_transport_open(&transport, socket, door->has_tls ? server->tls : NULL);
    pthread_mutex_unlock(&server->tls_lock);
    if (is_open)
        hg_http_connection_open(server, transport, peer);
    else
        hg_transport_close(&transport);
}

/* Returns the error that stopped it, or zero. */
static int accept_connections(const hg_http_door *door, size_t most) {
    const hg_http_server *server = door->server;
    for (size_t i = 0; i < most && server->connection_count < server->site.options.max_connections; i++) {
        struct sockaddr_storage peer;
        int socket = accept4(door->listener.socket, (struct sockaddr *)&peer, &(socklen_t){sizeof peer},
                             SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (socket < 0) return errno;
        open_connection(door, socket, &peer);
    }
    return 0;
}

static void on_acceptable(evutil_socket_t listener, short what, void *context) {
    (void)listener, (void)what;
    const hg_http_door *door = context;
    hg_http_server *server = door->server;
    const size_t count_before = server->connection_count;
    if (accept_connections(door, ACCEPTS_PER_TURN) == EAGAIN || server->connection_count > count_before) return;
    if (evict_connection(server, is_idle) || evict_connection(server, awaits_client)) return;
    /* Out of connections or descriptors: newcomers wait in the kernel's backlog, and the loop does not spin. */
    event_del(door->acceptable);
    hg_http_set_timer(server->accept_timer, ACCEPT_RETRY_MS);
}

void hg_http_resume_accepting(hg_http_server *server) {
    event_del(server->accept_timer);
    for (size_t i = 0; i < server->door_count; i++) event_add(server->doors[i].acceptable, NULL);
}

static void on_accept_timer(evutil_socket_t none, short what, void *server) {
    (void)none, (void)what;
    hg_http_resume_accepting(server);
}

static bool skip_scheme(const char **address, const char *scheme) {
    const bool has_scheme = strncmp(*address, scheme, strlen(scheme)) == 0;
    if (has_scheme) *address += strlen(scheme);
    return has_scheme;
}

static hg_status open_door(hg_http_server *server, const char *address, hg_error *err) {
    if (skip_scheme(&address, "https://") && !server->tls)
        return hg_fail(err, HG_INVALID, "https://%s needs a certificate: see --tls-cert", address);
    const bool is_plain = skip_scheme(&address, "http://");
    hg_http_door *door = &server->doors[server->door_count];
    HG_TRY(hg_listener_open(&door->listener, address, err));
    server->door_count++;
    door->server = server;
    door->has_tls = server->tls && !is_plain && !door->listener.is_unix;
    const char *scheme = door->has_tls ? "https://" : "http://";
    stpcpy(stpcpy(door->url, door->listener.is_unix ? "" : scheme), door->listener.address);
    door->acceptable = event_new(server->base, door->listener.socket, EV_READ | EV_PERSIST, on_acceptable, door);
    if (door->acceptable && event_add(door->acceptable, NULL) == 0) return HG_OK;
    return hg_fail(err, HG_NO_MEMORY, "out of memory for the event loop");
}

hg_status hg_http_load_certificate(hg_http_server *server, hg_error *err) {
    const hg_http_options *options = &server->site.options;
    if (!options->certificate_path) return HG_OK;
    SSL_CTX *fresh;
    HG_TRY(hg_tls_load(options->certificate_path, options->key_path ? options->key_path : options->certificate_path,
                       &fresh, err));
    pthread_mutex_lock(&server->tls_lock);
    SSL_CTX_free(server->tls); /* each connection holds the one that it was opened with */
    server->tls = fresh;
    pthread_mutex_unlock(&server->tls_lock);
    return HG_OK;
}

hg_status hg_http_open_doors(hg_http_server *server, hg_error *err) {
    const hg_http_options *options = &server->site.options;
    if (options->key_path && !options->certificate_path)
        return hg_fail(err, HG_INVALID, "a TLS key needs its certificate: see --tls-cert");
    HG_TRY(hg_http_load_certificate(server, err));
    server->accept_timer = evtimer_new(server->base, on_accept_timer, server);
    if (!server->accept_timer) return hg_fail(err, HG_NO_MEMORY, "out of memory for the event loop");
    for (size_t i = 0; i < HG_HTTP_MAX_LISTENERS && options->listen[i]; i++)
        HG_TRY(open_door(server, options->listen[i], err));
    return HG_OK;
}

void hg_http_close_doors(hg_http_server *server) {
    for (size_t i = 0; i < server->door_count; i++) accept_connections(&server->doors[i], SOMAXCONN);
    event_del(server->accept_timer);
    for (size_t i = 0; i < server->door_count; i++) {
        event_del(server->doors[i].acceptable);
        hg_listener_close(&server->doors[i].listener);
    }
}

void hg_http_free_doors(hg_http_server *server) {
    for (size_t i = 0; i < server->door_count; i++) {
        if (server->doors[i].acceptable) event_free(server->doors[i].acceptable);
        hg_listener_close(&server->doors[i].listener);
    }
    if (server->accept_timer) event_free(server->accept_timer);
    SSL_CTX_free(server->tls);
}

const char *hg_http_address(const hg_http_server *server, size_t index) {
    return index < server->door_count ? server->doors[index].url : NULL;
}

bool hg_http_is_public(const hg_http_server *server) {
    for (size_t i = 0; i < server->door_count; i++)
        if (server->doors[i].listener.is_public) return true;
    return false;
}
