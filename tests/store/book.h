/* A ledger with three meters, and what it has told its callers. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "store/ledger.h"
#include "tests/scratch.h"
#include "tests/server/http/client.h"
#include "tests/store/query.h"

/* 2099-03-01 12:00 UTC, which the real clock will not find old. */
#define NOON_US INT64_C(4076049600000000)

enum { CPU, CARD, FPGA, METER_COUNT };

typedef struct {
    scratch_path path;
    hg_ledger *ledger;
    atomic_int next_id, committed, refused;
    pthread_mutex_t mutex;
    char news[4096];
    hg_error last_failure;
} book;

/* Fills in the options' path, meters and news. */
hg_status try_open(book *self, const char *folder, const char *name, hg_ledger_options options, hg_error *err);
void open_book(book *self, const char *folder, hg_ledger_options options);

/* Gives the row an id if it has none. */
void append(book *self, hg_ledger_row row);
void append_and_wait(book *self, hg_ledger_row row);
/* Returns once all that was given before is committed. It leaves an event. */
void flush(book *self);
bool is_up(book *self);

/* One that no meter was told of. */
hg_ledger_row answered(const char *model, int64_t energy_uj);
/* One that ran on the CPU, with an id that begins with its time. */
hg_ledger_row metered(const char *tenant, int64_t started_us, int64_t energy_uj);
/* Closes a window of a second in which the row is settled as it stands, and the CPU idles for 1,000 microjoules. */
void settle(book *self, const hg_ledger_row *row);

/* For a ledger with no provisional row, and nothing pruned: rows, windows and every sum agree. */
void expect_balanced(const char *path);
