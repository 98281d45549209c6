/* libhelmgemm: calls a helmgemm server from C or C++. Link with `pkg-config --libs helmgemm`.
 *
 * A client keeps one connection. A call is one request and its reply: create it, add to it, run it, read it, destroy
 * it. The functions that set or add return nothing. Their first failure is kept, and helmgemm_call_run reports it, so
 * one check is enough; that goes for a NULL client or call too, which is how a want of memory shows.
 *
 * A client and its calls belong to one thread at a time, and must not be used in the child of a fork. Strings are
 * copied; bytes are borrowed until the call has run. Later versions only add functions and statuses. */
#ifndef HELMGEMM_H
#define HELMGEMM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct helmgemm_client helmgemm_client;
typedef struct helmgemm_call helmgemm_call;

typedef enum {
    HELMGEMM_OK = 0,
    HELMGEMM_INVALID = 1, /* an argument is wrong, or the server's certificate, and nothing was sent */
    HELMGEMM_NO_MEMORY = 2,
    HELMGEMM_UNREACHABLE = 3, /* no connection, or it broke */
    HELMGEMM_TIMED_OUT = 4,
    HELMGEMM_CANCELLED = 5, /* by helmgemm_client_cancel, or by a callback */
    HELMGEMM_BAD_REPLY = 6, /* it is not of the protocol, or is past the limit */
    HELMGEMM_REFUSED = 7,   /* 4xx: the request is wrong, or names what is not there */
    HELMGEMM_DENIED = 8,    /* 401 or 403 */
    HELMGEMM_BUSY = 9,      /* 429 or 503: see the header Retry-After */
    HELMGEMM_FAILED = 10    /* another 5xx, or an error in mid-stream */
} helmgemm_status;

const char *helmgemm_version(void);

/* `server` is http://HOST[:PORT][/PREFIX], https://..., HOST:PORT or unix:PATH. NULL takes HELMGEMM_SERVER, or else
 * 127.0.0.1:8000, and with it HELMGEMM_KEY, HELMGEMM_BUDGET and HELMGEMM_CA_FILE. It connects at the first call. */
helmgemm_client *helmgemm_client_create(const char *server);
/* Destroy its calls first. */
void helmgemm_client_destroy(helmgemm_client *client);

/* For these three, NULL or "" is none. A budget is "exact", "high", "balanced", "economy" or a number. The file holds
 * the certificates that https trusts, in place of the system's. */
void helmgemm_client_set_key(helmgemm_client *client, const char *key);
void helmgemm_client_set_budget(helmgemm_client *client, const char *budget);
void helmgemm_client_set_ca_file(helmgemm_client *client, const char *path);
/* Limits on connecting (10 s unless set), on a time in which no byte moves, and on a whole call. Zero is no limit. */
void helmgemm_client_set_timeouts(helmgemm_client *client, int connect_ms, int silence_ms, int call_ms);
/* The most that is kept of a reply or of one event; 1 GiB unless set. */
void helmgemm_client_set_reply_limit(helmgemm_client *client, size_t bytes);
/* Ends the call that is running, or else the next. This alone is safe from any thread. */
void helmgemm_client_cancel(helmgemm_client *client);

/* Any route. Each %s in `path` stands for a string argument, which is percent-encoded; no other % is special:
 *     helmgemm_call_create(client, "POST", "/v2/repository/models/%s/load", name) */
helmgemm_call *helmgemm_call_create(helmgemm_client *client, const char *method, const char *path, ...);
/* An inference with binary tensors. `version` may be NULL. */
helmgemm_call *helmgemm_call_create_infer(helmgemm_client *client, const char *model, const char *version);
void helmgemm_call_destroy(helmgemm_call *call);

/* Content-Type is application/json unless it is given, or the body is a form or tensors. */
void helmgemm_call_add_header(helmgemm_call *call, const char *name, const char *value);

/* A body is of one of four kinds. First: bytes, sent in the order of adding, from where they lie. */
void helmgemm_call_add_bytes(helmgemm_call *call, const void *data, size_t bytes);
/* Second: bytes made while earlier ones travel. The source fills at most `room` bytes of the body from `offset` on, and
 * returns how many, 0 at the end, or -1 to cancel. `offset` goes back to 0 if a kept connection proves dead.
 * `total_bytes` is -1 if it is not known. */
typedef ptrdiff_t helmgemm_source(void *context, uint64_t offset, void *buffer, size_t room);
void helmgemm_call_set_source(helmgemm_call *call, int64_t total_bytes, helmgemm_source *source, void *context);
/* Third: a form. A file is read as it is sent, and may be a pipe. */
void helmgemm_call_add_field(helmgemm_call *call, const char *name, const char *value);
void helmgemm_call_add_file(helmgemm_call *call, const char *name, const char *path);
/* Fourth: an inference's tensors, little-endian and row-major. `datatype` is the protocol's: "FP32", "INT64". An
 * element of "BYTES" is its length in four bytes, and then itself. */
void helmgemm_call_add_input(helmgemm_call *call, const char *name, const char *datatype, int rank,
                             const int64_t *shape, const void *data, size_t bytes);
/* With none asked for, all outputs come. A `class_count` above 0 asks for so many "VALUE:INDEX:LABEL", best first. */
void helmgemm_call_ask_output(helmgemm_call *call, const char *name, int class_count);

/* A successful reply is kept whole, unless one of these takes it as it arrives. Either returns 0 to go on. */
typedef int helmgemm_sink(void *context, const void *data, size_t bytes);
void helmgemm_call_set_sink(helmgemm_call *call, helmgemm_sink *sink, void *context);
/* Hears the JSON of each event of a reply that was asked for with "stream", but for an error and the closing [DONE].
 * A stream that ends without its energy was cut short, and is HELMGEMM_BAD_REPLY. */
typedef int helmgemm_listener(void *context, const char *json);
void helmgemm_call_set_listener(helmgemm_call *call, helmgemm_listener *listener, void *context);

/* Sends the request and waits for the end of its reply. A call runs once. */
helmgemm_status helmgemm_call_run(helmgemm_call *call);

/* What these return lasts until the call is destroyed. */

/* Why it failed, in the server's words if it answered; otherwise "". */
const char *helmgemm_call_error(const helmgemm_call *call);
/* 0 if no reply began. This and the headers can be read from within a sink or listener too. */
int helmgemm_call_http_status(const helmgemm_call *call);
/* NULL if it is absent. */
const char *helmgemm_call_header(const helmgemm_call *call, const char *name);
/* Never NULL, aligned as by malloc, and followed by a zero. `bytes` may be NULL. */
const char *helmgemm_call_body(const helmgemm_call *call, size_t *bytes);

/* The request's row in the ledger: NULL, or for joules -1, if it has none. A stream's come from its last event. */
const char *helmgemm_call_request_id(const helmgemm_call *call);
const char *helmgemm_call_plan(const helmgemm_call *call);
const char *helmgemm_call_energy_source(const helmgemm_call *call);
double helmgemm_call_joules(const helmgemm_call *call);

/* An inference's outputs, from 0. Past the last, each gives NULL. The data is aligned for its type. */
size_t helmgemm_call_output_count(const helmgemm_call *call);
const char *helmgemm_call_output_name(const helmgemm_call *call, size_t index);
const char *helmgemm_call_output_datatype(const helmgemm_call *call, size_t index);
const int64_t *helmgemm_call_output_shape(const helmgemm_call *call, size_t index, int *rank);
const void *helmgemm_call_output_data(const helmgemm_call *call, size_t index, size_t *bytes);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
