/* A connection to the server, with the memory in which a call's matrices lie. One call at a time. */
#pragma once

#include <pthread.h>

#include "base/clock.h"
#include "clients/blas/settings.h"

static inline int64_t hg_blas_now_ms(void) { return (int64_t)(hg_now_ns() / 1000000); }

typedef struct hg_blas_link {
    struct hg_blas_link *next;
    const hg_blas_settings *settings;
    pthread_mutex_t *fork_lock; /* held while a descriptor closes, so that a child never closes its number again */
    bool is_taken;
    char *memory; /* a child does not inherit it */
    size_t memory_bytes;
    int socket, unsent_memory; /* descriptors, or -1 */
    struct hg_blas_http *http;
} hg_blas_link;

/* Each may fail with HG_IO if the server is not there, HG_BUSY if it kept us waiting, or HG_INVALID if waiting will not
 * help. A refusal is no failure, but a status in the reply. After any failure the link must be closed. */
typedef struct {
    /* Makes sure of a connection, and if `is_in_doubt` of a server that answers on it. */
    hg_status (*open)(hg_blas_link *link, bool is_in_doubt, int wait_ms, hg_gemm_reply *reply, hg_error *err);
    /* Sets `memory`, of which there is none. */
    hg_status (*map)(hg_blas_link *link, size_t bytes, hg_error *err);
    /* The call's operands are in `memory`, and so is its result if the reply is 200. `work_ms` is the longest that
     * computing should take. */
    hg_status (*exchange)(hg_blas_link *link, const hg_gemm_call *call, int work_ms, hg_gemm_reply *reply,
                          hg_error *err);
    void (*close)(hg_blas_link *link);
} hg_blas_transport;

extern const hg_blas_transport hg_blas_socket_transport, hg_blas_http_transport;
