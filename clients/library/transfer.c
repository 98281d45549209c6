/* Running a call through libcurl. The loop is our own, so that time limits and cancelling act at once. */
#include <limits.h>

#include "base/clock.h"
#include "clients/library/parts.h"

enum { BUFFER_BYTES = 512 << 10, LONGEST_POLL_MS = 1000, NS_PER_MS = 1000000 };

typedef struct {
    helmgemm_call *call;
    uint64_t sent_bytes;
    const hg_body_piece *piece; /* the one being sent */
    size_t piece_offset;
    char detail[CURL_ERROR_SIZE];
} transfer;

static size_t read_pieces(transfer *state, char *buffer, size_t room) {
    size_t filled = 0;
    while (state->piece && filled < room) {
        const size_t bytes = hg_min(room - filled, state->piece->bytes - state->piece_offset);
        if (bytes) memcpy(buffer + filled, state->piece->data + state->piece_offset, bytes);
        filled += bytes;
        state->piece_offset += bytes;
        if (state->piece_offset < state->piece->bytes) break;
        state->piece = state->piece->next;
        state->piece_offset = 0;
    }
    return filled;
}

static size_t on_read(char *buffer, size_t size, size_t count, void *context) {
    transfer *state = context;
    helmgemm_call *call = state->call;
    if (!call->source) return read_pieces(state, buffer, size * count);
    const ptrdiff_t bytes = call->source(call->source_context, state->sent_bytes, buffer, size * count);
    if (bytes < 0)
        hg_call_fail(call, HELMGEMM_CANCELLED, "the source cancelled the call");
    else if (bytes == 0 && (int64_t)state->sent_bytes < call->body_bytes)
        hg_call_fail(call, HELMGEMM_INVALID, "the source ended before its stated length");
    if (call->status != HELMGEMM_OK) return CURL_READFUNC_ABORT;
    state->sent_bytes += bytes;
    return bytes;
}

static int on_seek(void *context, curl_off_t offset, int origin) {
    transfer *state = context;
    if (offset != 0 || origin != SEEK_SET) return CURL_SEEKFUNC_CANTSEEK;
    state->sent_bytes = state->piece_offset = 0;
    state->piece = &state->call->first_piece;
    return CURL_SEEKFUNC_OK;
}

static size_t on_header(char *line, size_t size, size_t count, void *call) {
    return hg_call_take_header(call, line, size * count) ? size * count : CURL_WRITEFUNC_ERROR;
}

static size_t on_body(char *data, size_t size, size_t count, void *call) {
    return hg_call_take_body(call, data, size * count) ? size * count : CURL_WRITEFUNC_ERROR;
}

static void set_address(helmgemm_call *call) {
    const helmgemm_client *client = call->client;
    const char *base = client->server;
    if (strncmp(base, "unix:", 5) == 0) {
        curl_easy_setopt(client->curl, CURLOPT_UNIX_SOCKET_PATH, base + 5);
        curl_easy_setopt(client->curl, CURLOPT_PROXY, "");
        base = base[5] ? "localhost" : "";
    }
    size_t length = strlen(base);
    while (length && base[length - 1] == '/') length--;
    if (!length || base[0] == '/' || base[length - 1] == ':' || strpbrk(base, "?#"))
        hg_call_fail(call, HELMGEMM_INVALID, "the server '%s' is not a URL, HOST:PORT or unix:PATH", client->server);
    hg_text url = {.arena = &call->arena, .err = &call->memory_error};
    hg_text_print(&url, "%s%.*s%s%c", strstr(base, "://") ? "" : "http://", (int)length, base, call->path.data, 0);
    if (url.has_failed || curl_easy_setopt(client->curl, CURLOPT_URL, url.data) != CURLE_OK)
        hg_call_has_memory(call, NULL);
    curl_easy_setopt(client->curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(client->curl, CURLOPT_PATH_AS_IS, 1L);
    if (!client->ca_file) return;
    curl_easy_setopt(client->curl, CURLOPT_CAINFO, client->ca_file);
    curl_easy_setopt(client->curl, CURLOPT_CAPATH, NULL);
}

static void set_headers(helmgemm_call *call) {
    const helmgemm_client *client = call->client;
    if (client->key) {
        hg_text value = {.arena = &call->arena, .err = &call->memory_error};
        hg_text_print(&value, "Bearer %s%c", client->key, 0);
        if (hg_call_has_memory(call, value.has_failed ? NULL : value.data))
            helmgemm_call_add_header(call, "Authorization", value.data);
    }
    if (client->budget) helmgemm_call_add_header(call, "Helmgemm-Budget", client->budget);
    if (!call->has_content_type && !call->form) helmgemm_call_add_header(call, "Content-Type", "application/json");
    /* An empty value removes the header: a pipeline should not begin with a round trip. */
    if (call->source) helmgemm_call_add_header(call, "Expect", "");
    curl_easy_setopt(client->curl, CURLOPT_HTTPHEADER, call->headers);
    curl_easy_setopt(client->curl, CURLOPT_USERAGENT, "libhelmgemm/" HG_VERSION);
}

static void set_body(transfer *state) {
    const helmgemm_call *call = state->call;
    CURL *curl = call->client->curl;
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call->method);
    if (call->form) {
        curl_easy_setopt(curl, CURLOPT_MIMEPOST, call->form);
    } else if (strcmp(call->method, "HEAD") == 0) {
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    } else if (call->body_kind != HG_BODY_NONE || strcmp(call->method, "GET") != 0) {
        curl_easy_setopt(curl, CURLOPT_POST, 1L);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)call->body_bytes);
        curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_read);
        curl_easy_setopt(curl, CURLOPT_READDATA, state);
        curl_easy_setopt(curl, CURLOPT_SEEKFUNCTION, on_seek);
        curl_easy_setopt(curl, CURLOPT_SEEKDATA, state);
    }
}

static void set_transport(transfer *state) {
    const helmgemm_client *client = state->call->client;
    CURL *curl = client->curl;
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)(client->connect_ms ? client->connect_ms : INT_MAX));
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)client->call_ms);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)BUFFER_BYTES);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, state->detail);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, state->call);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, state->call);
}

static void explain(const transfer *state, CURLcode result) {
    helmgemm_status status = HELMGEMM_UNREACHABLE;
    switch (result) {
    case CURLE_OK: return;
    case CURLE_OPERATION_TIMEDOUT: status = HELMGEMM_TIMED_OUT; break;
    case CURLE_OUT_OF_MEMORY: status = HELMGEMM_NO_MEMORY; break;
    case CURLE_WEIRD_SERVER_REPLY: status = HELMGEMM_BAD_REPLY; break;
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
    case CURLE_READ_ERROR:
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE: status = HELMGEMM_INVALID; break;
    default: break;
    }
    /* For a Unix socket the detail would name a host and port that play no part. */
    const bool has_detail = *state->detail && result != CURLE_COULDNT_CONNECT;
    hg_call_fail(state->call, status, "%s: %s", state->call->client->server,
                 has_detail ? state->detail : curl_easy_strerror(result));
}

static curl_off_t count_moved_bytes(CURL *curl) {
    curl_off_t sent = 0, received = 0;
    long header_bytes = 0;
    curl_easy_getinfo(curl, CURLINFO_SIZE_UPLOAD_T, &sent);
    curl_easy_getinfo(curl, CURLINFO_SIZE_DOWNLOAD_T, &received);
    curl_easy_getinfo(curl, CURLINFO_HEADER_SIZE, &header_bytes);
    return sent + received + header_bytes;
}

static void exchange(transfer *state) {
    helmgemm_call *call = state->call;
    helmgemm_client *client = call->client;
    uint64_t moved_ns = hg_now_ns();
    for (curl_off_t moved_bytes = 0; !atomic_exchange(&client->is_cancelled, false);) {
        int running, queued;
        const CURLMsg *message = NULL;
        if (curl_multi_perform(client->connections, &running) != CURLM_OK)
            explain(state, CURLE_OUT_OF_MEMORY);
        else if ((message = curl_multi_info_read(client->connections, &queued)))
            explain(state, message->data.result);
        if (message || call->status != HELMGEMM_OK) return;

        if (count_moved_bytes(client->curl) != moved_bytes) moved_ns = hg_now_ns();
        moved_bytes = count_moved_bytes(client->curl);
        const int64_t silent_ms = (int64_t)(hg_now_ns() - moved_ns) / NS_PER_MS;
        const int64_t wait_ms = client->silence_ms ? client->silence_ms - silent_ms : LONGEST_POLL_MS;
        if (wait_ms <= 0) {
            hg_call_fail(call, HELMGEMM_TIMED_OUT, "%s: silent for %d ms", client->server, client->silence_ms);
            return;
        }
        curl_multi_poll(client->connections, NULL, 0, (int)hg_min(wait_ms, LONGEST_POLL_MS), NULL);
    }
    hg_call_fail(call, HELMGEMM_CANCELLED, "the call was cancelled");
}

helmgemm_status helmgemm_call_run(helmgemm_call *call) {
    if (!call) return HELMGEMM_NO_MEMORY;
    if (call->has_run) hg_call_fail(call, HELMGEMM_INVALID, "a call runs only once");
    call->has_run = true;
    if (call->status != HELMGEMM_OK) return call->status;

    helmgemm_client *client = call->client;
    transfer state = {.call = call, .piece = &call->first_piece};
    if (call->body_kind == HG_BODY_TENSORS) hg_call_finish_inputs(call);
    set_address(call);
    set_headers(call);
    set_body(&state);
    set_transport(&state);
    if (call->status == HELMGEMM_OK && curl_multi_add_handle(client->connections, client->curl) != CURLM_OK)
        explain(&state, CURLE_OUT_OF_MEMORY);
    if (call->status == HELMGEMM_OK) exchange(&state);
    curl_multi_remove_handle(client->connections, client->curl);
    curl_easy_reset(client->curl);
    if (call->status == HELMGEMM_OK) hg_call_finish_reply(call);
    return call->status;
}
