/* An HTTP/1.1 server: one thread that moves bytes, and a few workers for whatever takes longer than that. */
#pragma once

#include "base/memory_budget.h"
#include "server/http/network.h"

typedef struct hg_http_server hg_http_server;
typedef struct hg_http_route hg_http_route;

typedef struct {
    const char *listen;       /* "HOST:PORT" or "[IPV6]:PORT"; port 0 takes a free one */
    hg_memory_budget *budget; /* charged for requests and replies; may be NULL */
    size_t worker_count;
    size_t max_connections;
    size_t max_header_bytes;
    size_t max_body_bytes;     /* as sent, and again once inflated */
    size_t max_upload_bytes;   /* the same for a route that takes uploads */
    size_t max_unsent_bytes;   /* of a stream */
    uint32_t idle_timeout_ms;  /* between requests */
    uint32_t stall_timeout_ms; /* for a whole header, for each 64 KiB of a body or a reply, and for a silent stream */
    uint32_t drain_timeout_ms;
    const hg_network *gateways; /* whose `tenant_header` is believed; both outlive the server */
    size_t gateway_count;
    const char *tenant_header;
} hg_http_options;

hg_http_options hg_http_default_options(void);

/* Binds the address, so that a taken port fails before any model loads. Connections wait until the start. */
HG_MUST_CHECK hg_status hg_http_create(const hg_http_options *options, hg_http_server **out, hg_error *err);
/* The bound address, with its real port: "127.0.0.1:8000", "[::1]:8000". */
const char *hg_http_address(const hg_http_server *server);

/* Starts the threads, which inherit the caller's signal mask, and returns. `routes` ends with a zeroed entry, and
 * its handlers are given `context`. */
HG_MUST_CHECK hg_status hg_http_start(hg_http_server *server, const hg_http_route *routes, void *context,
                                      hg_error *err);

/* Stops accepting, answers the requests that have begun, and returns when no handler is at work. Past the drain
 * timeout it hangs up on the rest, which cancels their work. Whatever finishes that work must still be running. */
void hg_http_drain(hg_http_server *server);
/* Drains first, if need be. */
void hg_http_destroy(hg_http_server *server);
