/* What a route sees of HTTP: one request, read whole, and its reply.
 *
 * A handler starts on the event loop, which it must not hold up. It may hand the exchange from thread to thread; one
 * thread uses it at a time, and the last calls hg_http_send, exactly once, whether or not the caller is still there. */
#pragma once

#include <stdbool.h>
#include <sys/uio.h>

#include "base/arena.h"
#include "base/byte_source.h"
#include "base/wire/text.h"
#include "server/http/server.h"

typedef struct hg_http_exchange hg_http_exchange;
typedef void hg_http_task(hg_http_exchange *exchange);

enum { HG_HTTP_MAX_ARGUMENTS = 2 };

/* The first route that fits wins. */
struct hg_http_route {
    const char *method;  /* "GET" takes HEAD too; NULL takes any, or the 405 of an earlier route's path */
    const char *pattern; /* "/v2/models/{model}/infer": braces take one segment, and a last `*` all the rest */
    hg_http_task *handle;

    /* Optional: */
    hg_http_task *refuse;             /* answers a request whose body could not be read; see `refusal` */
    void (*make_room)(void *context); /* called when the memory budget refuses a body, before one more try */
    const char *aligned_at;           /* a header that holds the offset of the body's byte to align to 16 */
    bool takes_uploads;               /* a large body goes to a file: read any through hg_http_upload */
    bool compresses_replies;          /* for a caller that accepts gzip or deflate */
    bool is_polled;                   /* the access log leaves out its successes */

    int access; /* for the gate: whom it is for. Zero is the strictest */
};

/* What stands between a request's head and its body. Both run on the event loop. */
struct hg_http_gate {
    /* Called once the route is known. Gives NULL to let the request in. Otherwise it sets `refusal_status`, and gives
     * the task that answers in place of any of the route's. It may add headers to the reply. */
    hg_http_task *(*admit)(hg_http_exchange *exchange);
    /* For an exchange that has a `caller`, after every other callback. */
    hg_http_task *dismiss;
};

struct hg_http_exchange {
    const hg_http_route *route;
    void *context;                                /* the one given to hg_http_start */
    const char *method, *target;                  /* as sent */
    const char *arguments[HG_HTTP_MAX_ARGUMENTS]; /* what the pattern's braces took, percent-decoded */
    char *body;                                   /* inflated, if it came compressed; never NULL */
    size_t body_bytes;
    int refusal_status; /* for the route's `refuse` */
    hg_error refusal;

    /* The gate's, or zero. */
    struct hg_caller *caller;
    const char *tenant;
    size_t max_body_bytes; /* lowers the server's limits */

    /* For small things. It is outside the budget, so that probes and errors are answered when that is spent. */
    hg_arena arena;

    /* The handler's. The callbacks run on the event loop, and are set there. */
    void *state;
    hg_http_task *on_hang_up; /* the caller has left; another thread may be at work on the exchange */
    hg_http_task *on_release; /* the reply is written or dropped, and the exchange is about to be freed */
    void (*on_log)(const hg_http_exchange *exchange, hg_text *line); /* adds fields to its line in the access log */

    /* What the exchange keeps alive, whichever its route. The task follows `on_release`. */
    void *holdings;
    hg_http_task *release_holdings;
};

/* The first header of that name, in any case, or NULL. */
const char *hg_http_header(const hg_http_exchange *exchange, const char *name);
/* The next after `previous`, which one of these two gave. */
const char *hg_http_next_header(const hg_http_exchange *exchange, const char *name, const char *previous);
/* False unless the text is digits alone, and fits. */
bool hg_http_parse_size(const char *text, size_t *out);
/* The body, wherever it lies. */
hg_byte_source hg_http_upload(const hg_http_exchange *exchange);
/* Gives the body's memory back early. */
void hg_http_free_body(hg_http_exchange *exchange);
const struct sockaddr_storage *hg_http_peer(const hg_http_exchange *exchange);
/* The server is on its way out, so it is no longer ready. */
bool hg_http_is_leaving(const hg_http_exchange *exchange);
/* For `on_log`. A NULL value adds nothing, and a long one is cut. */
void hg_http_log_text(hg_text *line, const char *name, const char *value);
/* On the event loop only. */
bool hg_http_has_hung_up(const hg_http_exchange *exchange);

/* Each hands the exchange on: the caller may not touch it afterwards. */
void hg_http_run_on_worker(hg_http_exchange *exchange, hg_http_task *task);
void hg_http_run_on_loop(hg_http_exchange *exchange, hg_http_task *task);

/* On the event loop, which calls the task at that time of the monotonic clock, unless the caller has left. Another
 * thread may have the exchange then. NULL clears it, as must be done before a reply or the offer of a stream. */
void hg_http_set_alarm(hg_http_exchange *exchange, uint64_t at_ns, hg_http_task *task);

/* On the event loop. Calls the task, with the server's context, once the loop has dealt with every socket that was
 * ready together with this one. A server has one such task, and calls it once however often it was asked to. */
void hg_http_after_turn(hg_http_exchange *exchange, void (*task)(void *context));

/* For the reply. Control characters in the value become spaces. A reply's headers hold about a kilobyte in all. */
void hg_http_add_header(hg_http_exchange *exchange, const char *name, const char *format, ...) HG_PRINTF(3, 4);
/* Sends the parts as one body, without copying them: they and their list, which is used up, live until the release. */
void hg_http_send(hg_http_exchange *exchange, int status, const char *content_type, struct iovec *parts, size_t count);
/* The same for one JSON text. */
void hg_http_send_json(hg_http_exchange *exchange, int status, const char *json, size_t bytes);
/* {"error":"..."} */
void hg_http_send_error(hg_http_exchange *exchange, int status, const char *message);

/* A reply may instead be a stream of server-sent events, with status 200:
 *
 *   hg_http_offer_stream -> hg_http_stream... -> hg_http_end_stream, or hg_http_withdraw_stream and any other reply
 *
 * The head leaves with the first events. The headers added before the offer are the stream's alone. Each stall timeout
 * without any brings a comment, which begins the stream too. The offer is made on the event loop. */
void hg_http_offer_stream(hg_http_exchange *exchange);
/* Copies whole events, and never waits for the socket. A caller that falls too far behind is hung up on. */
void hg_http_stream(hg_http_exchange *exchange, const char *events, size_t bytes);
/* False if the stream has begun, and can only be ended. */
bool hg_http_withdraw_stream(hg_http_exchange *exchange);
/* Takes the place of hg_http_send. */
void hg_http_end_stream(hg_http_exchange *exchange);
