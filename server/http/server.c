/* The server's life: its event loop and that loop's mailbox, and draining. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "server/http/loop.h"

enum {
    LARGEST_UPLOADS_AT_ONCE = 4,
    SPARE_DESCRIPTORS = 64, /* kept from connections, for the ledger and the models' files */
};

hg_http_options hg_http_default_options(void) {
    return (hg_http_options){
        .listen = {"127.0.0.1:8000"},
        .worker_count = 5, /* a long recording holds one for seconds */
        .max_connections = 4096,
        .max_header_bytes = 32 << 10,
        .max_body_bytes = 64 << 20,
        .max_upload_bytes = (size_t)2 << 30,
        .max_unsent_bytes = 32 << 20,
        .idle_timeout_ms = 620 * 1000, /* longer than common proxies keep theirs, so that they close first */
        .stall_timeout_ms = 20 * 1000,
        .drain_timeout_ms = 25 * 1000, /* inside the 30 s that Kubernetes allows */
    };
}

/* Posts a call, or with none asks for the drain. Waking under the lock keeps the server alive until that is done. */
static void post(hg_http_server *server, hg_http_call *call) {
    hg_http_mailbox *mailbox = &server->for_loop;
    pthread_mutex_lock(&mailbox->lock);
    if (STAILQ_EMPTY(&mailbox->calls)) eventfd_write(server->wake_descriptor, 1);
    if (call)
        STAILQ_INSERT_TAIL(&mailbox->calls, call, link);
    else
        mailbox->asks_to_drain = true;
    pthread_mutex_unlock(&mailbox->lock);
}

void hg_http_post_stream(hg_http_call *call) {
    hg_http_server *server = call->connection->server;
    pthread_mutex_lock(&server->for_loop.lock);
    const bool was_empty = STAILQ_EMPTY(&server->for_loop.streams);
    STAILQ_INSERT_TAIL(&server->for_loop.streams, call, stream.link);
    pthread_mutex_unlock(&server->for_loop.lock);
    if (was_empty) eventfd_write(server->wake_descriptor, 1);
}

void hg_http_run_on_worker(hg_http_exchange *exchange, hg_http_task *task) {
    hg_http_call *call = (hg_http_call *)exchange;
    call->task = task;
    hg_http_workers_post(call->connection->server->workers, call);
}

void hg_http_run_on_loop(hg_http_exchange *exchange, hg_http_task *task) {
    hg_http_call *call = (hg_http_call *)exchange;
    call->task = task;
    post(call->connection->server, call);
}

void hg_http_after_turn(hg_http_exchange *exchange, void (*task)(void *context)) {
    hg_http_server *server = ((hg_http_call *)exchange)->connection->server;
    server->after_turn = task;
    event_active(server->turn_end, 0, 0);
}

static void on_turn_end(evutil_socket_t none, short what, void *context) {
    (void)none, (void)what;
    hg_http_server *server = context;
    server->after_turn(server->site.context);
}

static void *run_loop(void *context) {
    hg_http_server *server = context;
    pthread_setname_np(pthread_self(), "hg-http");
    hg_thread_ask_short_slices();
    event_base_dispatch(server->base);
    return NULL;
}

void hg_http_forget_connection(hg_http_server *server, hg_http_connection *connection) {
    LIST_REMOVE(connection, link);
    server->connection_count--;
    if (!server->is_draining)
        hg_http_resume_accepting(server);
    else if (!server->connection_count)
        event_base_loopbreak(server->base);
}

static void for_each_connection(hg_http_server *server, void (*visit)(hg_http_connection *)) {
    for (hg_http_connection *each = LIST_FIRST(&server->connections), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        visit(each);
    }
}

static void on_drain_timeout(evutil_socket_t none, short what, void *server) {
    (void)none, (void)what;
    for_each_connection(server, hg_http_connection_close);
}

static void begin_drain(hg_http_server *server) {
    hg_http_close_doors(server);
    server->is_draining = true;
    hg_http_set_timer(server->drain_timer, server->site.options.drain_timeout_ms);
    if (!server->connection_count) event_base_loopbreak(server->base);
    for_each_connection(server, hg_http_connection_close_if_idle);
}

static void on_woken(evutil_socket_t descriptor, short what, void *context) {
    (void)what;
    hg_http_server *server = context;
    hg_http_mailbox *mailbox = &server->for_loop;
    eventfd_read(descriptor, &(eventfd_t){0});
    pthread_mutex_lock(&mailbox->lock);
    hg_http_call *call = STAILQ_FIRST(&mailbox->calls), *streaming = STAILQ_FIRST(&mailbox->streams);
    STAILQ_INIT(&mailbox->calls);
    STAILQ_INIT(&mailbox->streams);
    bool should_drain = mailbox->asks_to_drain && !server->is_draining;
    pthread_mutex_unlock(&mailbox->lock);
    if (should_drain) begin_drain(server);
    /* Streams first: one of the calls may end a stream, and free it. */
    for (hg_http_call *next; streaming; streaming = next) {
        next = STAILQ_NEXT(streaming, stream.link);
        hg_http_stream_unpost(streaming);
        hg_http_connection_flush(streaming->connection);
    }
    for (hg_http_call *next; call; call = next) {
        next = STAILQ_NEXT(call, link);
        call->task(&call->reader.exchange);
    }
}

static hg_status create_events(hg_http_server *server, hg_error *err) {
    server->wake_descriptor = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (server->wake_descriptor >= 0) server->base = event_base_new();
    if (!server->base) return hg_fail(err, HG_IO, "cannot make the event loop: %s", strerror(errno));
    server->woken = event_new(server->base, server->wake_descriptor, EV_READ | EV_PERSIST, on_woken, server);
    server->drain_timer = evtimer_new(server->base, on_drain_timeout, server);
    server->turn_end = evtimer_new(server->base, on_turn_end, server);
    if (server->woken && server->drain_timer && server->turn_end && event_add(server->woken, NULL) == 0) return HG_OK;
    return hg_fail(err, HG_NO_MEMORY, "out of memory for the event loop");
}

static size_t fit_descriptor_limit(size_t connections) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur >= connections + SPARE_DESCRIPTORS) return connections;
    return limit.rlim_cur - hg_min(SPARE_DESCRIPTORS, limit.rlim_cur / 2);
}

hg_status hg_http_create(const hg_http_options *options, hg_http_server **out, hg_error *err) {
    *out = NULL;
    hg_http_server *server = calloc(1, sizeof *server);
    if (!server) return hg_fail(err, HG_NO_MEMORY, "out of memory for the HTTP server");
    server->site.options = *options;
    server->site.options.max_connections = fit_descriptor_limit(options->max_connections);
    server->disk.limit_bytes =
        hg_min(options->max_upload_bytes, INT64_MAX / LARGEST_UPLOADS_AT_ONCE) * LARGEST_UPLOADS_AT_ONCE;
    server->site.disk = &server->disk;
    server->site.shares = server->shares;
    pthread_mutex_init(&server->tls_lock, NULL);
    pthread_mutex_init(&server->for_loop.lock, NULL);
    STAILQ_INIT(&server->for_loop.calls);
    STAILQ_INIT(&server->for_loop.streams);
    hg_status status = create_events(server, err);
    if (status == HG_OK) status = hg_http_open_doors(server, err);
    if (status == HG_OK && options->access_log_path)
        status = hg_access_log_create(options->access_log_path, &server->access_log, err);
    if (status == HG_OK)
        *out = server;
    else
        hg_http_destroy(server);
    return status;
}

hg_status hg_http_start(hg_http_server *server, const hg_http_route *routes, void *context, hg_error *err) {
    server->site.routes = routes;
    server->site.context = context;
    HG_TRY(hg_http_workers_create(hg_max(server->site.options.worker_count, 1), &server->workers, err));
    const int fault = pthread_create(&server->loop_thread, NULL, run_loop, server);
    server->is_running = !fault;
    return fault ? hg_fail(err, HG_IO, "cannot start the HTTP threads: %s", strerror(fault)) : HG_OK;
}

hg_status hg_http_reload(hg_http_server *server, hg_error *err) {
    const hg_status status = hg_http_load_certificate(server, err);
    if (server->access_log) HG_TRY(hg_access_log_reopen(server->access_log, err));
    return status;
}

bool hg_http_is_leaving(const hg_http_exchange *exchange) {
    return ((const hg_http_call *)exchange)->connection->server->is_leaving;
}

void hg_http_leave(hg_http_server *server) {
    server->is_leaving = true;
    struct timespec delay = hg_timespec(server->site.options.drain_delay_ms * UINT64_C(1000000));
    TEMP_FAILURE_RETRY(nanosleep(&delay, &delay));
}

void hg_http_drain(hg_http_server *server) {
    server->is_leaving = true;
    if (server->is_running) {
        post(server, NULL);
        pthread_join(server->loop_thread, NULL);
        server->is_running = false;
    }
    hg_http_workers_destroy(server->workers);
    server->workers = NULL;
}

void hg_http_destroy(hg_http_server *server) {
    if (!server) return;
    hg_http_drain(server);
    hg_access_log_destroy(server->access_log);
    hg_http_free_doors(server);
    struct event *events[] = {server->woken, server->drain_timer, server->turn_end};
    for (size_t i = 0; i < HG_COUNT(events); i++)
        if (events[i]) event_free(events[i]);
    if (server->base) event_base_free(server->base);
    if (server->wake_descriptor >= 0) close(server->wake_descriptor);
    free(server);
}
