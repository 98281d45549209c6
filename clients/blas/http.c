/* GEMM calls over HTTP. The client library is loaded on first need, so that a program which uses the socket never gets
 * libcurl and all that it brings. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "clients/blas/link.h"
#include "clients/library/helmgemm.h"

#define LIBRARY "libhelmgemm.so.0"

/* The library's function of that name. Its ABI only grows, so the functions of its first version are there. */
#define LOADED(http, function) ((__typeof__(function) *)dlsym((http)->library, #function))

typedef struct hg_blas_http {
    void *library;
    helmgemm_client *client;
} hg_blas_http;

typedef struct {
    char head[sizeof(hg_gemm_reply)];
    char *result;
    size_t received_bytes, expected_bytes; /* of both together */
} arrival;

static void close_link(hg_blas_link *link) {
    if (link->http) LOADED(link->http, helmgemm_client_destroy)(link->http->client);
    free(link->http);
    link->http = NULL;
    if (link->memory) munmap(link->memory, link->memory_bytes);
    link->memory = NULL;
    link->memory_bytes = 0;
}

static hg_status create_client(hg_blas_link *link, hg_error *err) {
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library) return hg_fail(err, HG_INVALID, "HTTP needs the client library: %s", dlerror());
    hg_blas_http *http = link->http = malloc(sizeof *http);
    if (!http) return hg_fail(err, HG_NO_MEMORY, "out of memory");
    http->library = library;
    http->client = LOADED(http, helmgemm_client_create)(link->settings->server);
    LOADED(http, helmgemm_client_set_key)(http->client, link->settings->key);
    LOADED(http, helmgemm_client_set_ca_file)(http->client, link->settings->ca_file);
    return HG_OK;
}

/* Runs and destroys it. A refusal goes into the reply. */
static hg_status run(const hg_blas_http *http, helmgemm_call *call, hg_gemm_reply *reply, hg_error *err) {
    const helmgemm_status outcome = LOADED(http, helmgemm_call_run)(call);
    const char *cause = LOADED(http, helmgemm_call_error)(call);
    const char *retry_after = LOADED(http, helmgemm_call_header)(call, "Retry-After");
    hg_status status = HG_OK;
    if (outcome >= HELMGEMM_REFUSED) {
        reply->status = LOADED(http, helmgemm_call_http_status)(call);
        reply->retry_after_ms = retry_after ? 1000 * hg_min(labs(strtol(retry_after, NULL, 10) % INT32_MAX), 3600) : 0;
        snprintf(reply->message, sizeof reply->message, "%s", cause);
    } else if (outcome != HELMGEMM_OK) {
        status = outcome == HELMGEMM_TIMED_OUT ? HG_BUSY : outcome == HELMGEMM_INVALID ? HG_INVALID : HG_IO;
        hg_error_set(err, "%s", cause);
    }
    LOADED(http, helmgemm_call_destroy)(call);
    return status;
}

static hg_status open_link(hg_blas_link *link, bool is_in_doubt, int wait_ms, hg_gemm_reply *reply, hg_error *err) {
    if (!link->http) HG_TRY(create_client(link, err));
    if (!is_in_doubt) return HG_OK;
    const hg_blas_http *http = link->http;
    LOADED(http, helmgemm_client_set_timeouts)(http->client, wait_ms, 0, wait_ms);
    /* Any answer will do: a gateway may not pass this route. */
    hg_gemm_reply ignored;
    (void)reply;
    return run(http, LOADED(http, helmgemm_call_create)(http->client, "GET", "/v2/health/live"), &ignored, err);
}

static hg_status map(hg_blas_link *link, size_t bytes, hg_error *err) {
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return hg_fail(err, HG_NO_MEMORY, "cannot map %zu bytes: %m", bytes);
    link->memory = memory;
    return HG_OK;
}

static int take(void *context, const void *data, size_t bytes) {
    arrival *reply = context;
    if (bytes > reply->expected_bytes - reply->received_bytes) return -1;
    const size_t head_bytes = hg_min(hg_max((int64_t)(sizeof reply->head - reply->received_bytes), 0), bytes);
    if (head_bytes) memcpy(reply->head + reply->received_bytes, data, head_bytes);
    reply->received_bytes += bytes;
    if (bytes > head_bytes)
        memcpy(reply->result + (reply->received_bytes - sizeof reply->head) - (bytes - head_bytes),
               (const char *)data + head_bytes, bytes - head_bytes);
    return 0;
}

static hg_status exchange(hg_blas_link *link, const hg_gemm_call *call, int work_ms, hg_gemm_reply *reply,
                          hg_error *err) {
    const hg_blas_http *http = link->http;
    const int timeout_ms = link->settings->timeout_ms;
    hg_gemm_call sent = *call;
    const size_t body_bytes = hg_gemm_call_lay_out(&sent, false);
    memcpy(link->memory, &sent, sizeof sent);
    arrival arrived = {.result = link->memory + call->out.offset,
                       .expected_bytes = sizeof *reply + call->m * call->n * call->element_bytes};
    LOADED(http, helmgemm_client_set_timeouts)(http->client, timeout_ms, timeout_ms + work_ms, 0);
    helmgemm_call *request = LOADED(http, helmgemm_call_create)(http->client, "POST", HG_GEMM_ROUTE);
    LOADED(http, helmgemm_call_add_header)(request, "Content-Type", "application/octet-stream");
    LOADED(http, helmgemm_call_add_bytes)(request, link->memory, body_bytes);
    LOADED(http, helmgemm_call_set_sink)(request, take, &arrived);
    *reply = (hg_gemm_reply){0};
    HG_TRY(run(http, request, reply, err));
    if (reply->status) return HG_OK;
    if (arrived.received_bytes != arrived.expected_bytes) return hg_fail(err, HG_IO, "its reply has the wrong length");
    return hg_gemm_reply_read(arrived.head, sizeof arrived.head, reply, err);
}

const hg_blas_transport hg_blas_http_transport = {open_link, map, exchange, close_link};
