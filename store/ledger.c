#include "store/ledger.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/utf8.h"
#include "store/file.h"

enum { RETRY_NS = 200 * 1000 * 1000, QUIET_NS = 1000 * 1000 * 1000 };

typedef struct {
    hg_ledger_entry base;
    hg_ledger_callback *on_done; /* NULL once its caller has been told of a failure */
    void *context;
    char text[];
} entry;

typedef struct {
    hg_ledger_entry *first, *last;
    size_t count;
} entry_list;

struct hg_ledger {
    hg_ledger_options options;
    pthread_t writer;
    hg_ledger_file *file; /* the writer's; NULL while it cannot be opened again */

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t has_work;
    entry_list waiting;
    size_t writing_count, dropped_count;
    bool is_down, is_closing;
    hg_error failure;

    char path[];
};

static void list_join(entry_list *list, entry_list more) {
    if (!more.count) return;
    *(list->count ? &list->last->next : &list->first) = more.first;
    list->last = more.last;
    list->count += more.count;
}

static void list_free(entry_list list) {
    for (hg_ledger_entry *each = list.first, *next; each; each = next) {
        next = each->next;
        free(each);
    }
}

static size_t kept_length(const char *text) { return text ? strnlen(text, HG_ROW_MAX_TEXT_BYTES) : 0; }

/* A reader may refuse a whole query for one value that is not UTF-8, and callers can send any bytes. */
static const char *keep_text(const char *text, char **space) {
    if (!text) return NULL;
    size_t length = kept_length(text);
    char *copy = memcpy(*space, text, length);
    copy[length] = '\0';
    hg_utf8_repair(copy);
    *space += length + 1;
    return copy;
}

static entry *entry_create(const hg_ledger_row *row) {
    entry *created =
        malloc(sizeof *created + kept_length(row->model) + kept_length(row->route) + kept_length(row->caller_id) + 3);
    if (!created) return NULL;
    *created = (entry){.base.row = *row};
    char *space = created->text;
    created->base.row.model = keep_text(row->model, &space);
    created->base.row.route = keep_text(row->route, &space);
    created->base.row.caller_id = keep_text(row->caller_id, &space);
    return created;
}

static void mark_refused(hg_ledger_row *row) {
    if (row->status != HG_ROW_STATUS_HUNG_UP) row->status = HG_ROW_STATUS_UNAVAILABLE;
}

static void tell_callers(entry_list list, const hg_error *failure) {
    for (hg_ledger_entry *each = list.first; each; each = each->next) {
        entry *told = (entry *)each;
        if (!told->on_done) continue;
        if (failure) mark_refused(&each->row);
        told->on_done(told->context, failure);
        told->on_done = NULL;
    }
}

static HG_PRINTF(2, 3) void tell_news(const hg_ledger *ledger, const char *format, ...) {
    char text[2 * sizeof(hg_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    ledger->options.on_news(ledger->options.context, text);
}

static hg_status commit(hg_ledger *ledger, entry_list group, hg_error *err) {
    if (ledger->file && hg_ledger_file_has_moved(ledger->file)) {
        tell_news(ledger, "the ledger %s was moved or deleted; starting another there", ledger->path);
        hg_ledger_file_close(ledger->file);
        ledger->file = NULL;
    }
    if (!ledger->file) HG_TRY(hg_ledger_file_open(ledger->path, ledger->options.lock_wait_ms, &ledger->file, err));
    return hg_ledger_file_commit(ledger->file, group.first, err);
}

/* People copy or move the file without the log beside it, which under light traffic would hold every row for days. */
static void checkpoint_if_quiet(hg_ledger *ledger) {
    struct timespec quiet_at = hg_timespec(hg_now_ns() + QUIET_NS);
    bool is_quiet = false;
    pthread_mutex_lock(&ledger->mutex);
    while (!is_quiet && !ledger->waiting.count && !ledger->is_closing)
        is_quiet = pthread_cond_clockwait(&ledger->has_work, &ledger->mutex, CLOCK_MONOTONIC, &quiet_at) != 0;
    pthread_mutex_unlock(&ledger->mutex);
    if (is_quiet) hg_ledger_file_checkpoint(ledger->file);
}

/* Adds to `held` what has come since the last call. False if the ledger is closing. */
static bool take_rows(hg_ledger *ledger, entry_list *held) {
    pthread_mutex_lock(&ledger->mutex);
    if (held->count && !ledger->is_closing) {
        struct timespec retry_at = hg_timespec(hg_now_ns() + RETRY_NS);
        pthread_cond_clockwait(&ledger->has_work, &ledger->mutex, CLOCK_MONOTONIC, &retry_at);
    }
    while (!held->count && !ledger->waiting.count && !ledger->is_closing)
        pthread_cond_wait(&ledger->has_work, &ledger->mutex);
    list_join(held, ledger->waiting);
    ledger->waiting = (entry_list){0};
    ledger->writing_count = held->count;
    bool is_open = !ledger->is_closing;
    pthread_mutex_unlock(&ledger->mutex);
    return is_open;
}

static void go_down(hg_ledger *ledger, entry_list *held, const hg_error *cause) {
    hg_error failure = *cause;
    hg_error_prefix(&failure, "the ledger cannot be written");
    pthread_mutex_lock(&ledger->mutex);
    bool is_news = !ledger->is_down;
    ledger->is_down = true;
    ledger->failure = failure;
    list_join(held, ledger->waiting); /* or they would wait out a second timeout */
    ledger->waiting = (entry_list){0};
    ledger->writing_count = held->count;
    pthread_mutex_unlock(&ledger->mutex);
    if (is_news)
        tell_news(ledger, "the ledger %s cannot be written: %s; requests get 503 until it can", ledger->path,
                  cause->text);
    tell_callers(*held, &failure);
}

static void come_back(hg_ledger *ledger) {
    pthread_mutex_lock(&ledger->mutex);
    size_t dropped_count = ledger->dropped_count;
    ledger->dropped_count = 0;
    ledger->is_down = false;
    pthread_mutex_unlock(&ledger->mutex);
    tell_news(ledger, "the ledger can be written again; %zu refused requests have no row", dropped_count);
}

static void *write_rows(void *context) {
    hg_ledger *ledger = context;
    pthread_setname_np(pthread_self(), "hg-ledger");
    entry_list held = {0};
    for (bool is_open = true; is_open;) {
        bool was_down = held.count > 0;
        if (!was_down) checkpoint_if_quiet(ledger);
        is_open = take_rows(ledger, &held);
        if (!held.count) continue;
        hg_error err;
        if (commit(ledger, held, &err) != HG_OK) {
            go_down(ledger, &held, &err);
            continue;
        }
        if (was_down) come_back(ledger);
        tell_callers(held, NULL);
        list_free(held);
        held = (entry_list){0};
    }
    if (held.count) tell_news(ledger, "%zu refused requests have no row", held.count + ledger->dropped_count);
    list_free(held);
    return NULL;
}

void hg_ledger_append(hg_ledger *ledger, const hg_ledger_row *row, hg_ledger_callback *on_done, void *context) {
    entry *added = entry_create(row);
    if (!added) {
        on_done(context, &(hg_error){"no memory for the request's row"});
        return;
    }
    hg_error failure;
    pthread_mutex_lock(&ledger->mutex);
    bool is_down = ledger->is_down;
    bool is_dropped = is_down && ledger->writing_count + ledger->waiting.count >= ledger->options.max_held_rows;
    if (is_down) {
        failure = ledger->failure;
        mark_refused(&added->base.row);
    } else {
        added->on_done = on_done;
        added->context = context;
    }
    if (is_dropped)
        ledger->dropped_count++;
    else
        list_join(&ledger->waiting, (entry_list){&added->base, &added->base, 1});
    pthread_mutex_unlock(&ledger->mutex);

    if (is_dropped) free(added);
    if (is_down)
        on_done(context, &failure);
    else
        pthread_cond_signal(&ledger->has_work);
}

hg_status hg_ledger_check(hg_ledger *ledger, hg_error *err) {
    pthread_mutex_lock(&ledger->mutex);
    bool is_down = ledger->is_down;
    if (is_down) *err = ledger->failure;
    pthread_mutex_unlock(&ledger->mutex);
    return is_down ? HG_BUSY : HG_OK;
}

hg_status hg_ledger_open(const hg_ledger_options *options, hg_ledger **out, hg_error *err) {
    *out = NULL;
    size_t path_bytes = strlen(options->path) + 1;
    hg_ledger *ledger = malloc(sizeof *ledger + path_bytes);
    if (!ledger) return hg_fail(err, HG_NO_MEMORY, "no memory for the ledger");
    *ledger =
        (hg_ledger){.options = *options, .mutex = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER};
    memcpy(ledger->path, options->path, path_bytes);

    hg_status status = hg_ledger_file_open(ledger->path, options->lock_wait_ms, &ledger->file, err);
    if (status == HG_OK && pthread_create(&ledger->writer, NULL, write_rows, ledger) != 0)
        status = hg_fail(err, HG_NO_MEMORY, "its thread cannot be started");
    if (status != HG_OK) {
        hg_ledger_file_close(ledger->file);
        free(ledger);
        return hg_context(err, status, "the ledger %s", options->path);
    }
    *out = ledger;
    return HG_OK;
}

void hg_ledger_close(hg_ledger *ledger) {
    if (!ledger) return;
    pthread_mutex_lock(&ledger->mutex);
    ledger->is_closing = true;
    pthread_mutex_unlock(&ledger->mutex);
    pthread_cond_signal(&ledger->has_work);
    pthread_join(ledger->writer, NULL);
    hg_ledger_file_close(ledger->file);
    free(ledger);
}
