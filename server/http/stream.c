/* Server-sent events, from any thread to the event loop. A writer pays for a lock and a copy, and wakes the loop only
 * if that is not due to look anyway. What gathers in the meantime leaves as one chunk. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/http/loop.h"

enum {
    FREE_BYTES = 8 << 10, /* of each buffer are outside the budget, so that a reader who keeps up is never cut off */
    KERNEL_UNSENT_BYTES = 64 << 10,
};

static const hg_http_options *options_of(const hg_http_call *call) { return &call->connection->server->site.options; }

static size_t charged_bytes(size_t capacity_bytes) { return hg_max(capacity_bytes, FREE_BYTES) - FREE_BYTES; }

static void free_events(const hg_http_call *call, hg_http_events *events) {
    hg_memory_release(options_of(call)->budget, charged_bytes(events->capacity_bytes));
    free(events->data);
    *events = (hg_http_events){0};
}

static bool make_room(hg_http_call *call, size_t bytes) {
    const hg_http_options *options = options_of(call);
    hg_http_events *events = &call->stream.gathered;
    const size_t needed_bytes = events->bytes + bytes;
    /* The limit is on what has piled up, so one event may be of any size. */
    if (events->bytes > options->max_unsent_bytes) return false;
    if (events->data && needed_bytes <= events->capacity_bytes) return true;
    const size_t capacity_bytes = needed_bytes <= FREE_BYTES ? FREE_BYTES : needed_bytes + events->bytes / 2;
    const size_t more_bytes = charged_bytes(capacity_bytes) - charged_bytes(events->capacity_bytes);
    hg_error ignored;
    if (more_bytes && hg_memory_reserve(options->budget, more_bytes, &ignored) != HG_OK) return false;
    char *grown = realloc(events->data, capacity_bytes);
    if (grown)
        *events = (hg_http_events){grown, events->bytes, capacity_bytes};
    else
        hg_memory_release(options->budget, more_bytes);
    return grown != NULL;
}

void hg_http_offer_stream(hg_http_exchange *exchange) {
    hg_http_call *call = (hg_http_call *)exchange;
    call->stream.is_offered = true;
    if (hg_http_has_hung_up(exchange)) return;
    /* Or the kernel would take megabytes on behalf of a caller that has stopped reading. */
    setsockopt(call->connection->transport.socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){KERNEL_UNSENT_BYTES},
               sizeof(int));
    hg_http_set_timer(call->connection->timer, options_of(call)->stall_timeout_ms);
}

/* Under the lock. */
static void gather(hg_http_call *call, const char *events, size_t bytes) {
    hg_http_event_stream *stream = &call->stream;
    stream->has_begun = true;
    stream->has_overflowed = stream->has_overflowed || !make_room(call, bytes);
    if (stream->has_overflowed) return;
    memcpy(stream->gathered.data + stream->gathered.bytes, events, bytes);
    stream->gathered.bytes += bytes;
}

void hg_http_stream(hg_http_exchange *exchange, const char *events, size_t bytes) {
    hg_http_call *call = (hg_http_call *)exchange;
    if (!bytes) return;
    pthread_mutex_lock(&call->stream.lock);
    gather(call, events, bytes);
    const bool was_posted = call->stream.is_posted;
    call->stream.is_posted = true;
    pthread_mutex_unlock(&call->stream.lock);
    if (!was_posted) hg_http_post_stream(call);
}

bool hg_http_stream_add_comment(hg_http_call *call) {
    pthread_mutex_lock(&call->stream.lock);
    const bool is_offered = call->stream.is_offered;
    if (is_offered) gather(call, ":\n\n", strlen(":\n\n"));
    pthread_mutex_unlock(&call->stream.lock);
    return is_offered;
}

bool hg_http_withdraw_stream(hg_http_exchange *exchange) {
    hg_http_event_stream *stream = &((hg_http_call *)exchange)->stream;
    pthread_mutex_lock(&stream->lock);
    const bool has_begun = stream->is_offered = stream->has_begun;
    pthread_mutex_unlock(&stream->lock);
    if (!has_begun) ((hg_http_call *)exchange)->added_header_bytes = 0;
    return !has_begun;
}

static void end_on_loop(hg_http_exchange *exchange) {
    ((hg_http_call *)exchange)->stream.has_begun = true;
    hg_http_connection_reply(exchange);
}

void hg_http_end_stream(hg_http_exchange *exchange) { hg_http_run_on_loop(exchange, end_on_loop); }

/* HTTP/1.0 has no chunks: there the end of the connection is the end of the stream. */
static void frame(hg_http_call *call, bool is_last) {
    hg_http_event_stream *stream = &call->stream;
    const bool is_chunked = call->reader.parser.http_minor;
    const size_t bytes = stream->leaving.bytes;
    struct iovec *part = call->parts = stream->parts;
    if (bytes && is_chunked)
        *part++ = (struct iovec){stream->chunk_size, sprintf(stream->chunk_size, "%zx\r\n", bytes)};
    *part++ = (struct iovec){stream->leaving.data, bytes};
    if (bytes && is_chunked) *part++ = (struct iovec){"\r\n", strlen("\r\n")};
    if (is_last && is_chunked) *part++ = (struct iovec){"0\r\n\r\n", strlen("0\r\n\r\n")};
    call->part_count = part - stream->parts;
    call->reader.keeps_alive &= is_chunked;
    stream->has_sent_end = is_last;
    if (stream->has_sent_head) return;
    call->status = 200;
    hg_http_add_header(&call->reader.exchange, "Content-Type", "text/event-stream");
    hg_http_add_header(&call->reader.exchange, "Cache-Control", "no-cache");
    hg_http_add_header(&call->reader.exchange, "X-Accel-Buffering", "no");
}

bool hg_http_stream_take(hg_http_call *call) {
    hg_http_event_stream *stream = &call->stream;
    if (stream->leaving.capacity_bytes > FREE_BYTES) free_events(call, &stream->leaving);
    const hg_http_events emptied = {stream->leaving.data, 0, stream->leaving.capacity_bytes};
    pthread_mutex_lock(&stream->lock);
    stream->leaving = stream->gathered;
    stream->gathered = emptied;
    const bool is_last = stream->has_begun && call->connection->phase == HG_HTTP_SENDING && !stream->has_sent_end;
    pthread_mutex_unlock(&stream->lock);
    if (!stream->leaving.bytes && !is_last) return false;
    frame(call, is_last);
    return true;
}

void hg_http_stream_unpost(hg_http_call *call) {
    pthread_mutex_lock(&call->stream.lock);
    call->stream.is_posted = false;
    pthread_mutex_unlock(&call->stream.lock);
}

bool hg_http_stream_has_overflowed(hg_http_call *call) {
    pthread_mutex_lock(&call->stream.lock);
    const bool has_overflowed = call->stream.has_overflowed;
    pthread_mutex_unlock(&call->stream.lock);
    return has_overflowed;
}

void hg_http_stream_fini(hg_http_call *call) {
    free_events(call, &call->stream.gathered);
    free_events(call, &call->stream.leaving);
    pthread_mutex_destroy(&call->stream.lock);
}
