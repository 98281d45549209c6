/* The ledger's writer: one thread that commits, in one transaction, the rows that came during its last one.
 * Safe from any thread, and no call but open and close waits for SQLite.
 *
 * When a commit fails, the ledger is down: appends fail at once, and their rows are held in memory, with the status
 * that a refused request gets, until a retry succeeds. */
#pragma once

#include "base/status.h"
#include "store/closing.h"
#include "store/event.h"

typedef struct hg_ledger hg_ledger;

typedef struct {
    const char *path;
    const hg_meter_identity *meters; /* what shares and windows index; they outlive the ledger */
    size_t meter_count;
    int lock_wait_ms;     /* for another program's write lock */
    size_t max_held_rows; /* while it is down; further ones are counted and dropped */
    /* Told, in a sentence, when the ledger goes down and when it is back. */
    void (*on_news)(void *context, const char *text);
    void *context;
} hg_ledger_options;

/* `failure` is NULL once the row is committed. */
typedef void hg_ledger_callback(void *context, const hg_error *failure);

HG_MUST_CHECK hg_status hg_ledger_open(const hg_ledger_options *options, hg_ledger **out, hg_error *err);
/* Commits what is waiting first. */
void hg_ledger_close(hg_ledger *ledger);

/* Copies the row. `on_done` is called once: on the writer's thread, or before this returns. */
void hg_ledger_append(hg_ledger *ledger, const hg_ledger_row *row, hg_ledger_callback *on_done, void *context);

/* Both copy what they are given, and commit it after all that was given before. */
void hg_ledger_close_window(hg_ledger *ledger, const hg_closing *closing);
void hg_ledger_note(hg_ledger *ledger, const hg_event *event);

/* HG_BUSY, with the reason, while it is down. */
HG_MUST_CHECK hg_status hg_ledger_check(hg_ledger *ledger, hg_error *err);
