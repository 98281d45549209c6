/* What the socket and its connections know of each other. */
#pragma once

#include <pthread.h>

#include "base/wire/gemm_call.h"
#include "server/gemm/region.h"
#include "server/gemm/socket.h"
#include "server/http/listener.h"

typedef struct hg_gemm_connection {
    hg_gemm_socket *owner;
    int descriptor;
    int wake; /* an eventfd: the call has its row */
    char user[sizeof "uid-4294967295"];
    hg_gemm_hello hello;
    hg_region region;

    /* Under the owner's mutex. Limits count the connections of one party: a tenant, or before the hello a user. */
    struct hg_gemm_connection *next;
    char party[HG_ROW_MAX_TEXT_BYTES + 1];
    bool is_greeted;
    size_t claimed_bytes;
} hg_gemm_connection;

struct hg_gemm_socket {
    hg_listener listener;
    hg_service *service;
    pthread_t thread;
    bool has_thread;
    size_t max_connections;
    int stop;                     /* an eventfd, which stays readable from the stop on */
    _Atomic uint64_t deadline_ns; /* for the calls under way; 0 until the stop */

    pthread_mutex_t mutex;
    pthread_cond_t has_closed;
    hg_gemm_connection *connections;
};

/* Returns when the connection is over. */
void hg_gemm_connection_serve(hg_gemm_connection *connection);
/* False if the client has left, or has left too many replies unread. */
bool hg_gemm_connection_refuse(const hg_gemm_connection *connection, int status, int64_t retry_after_s,
                               const char *message);

/* Each fails with HG_BUSY, or HG_NO_MEMORY, past the party's limit. */
HG_MUST_CHECK hg_status hg_gemm_socket_join_party(hg_gemm_connection *connection, const char *tenant, hg_error *err);
HG_MUST_CHECK hg_status hg_gemm_socket_claim_bytes(hg_gemm_connection *connection, size_t bytes, hg_error *err);
