/* After a failure the server is left alone for a pause, and then one call tries it. After a stall, that call first asks
 * whether it is back, and waits only a small part of the pause. So a stalled server costs one timeout, and after that a
 * fixed share of the time. */
#include "clients/blas/offload.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "clients/blas/call.h"
#include "clients/blas/helmgemm-blas.h"

enum { FIRST_PAUSE_MS = 1000, LONGEST_PAUSE_MS = 64000, PAUSE_PER_WAIT = 50, LONGEST_STUCK_PAUSE_MS = 600000 };
enum { LARGEST_KEPT_BYTES = 1 << 30, TOO_LARGE_FOR_MS = 60000 };

/* BLAS has no handle to keep this in. */
static struct {
    hg_blas_settings settings;
    pthread_mutex_t lock; /* for all below, and the budget */
    hg_blas_link *links;
    int64_t pause_ms, resumes_at_ms; /* no pause while all is well */
    size_t too_large_bytes;
    int64_t too_large_until_ms;
    bool has_stalled, has_warned;
    hg_blas_residents residents;
} process = {.lock = PTHREAD_MUTEX_INITIALIZER};
static pthread_once_t once = PTHREAD_ONCE_INIT;

static void lock(void) { pthread_mutex_lock(&process.lock); }
static void unlock(void) { pthread_mutex_unlock(&process.lock); }

static hg_blas_link closed_link(hg_blas_link *next) {
    return (hg_blas_link){next, &process.settings, &process.lock, .socket = -1, .unsent_memory = -1};
}

/* The parent's connections are not the child's to use or to end. An HTTP client is abandoned, since destroying it
 * would write to its connection. One that was at work may have held a lock of libcurl or OpenSSL, which nobody in the
 * child would release. */
static void start_child(void) {
    for (hg_blas_link *link = process.links; link; link = link->next) {
        if (link->is_taken && !process.settings.socket_path) process.resumes_at_ms = INT64_MAX;
        if (link->socket >= 0) close(link->socket);
        if (link->unsent_memory >= 0) close(link->unsent_memory);
        *link = closed_link(link->next);
    }
    unlock();
}

/* At loading, since a fork that is under way at the first call would miss these. */
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(lock, unlock, start_child); }

static void start(void) {
    const int kept_errno = errno;
    hg_blas_settings_read(&process.settings);
    process.residents.lock = &process.lock;
    /* Keeping costs the server several copies' time, and iterations use many a matrix just twice. */
    process.residents.first_rest_count = process.settings.socket_path != NULL;
    if (getrandom(&process.residents.seed, sizeof process.residents.seed, GRND_NONBLOCK) < 0)
        process.residents.seed = hg_now_ns();
    errno = kept_errno;
}

int helmgemm_blas_set_budget(const char *budget) {
    pthread_once(&once, start);
    lock();
    const bool is_set = hg_blas_budget_parse(budget, &process.settings.budget);
    unlock();
    return is_set ? 0 : -1;
}

/* A call's size is the harmonic mean of m, n and k: it grows as the work does for each byte that must be copied.
 * Nothing is divided, since NumPy would report a division by zero as its own. */
bool hg_blas_is_worth_sending(const hg_blas_product *product) {
    pthread_once(&once, start);
    if (!*process.settings.server) return false;
    if (!hg_blas_reads_operands(product)) return process.settings.threshold == 0;
    const double m = (double)product->m, n = (double)product->n, k = (double)product->k;
    return 3 * m * n * k >= process.settings.threshold * (m * n + m * k + n * k);
}

static hg_blas_link *take_link(void) {
    hg_blas_link *link = process.links;
    while (link && link->is_taken) link = link->next;
    if (!link && (link = malloc(sizeof *link))) {
        *link = closed_link(process.links);
        process.links = link;
    }
    if (link) link->is_taken = true;
    return link;
}

/* What a call's admission found, and what its end asks of later calls. */
typedef struct {
    size_t bytes;
    int64_t last_pause_ms, least_pause_ms;
    bool is_in_doubt;
    const char *excuse; /* if it is not admitted */
} attempt;

/* Gives the call its link and budget, unless it should stay here. */
static bool admit(hg_blas_call *call, attempt *tried) {
    const int64_t at_ms = hg_blas_now_ms();
    lock();
    const bool is_too_large = at_ms < process.too_large_until_ms && tried->bytes >= process.too_large_bytes;
    if (tried->bytes && !is_too_large && at_ms >= process.resumes_at_ms) call->link = take_link();
    tried->last_pause_ms = process.pause_ms;
    tried->is_in_doubt = process.has_stalled;
    tried->excuse = process.resumes_at_ms == INT64_MAX ? "not tried, in a child that was forked during an HTTP call"
                                                       : "not tried, after an earlier failure";
    if (call->link && process.pause_ms) process.resumes_at_ms = at_ms + process.pause_ms; /* others do not ask too */
    memcpy(call->wire.budget, process.settings.budget.text, sizeof call->wire.budget);
    unlock();
    return call->link;
}

static hg_status try_server(hg_blas_call *call, attempt *tried, hg_error *err) {
    const bool is_in_doubt = tried->is_in_doubt;
    const int wait_ms = is_in_doubt ? (int)(tried->last_pause_ms / PAUSE_PER_WAIT) : process.settings.timeout_ms;
    call->reply.status = 200;
    HG_TRY(call->transport->open(call->link, is_in_doubt, wait_ms, &call->reply, err));
    const int64_t started_ms = hg_blas_now_ms();
    const hg_status status = call->reply.status == 200 ? hg_blas_call_run(call, err) : HG_OK;
    /* It greets us, but stalls on work again: each try would cost a whole wait. */
    if (status == HG_BUSY && is_in_doubt)
        tried->least_pause_ms = hg_min(PAUSE_PER_WAIT * (hg_blas_now_ms() - started_ms), LONGEST_STUCK_PAUSE_MS);
    const uint32_t code = call->reply.status;
    if (status != HG_OK || code == 200) return status;
    tried->least_pause_ms = hg_min(call->reply.retry_after_ms, LONGEST_PAUSE_MS);
    hg_error_set(err, "%s (status %" PRIu32 ")", call->reply.message, code);
    return code == 413 ? HG_NO_MEMORY : code / 100 == 4 && code != 429 ? HG_INVALID : HG_IO;
}

/* True for the first failure that the user must mend. */
static bool release(hg_blas_link *link, hg_status status, const attempt *tried) {
    lock();
    link->is_taken = false;
    process.has_stalled = status == HG_BUSY;
    if (status == HG_OK || status == HG_NO_MEMORY) {
        process.pause_ms = process.resumes_at_ms = 0;
    } else {
        /* A server that is absent or busy costs no wait, and so can be asked often. */
        const int64_t next_ms = tried->last_pause_ms * (status == HG_IO ? 1 : 2);
        process.pause_ms = hg_min(hg_max(next_ms, FIRST_PAUSE_MS), LONGEST_PAUSE_MS);
        process.resumes_at_ms = hg_blas_now_ms() + hg_max(process.pause_ms, tried->least_pause_ms);
    }
    if (status == HG_NO_MEMORY) {
        process.too_large_bytes = tried->bytes;
        process.too_large_until_ms = hg_blas_now_ms() + TOO_LARGE_FOR_MS;
    }
    const bool warns = status == HG_INVALID && !process.has_warned;
    process.has_warned |= warns;
    unlock();
    return warns;
}

static void log_call(const hg_blas_call *call, const char *failure) {
    static const char *const sources[] = {[HG_GEMM_SENT] = "sent", [HG_GEMM_KEEP] = "kept", [HG_GEMM_NAMED] = "named"};
    const hg_gemm_call *wire = &call->wire;
    const hg_gemm_reply *reply = &call->reply;
    hg_error line;
    if (failure)
        hg_error_set(&line, "local: %s", failure);
    else
        hg_error_set(&line, "%s, error %.2g, %.6f J (%s), operands %s and %s, request %s", reply->plan, reply->error,
                     (double)reply->energy_uj / 1e6, reply->energy_source, sources[wire->a.source],
                     sources[wire->b.source], reply->id);
    hg_blas_say("%cgemm %" PRIu64 "x%" PRIu64 "x%" PRIu64 ": %s", wire->element_bytes == sizeof(float) ? 's' : 'd',
                wire->m, wire->n, wire->k, line.text);
}

static bool offload(const hg_blas_product *product) {
    const hg_blas_settings *settings = &process.settings;
    hg_blas_call call = {product, settings->socket_path ? &hg_blas_socket_transport : &hg_blas_http_transport,
                         .residents = &process.residents};
    attempt tried = {.bytes = hg_blas_call_describe(&call)};
    if (!admit(&call, &tried)) {
        if (settings->logs) log_call(&call, tried.excuse);
        return false;
    }
    hg_error err;
    const hg_status status = try_server(&call, &tried, &err);
    if (status != HG_OK || call.link->memory_bytes > LARGEST_KEPT_BYTES) call.transport->close(call.link);
    const bool warns = release(call.link, status, &tried);
    if (settings->logs)
        log_call(&call, status == HG_OK ? NULL : err.text);
    else if (warns)
        hg_blas_say("%s: %s. Calls stay in this program", settings->server, err.text);
    return status == HG_OK;
}

/* The program expects a GEMM neither to set errno nor to be a point of cancellation. */
bool hg_blas_offload(const hg_blas_product *product) {
    const int kept_errno = errno;
    int cancelling;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    const bool is_done = offload(product);
    pthread_setcancelstate(cancelling, &cancelling);
    errno = kept_errno;
    return is_done;
}
