#include "server/http/access_log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/http/loop.h"

enum {
    BACKLOG_BYTES = 4 << 20,
    MAX_FIELD_BYTES = 512,
    GATHERING_US = 20000, /* between writes, so that a busy server wakes the writer seldom */
    LAST_WRITE_S = 3,
    STATUS_HUNG_UP = 499,
};

struct hg_access_log {
    const char *path;
    int descriptor;
    pthread_t writer;
    bool has_writer;
    char *leaving; /* the writer's */

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t has_changed;
    char *lines;
    size_t bytes, dropped_count;
    bool is_closing;
};

static size_t count_lines(const char *text, size_t bytes) {
    size_t count = 0;
    for (size_t i = 0; i < bytes; i++) count += text[i] == '\n';
    return count;
}

/* Returns how many lines were lost. Only here can the thread be cancelled, since only here can it be stuck. */
static size_t write_lines(int descriptor, const char *lines, size_t bytes) {
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
    for (ssize_t written; bytes && (written = TEMP_FAILURE_RETRY(write(descriptor, lines, bytes))) > 0;) {
        lines += written;
        bytes -= written;
    }
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    return count_lines(lines, bytes);
}

static void *run_writer(void *context) {
    hg_access_log *log = context;
    pthread_setname_np(pthread_self(), "hg-access-log");
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    for (size_t lost_count = 0;; usleep(GATHERING_US)) {
        pthread_mutex_lock(&log->lock);
        while (!log->bytes && !log->is_closing) pthread_cond_wait(&log->has_changed, &log->lock);
        char *lines = log->lines;
        const size_t bytes = log->bytes;
        const bool is_last = log->is_closing;
        lost_count += log->dropped_count;
        log->lines = log->leaving;
        log->leaving = lines;
        log->bytes = log->dropped_count = 0;
        pthread_mutex_unlock(&log->lock);

        lost_count += write_lines(log->descriptor, lines, bytes);
        char notice[64];
        const int notice_bytes = snprintf(notice, sizeof notice, "{\"dropped_lines\":%zu}\n", lost_count);
        if (lost_count && !write_lines(log->descriptor, notice, notice_bytes)) lost_count = 0;
        if (is_last) return NULL;
    }
}

static hg_status open_file(const char *path, int *out, hg_error *err) {
    *out = strcmp(path, "-") == 0 ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                                  : open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0640);
    return *out >= 0 ? HG_OK : hg_fail(err, HG_IO, "cannot open the access log %s: %s", path, strerror(errno));
}

static hg_status start(hg_access_log *log, hg_error *err) {
    HG_TRY(open_file(log->path, &log->descriptor, err));
    log->lines = malloc(BACKLOG_BYTES);
    log->leaving = malloc(BACKLOG_BYTES);
    log->has_writer = log->lines && log->leaving && pthread_create(&log->writer, NULL, run_writer, log) == 0;
    return log->has_writer ? HG_OK : hg_fail(err, HG_NO_MEMORY, "out of memory for the access log");
}

hg_status hg_access_log_create(const char *path, hg_access_log **out, hg_error *err) {
    *out = NULL;
    hg_access_log *log = malloc(sizeof *log);
    if (!log) return hg_fail(err, HG_NO_MEMORY, "out of memory for the access log");
    *log = (hg_access_log){.path = path, .lock = PTHREAD_MUTEX_INITIALIZER, .has_changed = PTHREAD_COND_INITIALIZER};
    hg_status status = start(log, err);
    if (status == HG_OK)
        *out = log;
    else
        hg_access_log_destroy(log);
    return status;
}

static void stop_writer(hg_access_log *log) {
    pthread_mutex_lock(&log->lock);
    log->is_closing = true;
    pthread_cond_signal(&log->has_changed);
    pthread_mutex_unlock(&log->lock);
    const struct timespec limit = hg_timespec(hg_clock_ns(CLOCK_REALTIME) + LAST_WRITE_S * UINT64_C(1000000000));
    if (pthread_timedjoin_np(log->writer, NULL, &limit) == 0) return;
    pthread_cancel(log->writer);
    pthread_join(log->writer, NULL);
}

void hg_access_log_destroy(hg_access_log *log) {
    if (!log) return;
    if (log->has_writer) stop_writer(log);
    if (log->descriptor >= 0) close(log->descriptor);
    free(log->lines);
    free(log->leaving);
    free(log);
}

hg_status hg_access_log_reopen(hg_access_log *log, hg_error *err) {
    int fresh;
    HG_TRY(open_file(log->path, &fresh, err));
    dup3(fresh, log->descriptor, O_CLOEXEC);
    close(fresh);
    return HG_OK;
}

void hg_http_log_text(hg_text *line, const char *name, const char *value) {
    if (!value) return;
    hg_text_quote(line, ",", name);
    hg_text_quote_bytes(line, ":", value, strnlen(value, MAX_FIELD_BYTES));
}

static void print_time(hg_text *line, int64_t time_us) {
    char second[32];
    strftime(second, sizeof second, "%FT%T", gmtime_r(&(time_t){time_us / 1000000}, &(struct tm){0}));
    hg_text_print(line, "{\"time\":\"%s.%06" PRId64 "Z\"", second, time_us % 1000000);
}

static void print_peer(hg_text *line, const struct sockaddr_storage *peer) {
    char host[NI_MAXHOST] = "unix";
    if (peer->ss_family != AF_UNIX)
        getnameinfo((const struct sockaddr *)peer, sizeof *peer, host, sizeof host, NULL, 0, NI_NUMERICHOST);
    hg_http_log_text(line, "peer", host);
}

static void print_call(hg_text *line, hg_http_call *call) {
    static const char *const headers[][2] = {
        {"caller_id", "X-Request-Id"}, {"traceparent", "traceparent"},       {"forwarded_for", "X-Forwarded-For"},
        {"user_agent", "User-Agent"},  {"retry", "x-stainless-retry-count"},
    };
    hg_http_exchange *exchange = &call->reader.exchange;
    const uint64_t duration_ns = hg_now_ns() - call->started_ns;
    print_time(line, hg_wall_us() - (int64_t)duration_ns / 1000);
    print_peer(line, &call->connection->peer);
    hg_http_log_text(line, "tenant", exchange->tenant);
    hg_http_log_text(line, "method", exchange->method);
    hg_http_log_text(line, "target", exchange->target);
    hg_text_print(line, ",\"status\":%d,\"duration_ms\":%.3f,\"bytes_out\":%zu",
                  call->is_answered ? call->status : STATUS_HUNG_UP, (double)duration_ns / 1e6, call->written_bytes);
    if (exchange->on_log) exchange->on_log(exchange, line);
    for (size_t i = 0; exchange->method && i < HG_COUNT(headers); i++)
        hg_http_log_text(line, headers[i][0], hg_http_header(exchange, headers[i][1]));
    hg_text_print(line, "}\n");
}

void hg_access_log_add(hg_access_log *log, hg_http_call *call) {
    hg_http_exchange *exchange = &call->reader.exchange;
    if (exchange->route && exchange->route->is_polled && call->status == 200) return;
    hg_error ignored;
    hg_text line = {.arena = &exchange->arena, .err = &ignored};
    print_call(&line, call);
    pthread_mutex_lock(&log->lock);
    if (line.has_failed || line.bytes > BACKLOG_BYTES - log->bytes) {
        log->dropped_count++;
    } else {
        memcpy(log->lines + log->bytes, line.data, line.bytes);
        log->bytes += line.bytes;
        pthread_cond_signal(&log->has_changed);
    }
    pthread_mutex_unlock(&log->lock);
}
