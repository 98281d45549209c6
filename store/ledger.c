/* Two threads: the writer, and a watchdog that never touches the disk, and answers the callers if the writer hangs. */
#include "store/ledger.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/thread.h"
#include "store/file.h"

#define MS_NS UINT64_C(1000000)

enum { QUARTER_HOUR_US = 900 * 1000 * 1000 };
enum { CROWD = 256, SLICE = 96 }; /* settlements, of which each takes 3 microseconds on a Zen 3 */

static const uint64_t retry_ns = 200 * MS_NS, slice_gap_ns = 2 * MS_NS;
static const uint64_t min_prune_period_ns = 1000 * MS_NS, max_prune_period_ns = 60000 * MS_NS;

struct hg_ledger {
    hg_ledger_options options;
    pthread_t writer, watchdog;
    hg_ledger_file *file; /* the writer's; NULL while it cannot be opened again */
    uint64_t prune_at_ns; /* the writer's */
    bool has_moved;       /* the writer's; some rows may then be in the old file */

    /* Guards `taken`, but for what a commit reads of it. Taken before `mutex`, and held while callers are told. */
    pthread_mutex_t telling;
    hg_entry_list taken;
    uint64_t busy_since_ns; /* 0 unless the writer is at the disk */
    bool has_hung;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t has_work, has_closed;
    hg_entry_list waiting;
    hg_entry *last_closings[HG_ROW_MAX_SHARES]; /* in `waiting`, by meter */
    size_t taken_count, dropped_rows, dropped_events;
    bool is_down, is_closing, is_closed;
    hg_error failure;

    char path[];
};

static HG_PRINTF(2, 3) void tell_news(const hg_ledger *ledger, const char *format, ...) {
    char text[2 * sizeof(hg_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    ledger->options.on_news(ledger->options.context, text);
}

static void wait_until(hg_ledger *ledger, pthread_cond_t *condition, uint64_t until_ns) {
    struct timespec until = hg_timespec(until_ns);
    pthread_cond_clockwait(condition, &ledger->mutex, CLOCK_MONOTONIC, &until);
}

static void tell_callers(hg_entry_list list, const hg_error *failure) {
    /* By the count, because another thread may be adding to the last. */
    for (hg_entry *each = list.first; list.count--; each = list.count ? each->next : NULL) {
        if (!each->on_done) continue;
        each->is_refused = failure != NULL;
        each->on_done(each->context, failure);
        each->on_done = NULL;
    }
}

static bool needs_refused_status(const hg_entry *entry) {
    return entry->is_refused && entry->row.status != HG_ROW_STATUS_HUNG_UP &&
           entry->row.status != HG_ROW_STATUS_UNAVAILABLE;
}

/* With `mutex` held. */
static void note_now(hg_ledger *ledger, const char *kind, const char *detail) {
    hg_event event = {.at_us = hg_wall_us(), .kind = kind, .detail = detail};
    hg_entry *entry = hg_entry_of_event(&event);
    if (entry) hg_entries_add(&ledger->waiting, entry);
}

/* With `telling` held. */
static void go_down(hg_ledger *ledger, const hg_error *cause) {
    hg_error failure = *cause;
    hg_error_prefix(&failure, "the ledger cannot be written");
    pthread_mutex_lock(&ledger->mutex);
    bool is_news = !ledger->is_down;
    ledger->is_down = true;
    ledger->failure = failure;
    if (is_news) note_now(ledger, "ledger_down", failure.text);
    hg_entry_list waiting = ledger->waiting; /* or they would wait out a second timeout */
    pthread_mutex_unlock(&ledger->mutex);
    if (!is_news) return;
    tell_news(ledger, "the ledger %s cannot be written: %s; requests get 503 until it can", ledger->path, cause->text);
    tell_callers(ledger->taken, &failure);
    tell_callers(waiting, &failure);
}

static void come_back(hg_ledger *ledger) {
    char text[160] = "the ledger can be written again", *end = strchr(text, '\0');
    pthread_mutex_lock(&ledger->mutex);
    if (ledger->dropped_rows || ledger->dropped_events)
        snprintf(end, text + sizeof text - end, "; %zu refused requests have no row, and %zu events were dropped",
                 ledger->dropped_rows, ledger->dropped_events);
    note_now(ledger, "ledger_back", text);
    ledger->dropped_rows = ledger->dropped_events = 0;
    ledger->is_down = false;
    pthread_mutex_unlock(&ledger->mutex);
    tell_news(ledger, "%s", text);
}

static void *watch_writer(void *context) {
    hg_ledger *ledger = context;
    pthread_setname_np(pthread_self(), "hg-ledger-watch");
    const uint64_t stall_ns = ledger->options.stall_ms * MS_NS;
    hg_error cause;
    hg_error_set(&cause, "its disk has not answered for %g seconds", ledger->options.stall_ms / 1e3);
    for (bool is_closed = !stall_ns; !is_closed;) {
        pthread_mutex_lock(&ledger->telling);
        uint64_t now_ns = hg_now_ns(), since_ns = ledger->busy_since_ns;
        bool has_hung = since_ns && now_ns - since_ns >= stall_ns;
        if (has_hung) go_down(ledger, &cause);
        ledger->has_hung |= has_hung;
        pthread_mutex_unlock(&ledger->telling);

        pthread_mutex_lock(&ledger->mutex);
        if (!ledger->is_closed)
            wait_until(ledger, &ledger->has_closed, (since_ns && !has_hung ? since_ns : now_ns) + stall_ns);
        is_closed = ledger->is_closed;
        pthread_mutex_unlock(&ledger->mutex);
    }
    return NULL;
}

static bool has_work(const hg_ledger *ledger) {
    return ledger->waiting.count || ledger->taken_count || ledger->is_down;
}

static void wait_for_work(hg_ledger *ledger, bool has_failed) {
    uint64_t until_ns = has_failed ? hg_now_ns() + retry_ns : ledger->prune_at_ns;
    pthread_mutex_lock(&ledger->mutex);
    while (!ledger->is_closing && (has_failed || !has_work(ledger)) && hg_now_ns() < until_ns)
        wait_until(ledger, &ledger->has_work, until_ns);
    pthread_mutex_unlock(&ledger->mutex);
}

/* Adds to `taken` what has come since the last call. False if the ledger is closing. */
static bool take_entries(hg_ledger *ledger) {
    pthread_mutex_lock(&ledger->telling);
    pthread_mutex_lock(&ledger->mutex);
    hg_entries_take(&ledger->taken, &ledger->waiting);
    ledger->taken_count = ledger->taken.count;
    memset((void *)ledger->last_closings, 0, sizeof ledger->last_closings);
    bool is_open = !ledger->is_closing;
    pthread_mutex_unlock(&ledger->mutex);
    for (hg_entry *each = ledger->taken.first; each; each = each->next)
        if (needs_refused_status(each)) each->row.status = HG_ROW_STATUS_UNAVAILABLE;
    ledger->busy_since_ns = hg_now_ns();
    pthread_mutex_unlock(&ledger->telling);
    return is_open;
}

/* Settling thousands at once would hold up every reply. So a backlog waits for a moment at which nothing else does,
 * unless the next one has come. */
static void choose_slices(hg_ledger *ledger) {
    size_t backlog_count = 0;
    for (hg_entry *each = ledger->taken.first; each; each = each->next) {
        backlog_count += each->kind == HG_ENTRY_BACKLOG;
        if (each->kind == HG_ENTRY_CLOSING)
            each->is_crowded = each->closing.settlement_count > CROWD && !ledger->has_moved;
    }
    size_t slice = backlog_count > 1 ? CROWD : backlog_count == ledger->taken.count ? SLICE : 0;
    for (hg_entry *each = ledger->taken.first; backlog_count; each = each->next) {
        if (each->kind != HG_ENTRY_BACKLOG) continue;
        each->slice_end = hg_min(each->slice_start + slice, each->closing.settlement_count);
        backlog_count--;
    }
}

static hg_status commit(hg_ledger *ledger, hg_error *err) {
    if (!ledger->taken.count) return HG_OK;
    if (ledger->file && hg_ledger_file_has_moved(ledger->file)) {
        tell_news(ledger, "the ledger %s was moved or deleted; starting another there", ledger->path);
        hg_ledger_file_close(ledger->file);
        ledger->file = NULL;
        ledger->has_moved = true;
    }
    choose_slices(ledger);
    if (!ledger->file) HG_TRY(hg_ledger_file_open(&ledger->options, &ledger->file, err));
    return hg_ledger_file_commit(ledger->file, ledger->taken.first, err);
}

/* Turns a committed entry into what is left of it, if anything is. A row whose caller was refused while the commit hung
 * was written with a status that the caller did not get. */
static bool has_sequel(hg_entry *entry) {
    entry->slice_start = entry->slice_end;
    entry->kind = entry->is_crowded ? HG_ENTRY_BACKLOG : HG_ENTRY_REFUSAL;
    return entry->is_crowded ? entry->slice_start < entry->closing.settlement_count : needs_refused_status(entry);
}

static void release_committed(hg_ledger *ledger) {
    hg_entry *each = ledger->taken.first;
    ledger->taken = (hg_entry_list){0};
    for (hg_entry *next; each; each = next) {
        next = each->next;
        if (has_sequel(each))
            hg_entries_add(&ledger->taken, each);
        else
            free(each);
    }
}

static void finish_commit(hg_ledger *ledger, const hg_error *failure) {
    pthread_mutex_lock(&ledger->telling);
    bool is_late = ledger->has_hung;
    ledger->busy_since_ns = 0;
    ledger->has_hung = false;
    if (failure) {
        go_down(ledger, failure);
    } else {
        tell_callers(ledger->taken, NULL);
        release_committed(ledger);
        pthread_mutex_lock(&ledger->mutex);
        ledger->taken_count = ledger->taken.count;
        /* A disk that answers late has not come back. */
        bool is_back = ledger->is_down && !is_late;
        pthread_mutex_unlock(&ledger->mutex);
        if (is_back) come_back(ledger);
    }
    pthread_mutex_unlock(&ledger->telling);
}

static void set_busy_since(hg_ledger *ledger, uint64_t since_ns) {
    pthread_mutex_lock(&ledger->telling);
    ledger->busy_since_ns = since_ns;
    pthread_mutex_unlock(&ledger->telling);
}

/* A failure is left for the next commit to meet. */
static void prune_if_due(hg_ledger *ledger) {
    uint64_t now_ns = hg_now_ns(), period_ns = (uint64_t)ledger->options.keep_rows_us / 8 * 1000;
    if (now_ns < ledger->prune_at_ns) return;
    if (!period_ns || period_ns > max_prune_period_ns) period_ns = max_prune_period_ns;
    if (period_ns < min_prune_period_ns) period_ns = min_prune_period_ns;
    bool has_more = false;
    set_busy_since(ledger, now_ns);
    if (!ledger->file || hg_ledger_file_prune(ledger->file, &has_more, &(hg_error){""}) != HG_OK) has_more = false;
    set_busy_since(ledger, 0);
    ledger->prune_at_ns = hg_now_ns() + (has_more ? slice_gap_ns : period_ns);
}

static void *write_entries(void *context) {
    hg_ledger *ledger = context;
    pthread_setname_np(pthread_self(), "hg-ledger");
    hg_thread_ask_short_slices();
    for (bool has_failed = false;;) {
        wait_for_work(ledger, has_failed);
        bool is_open = take_entries(ledger), has_entries = ledger->taken.count > 0;
        hg_error err;
        has_failed = commit(ledger, &err) != HG_OK;
        finish_commit(ledger, has_failed ? &err : NULL);
        if (!is_open && (has_failed || !has_entries)) return NULL;
        if (is_open && !has_failed) prune_if_due(ledger);
    }
}

static bool is_full(const hg_ledger *ledger) {
    return ledger->is_down && ledger->taken_count + ledger->waiting.count >= ledger->options.max_held_entries;
}

/* Rows that ran are always held: their closings need them, and no more are let in while the ledger is down. */
void hg_ledger_append(hg_ledger *ledger, const hg_ledger_row *row, hg_ledger_callback *on_done, void *context) {
    hg_entry *added = hg_entry_of_row(row);
    if (!added) {
        on_done(context, &(hg_error){"no memory for the request's row"});
        return;
    }
    hg_error failure;
    pthread_mutex_lock(&ledger->mutex);
    bool is_down = ledger->is_down, is_dropped = !row->share_count && is_full(ledger);
    if (is_down) failure = ledger->failure;
    added->is_refused = is_down;
    added->on_done = is_down ? NULL : on_done;
    added->context = context;
    if (is_dropped)
        ledger->dropped_rows++;
    else
        hg_entries_add(&ledger->waiting, added);
    pthread_mutex_unlock(&ledger->mutex);

    if (is_dropped) free(added);
    if (is_down)
        on_done(context, &failure);
    else
        pthread_cond_signal(&ledger->has_work);
}

void hg_ledger_close_window(hg_ledger *ledger, const hg_closing *closing) {
    hg_entry *added = hg_entry_of_closing(closing);
    if (!added) {
        tell_news(ledger, "no memory for a window; its requests stay provisional until the server stops");
        return;
    }
    pthread_mutex_lock(&ledger->mutex);
    hg_entry **last = &ledger->last_closings[closing->window.meter];
    /* A whole outage in one window would all count in its first minute, or month. */
    bool is_joined =
        is_full(ledger) && *last && !closing->settlement_count && !closing->layer_count &&
        (*last)->closing.window.started_us / QUARTER_HOUR_US == closing->window.started_us / QUARTER_HOUR_US &&
        hg_window_extend(&(*last)->closing.window, &closing->window);
    if (!is_joined) hg_entries_add(&ledger->waiting, *last = added);
    pthread_mutex_unlock(&ledger->mutex);
    if (is_joined) free(added);
    pthread_cond_signal(&ledger->has_work);
}

void hg_ledger_note(hg_ledger *ledger, const hg_event *event) {
    hg_entry *added = hg_entry_of_event(event);
    pthread_mutex_lock(&ledger->mutex);
    bool is_dropped = !added || is_full(ledger);
    if (is_dropped)
        ledger->dropped_events++;
    else
        hg_entries_add(&ledger->waiting, added);
    pthread_mutex_unlock(&ledger->mutex);
    if (is_dropped) free(added);
    pthread_cond_signal(&ledger->has_work);
}

hg_status hg_ledger_check(hg_ledger *ledger, hg_error *err) {
    pthread_mutex_lock(&ledger->mutex);
    bool is_down = ledger->is_down;
    if (is_down) *err = ledger->failure;
    pthread_mutex_unlock(&ledger->mutex);
    return is_down ? HG_BUSY : HG_OK;
}

static void raise_flag(hg_ledger *ledger, bool *flag, pthread_cond_t *condition, pthread_t waiter) {
    pthread_mutex_lock(&ledger->mutex);
    *flag = true;
    pthread_mutex_unlock(&ledger->mutex);
    pthread_cond_signal(condition);
    pthread_join(waiter, NULL);
}

static hg_status start_threads(hg_ledger *ledger, hg_error *err) {
    if (pthread_create(&ledger->watchdog, NULL, watch_writer, ledger) == 0) {
        if (pthread_create(&ledger->writer, NULL, write_entries, ledger) == 0) return HG_OK;
        raise_flag(ledger, &ledger->is_closed, &ledger->has_closed, ledger->watchdog);
    }
    return hg_fail(err, HG_NO_MEMORY, "its threads cannot be started");
}

hg_status hg_ledger_open(const hg_ledger_options *options, hg_ledger **out, hg_error *err) {
    *out = NULL;
    size_t path_bytes = strlen(options->path) + 1;
    hg_ledger *ledger = malloc(sizeof *ledger + path_bytes);
    if (!ledger) return hg_fail(err, HG_NO_MEMORY, "no memory for the ledger");
    *ledger = (hg_ledger){.options = *options,
                          .prune_at_ns = hg_now_ns() + min_prune_period_ns,
                          .telling = PTHREAD_MUTEX_INITIALIZER,
                          .mutex = PTHREAD_MUTEX_INITIALIZER,
                          .has_work = PTHREAD_COND_INITIALIZER,
                          .has_closed = PTHREAD_COND_INITIALIZER};
    ledger->options.path = memcpy(ledger->path, options->path, path_bytes);

    hg_status status = hg_ledger_file_open(&ledger->options, &ledger->file, err);
    if (status == HG_OK) status = start_threads(ledger, err);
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
    raise_flag(ledger, &ledger->is_closing, &ledger->has_work, ledger->writer);
    raise_flag(ledger, &ledger->is_closed, &ledger->has_closed, ledger->watchdog);
    hg_entries_take(&ledger->taken, &ledger->waiting);
    size_t lost_rows = ledger->dropped_rows;
    for (hg_entry *each = ledger->taken.first, *next; each; each = next) {
        next = each->next;
        lost_rows += each->kind == HG_ENTRY_ROW;
        free(each);
    }
    if (lost_rows) tell_news(ledger, "%zu refused requests have no row", lost_rows);
    hg_ledger_file_close(ledger->file);
    free(ledger);
}
