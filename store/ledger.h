/* The ledger's writer: one thread that commits, in one transaction, the rows that came during its last one.
 * Safe from any thread, and no call but open and close waits for SQLite.
 *
 * When a commit fails, or hangs, the ledger is down: appends fail at once, and their rows are held in memory, with the
 * status that a refused request gets, until a retry succeeds. So are closings and events.
 *
 * It notes the events "start", "stop", "crash", "ledger_down" and "ledger_back" by itself. */
#pragma once

#include "base/status.h"
#include "store/closing.h"
#include "store/event.h"

typedef struct hg_ledger hg_ledger;

typedef struct {
    const char *path;
    const hg_meter_identity *meters; /* what shares and windows index; they outlive the ledger */
    size_t meter_count;
    int lock_wait_ms; /* for another program's write lock */
    int stall_ms;     /* a write that takes longer has hung; more than `lock_wait_ms`, or 0 for no limit */
    /* While it is down. Past this many entries, windows without requests are joined to the one before, and events and
     * the rows of requests that never ran are counted and dropped. */
    size_t max_held_entries;
    size_t max_log_bytes;                 /* of the write-ahead log, as far as readers allow; 0 is 64 MiB */
    bool syncs_commits;                   /* so that they survive a loss of power */
    int64_t keep_rows_us, keep_totals_us; /* 0 is for ever; totals stay at least as long as rows */
    /* Told, in a sentence, when the ledger goes down and when it is back. */
    void (*on_news)(void *context, const char *text);
    void *context;
} hg_ledger_options;

/* `failure` is NULL once the row is committed. */
typedef void hg_ledger_callback(void *context, const hg_error *failure);

HG_MUST_CHECK hg_status hg_ledger_open(const hg_ledger_options *options, hg_ledger **out, hg_error *err);
/* Commits what is waiting first. Rows that no closing has settled are recovered, as after a crash. */
void hg_ledger_close(hg_ledger *ledger);

/* Copies the row. `on_done` is called once: on one of the ledger's threads, or before this returns. */
void hg_ledger_append(hg_ledger *ledger, const hg_ledger_row *row, hg_ledger_callback *on_done, void *context);

/* Both copy what they are given, and commit it after all that was given before. */
void hg_ledger_close_window(hg_ledger *ledger, const hg_closing *closing);
void hg_ledger_note(hg_ledger *ledger, const hg_event *event);

/* HG_BUSY, with the reason, while it is down. */
HG_MUST_CHECK hg_status hg_ledger_check(hg_ledger *ledger, hg_error *err);
