/* An HTTP/1.1 server: one thread that moves bytes, and a few workers for whatever takes longer than that. */
#pragma once

#include "base/memory_budget.h"
#include "server/http/network.h"

typedef struct hg_http_server hg_http_server;
typedef struct hg_http_route hg_http_route;
typedef struct hg_http_gate hg_http_gate;

enum { HG_HTTP_MAX_LISTENERS = 8 };

/* What it points to outlives the server. */
typedef struct {
    /* As hg_listener_open takes them, up to a NULL. With a certificate a port has TLS, unless "http://" comes first. */
    const char *listen[HG_HTTP_MAX_LISTENERS];
    const char *certificate_path, *key_path; /* or NULL */
    const char *access_log_path;             /* or NULL */
    hg_memory_budget *budget;                /* charged for requests and replies; may be NULL */
    size_t worker_count;
    size_t max_connections;
    size_t max_header_bytes;
    size_t max_body_bytes;     /* as sent, and again once inflated */
    size_t max_upload_bytes;   /* the same for a route that takes uploads */
    size_t max_unsent_bytes;   /* of a stream */
    uint32_t idle_timeout_ms;  /* between requests */
    uint32_t stall_timeout_ms; /* for a whole header, for each 64 KiB of a body or a reply, and for a silent stream */
    uint32_t drain_delay_ms;   /* in which it is not ready, but still serves */
    uint32_t drain_timeout_ms;
    const hg_http_gate *gate; /* or NULL, to let all in */
} hg_http_options;

hg_http_options hg_http_default_options(void);

/* Binds the addresses, so that a taken port fails before any model loads. Connections wait until the start. */
HG_MUST_CHECK hg_status hg_http_create(const hg_http_options *options, hg_http_server **out, hg_error *err);
/* Where it listens, with the real port: "http://127.0.0.1:8000", "https://[::1]:8000", "unix:/run/a.sock". NULL past
 * the last. */
const char *hg_http_address(const hg_http_server *server, size_t index);
/* Whether other hosts can reach it. */
bool hg_http_is_public(const hg_http_server *server);
/* Reads the certificate and its key again, and opens the access log again. What fails stays as it was. Safe from any
 * thread. */
HG_MUST_CHECK hg_status hg_http_reload(hg_http_server *server, hg_error *err);

/* Starts the threads, which inherit the caller's signal mask, and returns. `routes` ends with a zeroed entry, and
 * its handlers are given `context`. */
HG_MUST_CHECK hg_status hg_http_start(hg_http_server *server, const hg_http_route *routes, void *context,
                                      hg_error *err);

/* Tells gateways and clients to go elsewhere, by its readiness and by closing each connection after a reply, and gives
 * them the drain delay to do so. */
void hg_http_leave(hg_http_server *server);
/* Stops accepting, answers the requests that have begun, and returns when no handler is at work. Past the drain
 * timeout it hangs up on the rest, which cancels their work. Whatever finishes that work must still be running. */
void hg_http_drain(hg_http_server *server);
/* Drains first, if need be. */
void hg_http_destroy(hg_http_server *server);
