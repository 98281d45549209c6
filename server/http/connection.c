/* One connection, on the event loop: receive a request, wait for its handler, send the reply, and begin again.
 * Pipelined requests wait in `input`, so replies keep their order. A function that may free the connection is always
 * its caller's last act. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "server/http/loop.h"

enum {
    PACE_BYTES = 64 << 10, /* must move within each stall timeout */
    TURN_BYTES = 1 << 20,  /* the most that is read before other connections get their turn */
    PROBE_PERIOD_MS = 5,
    LINGER_MS = 2000,
};

static const hg_http_options *options_of(const hg_http_connection *connection) {
    return &connection->server->site.options;
}

static bool would_block(void) { return errno == EAGAIN || errno == EINTR; }

static bool has_unread_input(const hg_http_connection *connection) {
    int waiting_bytes = 0;
    ioctl(connection->transport.socket, FIONREAD, &waiting_bytes);
    return waiting_bytes || connection->input_start < connection->input_end ||
           hg_transport_holds_input(&connection->transport);
}

static void restart_timer(hg_http_connection *connection, uint32_t ms) {
    connection->paced_bytes = 0;
    hg_http_set_timer(connection->timer, ms);
}

static void note_progress(hg_http_connection *connection, size_t bytes) {
    connection->paced_bytes += bytes;
    if (connection->paced_bytes < PACE_BYTES) return;
    connection->waiting_since_ns = hg_now_ns();
    restart_timer(connection, options_of(connection)->stall_timeout_ms);
}

static void release_call(hg_http_connection *connection) {
    hg_http_call *call = connection->call;
    if (!call) return;
    if (connection->server->access_log) hg_access_log_add(connection->server->access_log, call);
    if (call->reader.exchange.on_release) call->reader.exchange.on_release(&call->reader.exchange);
    if (call->reader.exchange.release_holdings) call->reader.exchange.release_holdings(&call->reader.exchange);
    hg_http_body_fini(&call->compressed_reply);
    hg_http_stream_fini(call);
    hg_http_reader_fini(&call->reader);
    free(call);
    connection->call = NULL;
}

static void close_socket(hg_http_connection *connection) {
    if (connection->transport.socket < 0) return;
    struct event *events[] = {connection->readable, connection->writable, connection->timer, connection->probe_timer};
    for (size_t i = 0; i < HG_COUNT(events); i++)
        if (events[i]) event_free(events[i]);
    hg_transport_close(&connection->transport);
}

void hg_http_connection_close(hg_http_connection *connection) {
    bool was_open = connection->transport.socket >= 0;
    close_socket(connection);
    if (connection->phase == HG_HTTP_HANDLING) {
        hg_http_exchange *exchange = &connection->call->reader.exchange;
        if (was_open && exchange->on_hang_up) exchange->on_hang_up(exchange);
        return;
    }
    release_call(connection);
    hg_http_forget_connection(connection->server, connection);
    free(connection);
}

void hg_http_connection_close_if_idle(hg_http_connection *connection) {
    if (connection->phase == HG_HTTP_RECEIVING && !connection->call && !has_unread_input(connection))
        hg_http_connection_close(connection);
}

bool hg_http_has_hung_up(const hg_http_exchange *exchange) {
    return ((const hg_http_call *)exchange)->connection->transport.socket < 0;
}

void hg_http_set_alarm(hg_http_exchange *exchange, uint64_t at_ns, hg_http_task *task) {
    hg_http_call *call = (hg_http_call *)exchange;
    if (hg_http_has_hung_up(exchange)) return;
    call->on_alarm = task;
    event_del(call->connection->timer);
    const int64_t wait_ms = hg_divide_up(hg_max((int64_t)(at_ns - hg_now_ns()), 0), 1000000);
    if (task) hg_http_set_timer(call->connection->timer, hg_min(wait_ms, UINT32_MAX));
}

const struct sockaddr_storage *hg_http_peer(const hg_http_exchange *exchange) {
    return &((const hg_http_call *)exchange)->connection->peer;
}

static void send_comment(hg_http_connection *connection) {
    if (hg_http_stream_add_comment(connection->call)) hg_http_connection_flush(connection);
}

/* The end of input looks the same from a caller that has left and from one that only shut down its sending half. So
 * the reply's first byte, which is always the same, goes ahead, or in a stream a comment: the first kind answers it
 * with a reset. Clients of TLS do not close by halves. */
static void probe_caller(hg_http_connection *connection) {
    int fault = 0;
    if (connection->transport.tls) {
        hg_http_connection_close(connection);
        return;
    }
    if (!connection->is_probed && connection->call->stream.has_sent_head) {
        connection->is_probed = true;
        hg_http_set_timer(connection->probe_timer, 0);
        send_comment(connection);
        return;
    }
    if (!connection->is_probed) {
        connection->is_probed = send(connection->transport.socket, "H", 1, MSG_NOSIGNAL) == 1;
        fault = !connection->is_probed && !would_block();
    }
    if (!fault) getsockopt(connection->transport.socket, SOL_SOCKET, SO_ERROR, &fault, &(socklen_t){sizeof fault});
    if (fault)
        hg_http_connection_close(connection);
    else
        hg_http_set_timer(connection->probe_timer, PROBE_PERIOD_MS);
}

static void run_handler(hg_http_exchange *exchange) {
    const hg_http_reader *reader = (hg_http_reader *)exchange;
    if (exchange->refusal_status == 405) hg_http_add_header(exchange, "Allow", "%s", reader->allowed);
    if (reader->turn_away)
        reader->turn_away(exchange);
    else if (reader->progress == HG_HTTP_READ)
        exchange->route->handle(exchange);
    else if (exchange->route && exchange->route->refuse)
        exchange->route->refuse(exchange);
    else
        hg_http_send_error(exchange, exchange->refusal_status, exchange->refusal.text);
}

static void inflate_body(hg_http_exchange *exchange) {
    hg_http_reader_inflate((hg_http_reader *)exchange);
    hg_http_run_on_loop(exchange, run_handler);
}

static void dispatch(hg_http_connection *connection) {
    hg_http_reader *reader = &connection->call->reader;
    connection->phase = HG_HTTP_HANDLING;
    event_del(connection->timer);
    event_del(connection->writable);
    if (reader->progress == HG_HTTP_READ && reader->is_compressed)
        hg_http_run_on_worker(&reader->exchange, inflate_body);
    else
        run_handler(&reader->exchange);
}

static bool begin_call(hg_http_connection *connection) {
    hg_error ignored;
    connection->call = calloc(1, sizeof *connection->call);
    if (!connection->call) return false;
    connection->call->connection = connection;
    connection->call->started_ns = hg_now_ns();
    pthread_mutex_init(&connection->call->stream.lock, NULL);
    restart_timer(connection, options_of(connection)->stall_timeout_ms);
    return hg_http_reader_init(&connection->call->reader, &connection->server->site, &ignored) == HG_OK;
}

static bool send_continue(hg_http_connection *connection) {
    static const char line[] = "HTTP/1.1 100 Continue\r\n\r\n";
    connection->call->reader.wants_continue = false;
    ssize_t sent = hg_transport_send(&connection->transport, &(struct iovec){(char *)line, strlen(line)}, 1);
    /* A client that gets none sends its body anyway, but TLS cannot take back a record. */
    return sent < 0 ? would_block() && !connection->transport.tls : (size_t)sent == strlen(line);
}

/* Returns the bytes taken. */
static size_t feed(hg_http_connection *connection, const char *data, size_t bytes) {
    hg_http_reader *reader = &connection->call->reader;
    const size_t body_bytes_before = reader->body.bytes;
    const bool was_in_head = reader->progress == HG_HTTP_READING_HEAD;
    size_t taken = hg_http_reader_feed(reader, data, bytes);
    if (reader->progress == HG_HTTP_READING_BODY)
        note_progress(connection, was_in_head ? PACE_BYTES : reader->body.bytes - body_bytes_before);
    return taken;
}

/* Feeds what is buffered. False if the connection cannot go on. */
static bool feed_input(hg_http_connection *connection) {
    /* Some clients end a body with a line break, which begins no request. */
    while (!connection->call && connection->input_start < connection->input_end &&
           (connection->input[connection->input_start] == '\r' || connection->input[connection->input_start] == '\n'))
        connection->input_start++;
    size_t bytes = connection->input_end - connection->input_start;
    if (!bytes) return true;
    if (!connection->call && !begin_call(connection)) return false;
    connection->input_start += feed(connection, connection->input + connection->input_start, bytes);
    return !connection->call->reader.wants_continue || send_continue(connection);
}

static void notice_held_input(hg_http_connection *connection) {
    if (hg_transport_holds_input(&connection->transport)) event_active(connection->readable, EV_READ, 0);
}

static ssize_t receive_into(hg_http_connection *connection, char *room, size_t bytes) {
    ssize_t received = hg_transport_receive(&connection->transport, room, bytes);
    if (received == 0 || (received < 0 && !would_block())) {
        connection->has_input_ended = true;
        event_del(connection->readable);
    } else if (connection->phase == HG_HTTP_RECEIVING && hg_transport_awaits_room(&connection->transport)) {
        event_add(connection->writable, NULL);
    }
    notice_held_input(connection);
    return received;
}

/* The buffer must have room. */
static ssize_t fill_input(hg_http_connection *connection) {
    connection->input_end -= connection->input_start;
    memmove(connection->input, connection->input + connection->input_start, connection->input_end);
    connection->input_start = 0;
    ssize_t received = receive_into(connection, connection->input + connection->input_end,
                                    sizeof connection->input - connection->input_end);
    if (received > 0) connection->input_end += received;
    return received;
}

static bool has_request(const hg_http_connection *connection) {
    return connection->call && connection->call->reader.progress >= HG_HTTP_READ;
}

static void abandon_request(hg_http_connection *connection, int status, const char *cause) {
    if (!connection->call) {
        hg_http_connection_close(connection);
        return;
    }
    hg_http_reader_abandon(&connection->call->reader, status, cause);
    dispatch(connection);
}

static void receive_request(hg_http_connection *connection) {
    bool is_sound = feed_input(connection);
    for (size_t turn_bytes = 0; is_sound && !has_request(connection) && turn_bytes < TURN_BYTES;) {
        size_t room_bytes;
        char *room = connection->call ? hg_http_reader_room(&connection->call->reader, &room_bytes) : NULL;
        ssize_t received =
            room ? receive_into(connection, room, hg_min(room_bytes, TURN_BYTES)) : fill_input(connection);
        if (received <= 0) break;
        turn_bytes += received;
        if (room)
            feed(connection, room, received);
        else
            is_sound = feed_input(connection);
    }
    if (!is_sound)
        hg_http_connection_close(connection);
    else if (has_request(connection))
        dispatch(connection);
    else if (connection->has_input_ended)
        abandon_request(connection, 400, "the connection closed");
}

/* Reads on while the handler works, only to notice a caller that leaves. */
static void watch_caller(hg_http_connection *connection) {
    if (connection->phase == HG_HTTP_SENDING ||
        connection->input_end - connection->input_start == sizeof connection->input)
        event_del(connection->readable);
    else if (fill_input(connection) <= 0 && connection->has_input_ended)
        probe_caller(connection);
}

static void discard_input(hg_http_connection *connection) {
    ssize_t received = recv(connection->transport.socket, connection->input, sizeof connection->input, 0);
    if (received == 0 || (received < 0 && !would_block())) {
        hg_http_connection_close(connection);
    } else if (received > 0 && !connection->server->is_draining &&
               hg_now_ns() - connection->waiting_since_ns <
                   options_of(connection)->stall_timeout_ms * UINT64_C(1000000)) {
        restart_timer(connection, LINGER_MS);
    }
}

static void on_readable(evutil_socket_t socket, short what, void *context) {
    (void)socket, (void)what;
    hg_http_connection *connection = context;
    if (connection->phase == HG_HTTP_RECEIVING)
        receive_request(connection);
    else if (connection->phase == HG_HTTP_LINGERING)
        discard_input(connection);
    else
        watch_caller(connection);
}

static void finish_call(hg_http_connection *connection) {
    const hg_http_reader *reader = &connection->call->reader;
    const bool keeps_alive = reader->keeps_alive, was_cut_short = reader->progress == HG_HTTP_REFUSED;
    connection->call->is_answered = true;
    release_call(connection);
    event_del(connection->writable);
    event_add(connection->readable, NULL);
    notice_held_input(connection);
    connection->is_probed = connection->has_input_ended = false; /* the next read finds the end again */
    connection->waiting_since_ns = hg_now_ns();
    if (keeps_alive) {
        connection->phase = HG_HTTP_RECEIVING;
        restart_timer(connection, options_of(connection)->idle_timeout_ms);
        /* As a timeout, so that a client with many requests in line takes turns with the others. */
        if (connection->input_start < connection->input_end)
            restart_timer(connection, 0);
        else if (connection->server->is_draining)
            hg_http_connection_close_if_idle(connection);
    } else if (was_cut_short || has_unread_input(connection)) {
        connection->phase = HG_HTTP_LINGERING;
        hg_transport_end_output(&connection->transport);
        restart_timer(connection, LINGER_MS);
    } else {
        hg_http_connection_close(connection);
    }
}

static bool has_output(const hg_http_call *call) { return call->head.iov_len || call->part_count; }

static void prepare_head(hg_http_connection *connection, bool is_stream) {
    hg_http_call *call = connection->call;
    if (connection->server->is_leaving && !has_unread_input(connection)) call->reader.keeps_alive = false;
    hg_http_format_head(call, is_stream);
    call->head.iov_base = call->head_text + connection->is_probed;
    call->head.iov_len -= connection->is_probed;
}

static bool take_events(hg_http_connection *connection) {
    hg_http_call *call = connection->call;
    if (!hg_http_stream_take(call)) return false;
    if (!call->stream.has_sent_head) prepare_head(connection, true);
    call->stream.has_sent_head = true;
    restart_timer(connection, options_of(connection)->stall_timeout_ms);
    return true;
}

static void send_output(hg_http_connection *connection) {
    hg_http_call *call = connection->call;
    ssize_t written = hg_http_write_reply(call);
    if (written < 0 && !would_block()) {
        hg_http_connection_close(connection);
    } else if (has_output(call) || take_events(connection)) {
        note_progress(connection, hg_max(written, 0));
        event_add(connection->writable, NULL);
    } else if (connection->phase == HG_HTTP_SENDING) {
        finish_call(connection);
    }
}

static void on_writable(evutil_socket_t socket, short what, void *context) {
    (void)socket, (void)what;
    hg_http_connection *connection = context;
    if (connection->phase == HG_HTTP_RECEIVING)
        receive_request(connection); /* its handshake goes on */
    else
        send_output(connection);
}

void hg_http_connection_flush(hg_http_connection *connection) {
    if (connection->transport.socket < 0) return;
    if (hg_http_stream_has_overflowed(connection->call))
        hg_http_connection_close(connection);
    else if (!has_output(connection->call) && take_events(connection))
        send_output(connection);
}

void hg_http_connection_reply(hg_http_exchange *exchange) {
    hg_http_call *call = (hg_http_call *)exchange;
    hg_http_connection *connection = call->connection;
    connection->phase = HG_HTTP_SENDING;
    connection->waiting_since_ns = hg_now_ns();
    if (connection->transport.socket < 0) {
        hg_http_connection_close(connection);
        return;
    }
    event_del(connection->probe_timer);
    if (call->stream.has_begun) {
        hg_http_connection_flush(connection);
        return;
    }
    prepare_head(connection, false);
    restart_timer(connection, options_of(connection)->stall_timeout_ms);
    send_output(connection);
}

static void on_probe_timer(evutil_socket_t socket, short what, void *connection) {
    (void)socket, (void)what;
    probe_caller(connection);
}

static void on_timer(evutil_socket_t socket, short what, void *context) {
    (void)socket, (void)what;
    hg_http_connection *connection = context;
    if (connection->phase == HG_HTTP_HANDLING && connection->call->on_alarm)
        connection->call->on_alarm(&connection->call->reader.exchange);
    else if (connection->phase == HG_HTTP_HANDLING &&
             !(connection->call->stream.has_sent_head && has_output(connection->call)))
        send_comment(connection);
    else if (connection->phase != HG_HTTP_RECEIVING)
        hg_http_connection_close(connection);
    else if (connection->input_start < connection->input_end)
        receive_request(connection);
    else
        abandon_request(connection, 408, "the client stalled");
}

void hg_http_connection_open(hg_http_server *server, hg_transport transport, const struct sockaddr_storage *peer) {
    hg_http_connection *connection = malloc(sizeof *connection);
    if (!connection) {
        hg_transport_close(&transport);
        return;
    }
    memset(connection, 0, offsetof(hg_http_connection, input));
    connection->server = server;
    connection->transport = transport;
    connection->peer = *peer;
    connection->waiting_since_ns = hg_now_ns();
    connection->readable = event_new(server->base, transport.socket, EV_READ | EV_PERSIST, on_readable, connection);
    connection->writable = event_new(server->base, transport.socket, EV_WRITE, on_writable, connection);
    connection->timer = evtimer_new(server->base, on_timer, connection);
    connection->probe_timer = evtimer_new(server->base, on_probe_timer, connection);
    LIST_INSERT_HEAD(&server->connections, connection, link);
    server->connection_count++;
    if (connection->readable && connection->writable && connection->timer && connection->probe_timer &&
        event_add(connection->readable, NULL) == 0)
        restart_timer(connection, server->site.options.idle_timeout_ms);
    else
        hg_http_connection_close(connection);
}
