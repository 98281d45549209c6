/* The server's insides, shared by its files. The event loop's thread owns every field but the mailboxes, a stream's
 * gathered events, and a call from the moment that its handler starts until its reply is sent. */
#pragma once

#include <event2/event.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "server/http/access_log.h"
#include "server/http/listener.h"
#include "server/http/reader.h"
#include "server/http/transport.h"
#include "server/http/workers.h"

enum { HG_HTTP_INPUT_BYTES = 16 << 10, HG_HTTP_ADDED_HEADER_BYTES = 1024, HG_HTTP_OWN_HEADER_BYTES = 256 };

typedef struct hg_http_connection hg_http_connection;

typedef struct {
    char *data;
    size_t bytes, capacity_bytes;
} hg_http_events;

/* Events gather in one buffer while the event loop writes the other. */
typedef struct {
    pthread_mutex_t lock; /* over this group */
    hg_http_events gathered;
    bool is_offered, has_begun, has_overflowed, is_posted;

    STAILQ_ENTRY(hg_http_call) link; /* in the event loop's mailbox */
    hg_http_events leaving;
    bool has_sent_head, has_sent_end;
    char chunk_size[24];
    struct iovec parts[4];
} hg_http_event_stream;

/* All of one exchange. */
typedef struct hg_http_call {
    hg_http_reader reader; /* first, so that a handler's pointer leads back here */
    hg_http_connection *connection;

    STAILQ_ENTRY(hg_http_call) link; /* in a mailbox */
    hg_http_task *task, *on_alarm;
    uint64_t tenant_hash; /* for the workers */
    uint64_t started_ns;

    int status;
    bool is_answered; /* to the last byte */
    size_t written_bytes;
    hg_http_body compressed_reply;
    char added_headers[HG_HTTP_ADDED_HEADER_BYTES];
    size_t added_header_bytes;
    char head_text[HG_HTTP_OWN_HEADER_BYTES + HG_HTTP_ADDED_HEADER_BYTES];
    struct iovec head, only_part, *parts; /* what is still to be written */
    size_t part_count;
    hg_http_event_stream stream;
} hg_http_call;

/* Calls on their way to the event loop. */
typedef struct {
    pthread_mutex_t lock;
    STAILQ_HEAD(, hg_http_call) calls;
    STAILQ_HEAD(, hg_http_call) streams; /* with events to write; their handlers keep them */
    bool asks_to_drain;
} hg_http_mailbox;

typedef enum {
    HG_HTTP_RECEIVING,
    HG_HTTP_HANDLING,
    HG_HTTP_SENDING,
    HG_HTTP_LINGERING, /* the last reply is out; input is discarded, lest closing reset the reply away */
} hg_http_phase;

struct hg_http_connection {
    LIST_ENTRY(hg_http_connection) link;
    hg_http_server *server;
    hg_transport transport; /* once it is closed, the connection lives only until its handler ends */
    struct sockaddr_storage peer;
    struct event *readable, *writable, *timer, *probe_timer;
    hg_http_phase phase;
    hg_http_call *call;        /* NULL between requests */
    uint64_t waiting_since_ns; /* for a request's head, or for a body or a reply to move on */
    size_t paced_bytes;        /* moved since the timer was last set */
    bool has_input_ended, is_probed;
    size_t input_start, input_end;
    char input[HG_HTTP_INPUT_BYTES];
};

typedef struct {
    hg_listener listener;
    hg_http_server *server;
    struct event *acceptable;
    bool has_tls;
    char url[sizeof "https://" + sizeof(hg_listener){0}.address];
} hg_http_door;

struct hg_http_server {
    hg_http_site site;
    hg_memory_budget disk;
    hg_http_share shares[HG_HTTP_SHARES];
    hg_http_door doors[HG_HTTP_MAX_LISTENERS];
    size_t door_count;
    pthread_mutex_t tls_lock; /* over the next, which a reload replaces */
    SSL_CTX *tls;
    hg_access_log *access_log;
    int wake_descriptor;
    struct event_base *base;
    struct event *woken, *accept_timer, *drain_timer, *turn_end;
    void (*after_turn)(void *context);
    LIST_HEAD(, hg_http_connection) connections;
    size_t connection_count;
    atomic_bool is_leaving;
    bool is_draining;
    time_t date_s;
    char date[32]; /* that second, as a reply's head gives it */

    hg_http_mailbox for_loop;
    hg_http_workers *workers;
    pthread_t loop_thread;
    bool is_running;
};

static inline void hg_http_set_timer(struct event *timer, uint32_t ms) {
    event_add(timer, &(struct timeval){.tv_sec = ms / 1000, .tv_usec = ms % 1000 * 1000});
}

/* server.c */
void hg_http_forget_connection(hg_http_server *server, hg_http_connection *connection);
void hg_http_post_stream(hg_http_call *call);

/* doors.c */
HG_MUST_CHECK hg_status hg_http_open_doors(hg_http_server *server, hg_error *err);
HG_MUST_CHECK hg_status hg_http_load_certificate(hg_http_server *server, hg_error *err); /* safe from any thread */
void hg_http_resume_accepting(hg_http_server *server);
/* Takes in those that wait in the backlog, who may have sent their requests already, and then no more. */
void hg_http_close_doors(hg_http_server *server);
void hg_http_free_doors(hg_http_server *server);

/* connection.c. Each may free the connection. */
void hg_http_connection_open(hg_http_server *server, hg_transport transport, /* takes the transport */
                             const struct sockaddr_storage *peer);
void hg_http_connection_close(hg_http_connection *connection);
void hg_http_connection_close_if_idle(hg_http_connection *connection);
void hg_http_connection_reply(hg_http_exchange *exchange);
void hg_http_connection_flush(hg_http_connection *connection); /* a stream */

/* stream.c */
/* Makes the gathered events, and after the handler's end the stream's, the call's parts. False if there are none. */
bool hg_http_stream_take(hg_http_call *call);
bool hg_http_stream_has_overflowed(hg_http_call *call);
/* Says that it has left the mailbox. */
void hg_http_stream_unpost(hg_http_call *call);
/* False unless a stream is on offer. The caller flushes it. */
bool hg_http_stream_add_comment(hg_http_call *call);
void hg_http_stream_fini(hg_http_call *call);

/* reply.c */
void hg_http_format_head(hg_http_call *call, bool is_stream);
/* Writes what the socket takes. Returns the bytes written, or -1 with errno. */
ssize_t hg_http_write_reply(hg_http_call *call);

/* compression.c */
/* "gzip", "deflate" or NULL. */
const char *hg_http_choose_coding(const hg_http_exchange *exchange);
/* Replaces the parts of a call that has a coding. It may take long. */
void hg_http_compress_reply(hg_http_call *call);
