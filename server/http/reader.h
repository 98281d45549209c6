/* Reads one request into an exchange, through llhttp, and routes it. It knows no socket. */
#pragma once

#include <llhttp.h>

#include "server/http/body.h"
#include "server/http/exchange.h"

enum { HG_HTTP_SHARES = 4096 };

/* What all of a server's requests share. */
typedef struct {
    hg_http_options options;
    const hg_http_route *routes;
    void *context;
    hg_memory_budget *disk; /* for the files that hold uploads */
    hg_http_share *shares;  /* by the hash of a tenant's name, so that two may rarely have one between them */
} hg_http_site;

typedef enum {
    HG_HTTP_READING_HEAD,
    HG_HTTP_READING_BODY,
    HG_HTTP_READ,
    HG_HTTP_REFUSED, /* see the exchange's `refusal`; it has a route only if the head was sound */
} hg_http_progress;

typedef struct {
    hg_http_exchange exchange; /* first, so that a handler's pointer leads back here */
    hg_http_progress progress;
    bool wants_continue; /* the client waits for a 100 before it sends the body */
    bool keeps_alive;    /* another request may follow this one */
    bool is_compressed;
    const char *allowed;     /* with a 405: the method that would do */
    hg_http_task *turn_away; /* the gate's answer to a request that it refused */
    hg_http_body body;

    const hg_http_site *site;
    llhttp_t parser;
    char *head; /* the target, then each header's name and value; all terminated */
    size_t head_bytes;
    size_t framing_bytes; /* read since the start, or the last byte of the body */
} hg_http_reader;

/* NULL is a name too. */
uint64_t hg_http_hash_tenant(const char *name);

HG_MUST_CHECK hg_status hg_http_reader_init(hg_http_reader *reader, const hg_http_site *site, hg_error *err);
void hg_http_reader_fini(hg_http_reader *reader);

/* Returns how many bytes it took, which is all unless the request has ended. */
size_t hg_http_reader_feed(hg_http_reader *reader, const char *data, size_t bytes);
/* Where the next bytes can be received so that feeding them copies nothing; NULL unless a plain body is due. */
char *hg_http_reader_room(hg_http_reader *reader, size_t *bytes);
/* Ends an unfinished request because its input has: `cause` is "the connection closed" or the like. */
void hg_http_reader_abandon(hg_http_reader *reader, int status, const char *cause);
/* For a compressed request that is read. It may take long, and may refuse the request after all. */
void hg_http_reader_inflate(hg_http_reader *reader);
