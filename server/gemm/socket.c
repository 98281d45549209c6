#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/gemm/office.h"
#include "server/gemm/socket_parts.h"
#include "server/log.h"

/* A connection has two descriptors, and HTTP and the ledger need theirs. A party gets a share of the connections, and
 * may have a share of the memory budget's size mapped. */
enum { MOST_CONNECTIONS = 1024, DESCRIPTOR_SHARE = 8, CONNECTION_SHARE = 8, MAPPING_SHARE = 2 };
enum { STACK_BYTES = 256 << 10, ACCEPT_PAUSE_MS = 100 };

typedef struct {
    size_t count, party_count, party_bytes;
} census;

/* Of all connections but this one. With the mutex. */
static census count_others(const hg_gemm_connection *connection, const char *party, bool is_greeted) {
    census found = {0};
    for (const hg_gemm_connection *each = connection->owner->connections; each; each = each->next) {
        if (each == connection) continue;
        found.count++;
        if (each->is_greeted == is_greeted && strcmp(each->party, party) == 0)
            found.party_count++, found.party_bytes += each->claimed_bytes;
    }
    return found;
}

static hg_status take_seat(hg_gemm_connection *connection, const char *party, bool is_greeted, hg_error *err) {
    const size_t most = connection->owner->max_connections, party_most = hg_divide_up((int64_t)most, CONNECTION_SHARE);
    const census others = count_others(connection, party, is_greeted);
    if (others.party_count >= party_most)
        return hg_fail(err, HG_BUSY, "%.100s has %zu connections to the GEMM socket, which is its limit", party,
                       party_most);
    if (others.count >= most) return hg_fail(err, HG_BUSY, "the GEMM socket has its limit of %zu connections", most);
    snprintf(connection->party, sizeof connection->party, "%s", party);
    connection->is_greeted = is_greeted;
    return HG_OK;
}

hg_status hg_gemm_socket_join_party(hg_gemm_connection *connection, const char *tenant, hg_error *err) {
    pthread_mutex_lock(&connection->owner->mutex);
    const hg_status status = take_seat(connection, tenant, true, err);
    pthread_mutex_unlock(&connection->owner->mutex);
    return status;
}

hg_status hg_gemm_socket_claim_bytes(hg_gemm_connection *connection, size_t bytes, hg_error *err) {
    hg_gemm_socket *owner = connection->owner;
    const size_t most_bytes = hg_service_budget(owner->service)->limit_bytes / MAPPING_SHARE;
    pthread_mutex_lock(&owner->mutex);
    const size_t other_bytes = count_others(connection, connection->party, true).party_bytes;
    const bool fits = bytes <= most_bytes - other_bytes;
    if (fits) {
        hg_service_gemm_office(owner->service)->mapped_bytes += bytes - connection->claimed_bytes;
        connection->claimed_bytes = bytes;
    }
    pthread_mutex_unlock(&owner->mutex);
    if (fits) return HG_OK;
    return hg_fail(err, HG_NO_MEMORY,
                   "a tenant may share %zu bytes: this memory has %zu, and its other connections %zu", most_bytes,
                   bytes, other_bytes);
}

static void close_connection(hg_gemm_connection *connection) {
    hg_gemm_socket *owner = connection->owner;
    close(connection->descriptor);
    if (connection->wake >= 0) close(connection->wake);
    pthread_mutex_lock(&owner->mutex);
    hg_gemm_connection **link = &owner->connections;
    while (*link != connection) link = &(*link)->next;
    *link = connection->next;
    hg_service_gemm_office(owner->service)->connections--;
    hg_service_gemm_office(owner->service)->mapped_bytes -= connection->claimed_bytes;
    free(connection);
    pthread_cond_signal(&owner->has_closed);
    pthread_mutex_unlock(&owner->mutex);
}

static void *run_connection(void *connection) {
    hg_gemm_connection_serve(connection);
    close_connection(connection);
    return NULL;
}

static hg_status start_connection(hg_gemm_connection *connection, hg_error *err) {
    connection->wake = eventfd(0, EFD_CLOEXEC);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    const int error =
        connection->wake < 0 ? errno : pthread_create(&(pthread_t){0}, &attributes, run_connection, connection);
    pthread_attr_destroy(&attributes);
    return error ? hg_fail(err, HG_BUSY, "the server cannot take another connection: %s", strerror(error)) : HG_OK;
}

static void take_connection(hg_gemm_socket *owner, int descriptor) {
    struct ucred peer;
    hg_gemm_connection *connection = malloc(sizeof *connection);
    if (!connection || getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer})) {
        free(connection);
        close(descriptor);
        return;
    }
    *connection = (hg_gemm_connection){.owner = owner, .descriptor = descriptor, .wake = -1};
    snprintf(connection->user, sizeof connection->user, "uid-%u", peer.uid);
    hg_error err;
    pthread_mutex_lock(&owner->mutex);
    connection->next = owner->connections, owner->connections = connection;
    hg_service_gemm_office(owner->service)->connections++;
    hg_status status = take_seat(connection, connection->user, false, &err);
    pthread_mutex_unlock(&owner->mutex);
    if (status == HG_OK) status = start_connection(connection, &err);
    if (status == HG_OK) return;
    hg_gemm_connection_refuse(connection, 503, 1, err.text);
    close_connection(connection);
}

static void *accept_connections(void *context) {
    hg_gemm_socket *owner = context;
    struct pollfd watched[] = {{owner->stop, POLLIN, 0}, {owner->listener.socket, POLLIN, 0}};
    while (poll(watched, HG_COUNT(watched), -1) < 0 || !watched[0].revents) {
        const int descriptor = accept4(owner->listener.socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (descriptor >= 0)
            take_connection(owner, descriptor);
        else if (errno != EAGAIN && errno != ECONNABORTED)
            poll(watched, 1, ACCEPT_PAUSE_MS);
    }
    return NULL;
}

hg_status hg_gemm_socket_create(const char *path, hg_gemm_socket **out, hg_error *err) {
    *out = NULL;
    hg_gemm_socket *made = malloc(sizeof *made);
    if (!made) return hg_fail(err, HG_NO_MEMORY, "no memory for the GEMM socket");
    struct rlimit descriptors = {0};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    *made = (hg_gemm_socket){.max_connections =
                                 hg_min(MOST_CONNECTIONS, (int64_t)(descriptors.rlim_cur / DESCRIPTOR_SHARE)),
                             .stop = eventfd(0, EFD_CLOEXEC),
                             .mutex = PTHREAD_MUTEX_INITIALIZER,
                             .has_closed = PTHREAD_COND_INITIALIZER};
    hg_status status = hg_listener_open_packets(&made->listener, path, err);
    if (status == HG_OK && made->stop < 0) status = hg_fail(err, HG_IO, "no descriptor is left for the GEMM socket");
    if (status == HG_OK)
        *out = made;
    else
        hg_gemm_socket_destroy(made);
    return status;
}

hg_status hg_gemm_socket_start(hg_gemm_socket *gemm_socket, hg_service *service, hg_error *err) {
    gemm_socket->service = service;
    hg_log(HG_LOG_INFO, "taking GEMM calls at %s", gemm_socket->listener.address);
    gemm_socket->has_thread = pthread_create(&gemm_socket->thread, NULL, accept_connections, gemm_socket) == 0;
    return gemm_socket->has_thread ? HG_OK : hg_fail(err, HG_NO_MEMORY, "no thread can be started");
}

void hg_gemm_socket_stop(hg_gemm_socket *gemm_socket, uint32_t timeout_ms) {
    if (!gemm_socket || gemm_socket->deadline_ns) return;
    gemm_socket->deadline_ns = hg_now_ns() + (uint64_t)timeout_ms * 1000000;
    eventfd_write(gemm_socket->stop, 1);
    if (gemm_socket->has_thread) pthread_join(gemm_socket->thread, NULL);
    hg_listener_close(&gemm_socket->listener);
}

void hg_gemm_socket_drain(hg_gemm_socket *gemm_socket) {
    if (!gemm_socket) return;
    hg_gemm_socket_stop(gemm_socket, 0);
    pthread_mutex_lock(&gemm_socket->mutex);
    while (gemm_socket->connections) pthread_cond_wait(&gemm_socket->has_closed, &gemm_socket->mutex);
    pthread_mutex_unlock(&gemm_socket->mutex);
}

void hg_gemm_socket_destroy(hg_gemm_socket *gemm_socket) {
    if (!gemm_socket) return;
    hg_gemm_socket_drain(gemm_socket);
    if (gemm_socket->stop >= 0) close(gemm_socket->stop);
    free(gemm_socket);
}
