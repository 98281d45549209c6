#include "store/checkpointer.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "store/schema.h"

/* Also about as much as a power cut can take. And people copy the file without the log beside it. */
enum { PERIOD_NS = 1000 * 1000 * 1000 };
enum { PASSES_PER_LOG = 8 };

struct hg_checkpointer {
    sqlite3 *writer;
    pthread_t thread;
    sem_t wake;
    int max_pages;
    atomic_bool has_news, is_held_back, is_closing;

    pthread_mutex_t copying; /* guards the next two */
    hg_sql sql;
    int seen_pages; /* by the last pass */

    pthread_mutex_t writing; /* guards the rest, which are lengths of the log */
    int pages, wake_at, wait_at;
};

static void start_counting(hg_checkpointer *self) {
    self->pages = 0;
    self->wake_at = self->max_pages / PASSES_PER_LOG;
    self->wait_at = self->max_pages;
}

static int on_commit(void *context, sqlite3 *db, const char *name, int pages) {
    (void)db, (void)name;
    hg_checkpointer *self = context;
    if (pages <= self->pages) start_counting(self);
    self->pages = pages;
    self->has_news = true;
    if (pages < self->wake_at) return SQLITE_OK;
    /* Passes come faster towards the limit, so that little is left to wait for there. */
    int step = self->max_pages / PASSES_PER_LOG, room = self->max_pages - pages;
    self->wake_at = pages + (room > step / PASSES_PER_LOG ? hg_min(step, room / 2) : step);
    if (room <= 0 && !self->is_held_back) return SQLITE_OK;
    sem_post(&self->wake);
    return SQLITE_OK;
}

static hg_status copy_log(hg_checkpointer *self, hg_error *err) {
    int pages = 0, copied = 0;
    int result = sqlite3_wal_checkpoint_v2(self->sql.db, "main", SQLITE_CHECKPOINT_PASSIVE, &pages, &copied);
    /* The writer too holds back a pass, but only by its last commit. */
    self->is_held_back = result == SQLITE_BUSY || (result == SQLITE_OK && copied < hg_min(pages, self->seen_pages));
    self->seen_pages = pages;
    if (copied < pages) self->has_news = true;
    return result == SQLITE_OK || result == SQLITE_BUSY ? HG_OK : hg_sql_fail(self->sql.db, err);
}

/* SQLite leaves this to the pass that reaches the log's end, for which the writer may be waiting. */
static void sync_file(hg_checkpointer *self) {
    sqlite3_file *file;
    if (sqlite3_file_control(self->sql.db, "main", SQLITE_FCNTL_FILE_POINTER, (void *)&file) == SQLITE_OK)
        file->pMethods->xSync(file, SQLITE_SYNC_NORMAL | SQLITE_SYNC_DATAONLY);
}

/* The first commit to a log that has been copied whole syncs the disk. Let it be one that changes nothing. */
static void restart_log(hg_checkpointer *self) {
    if (pthread_mutex_trylock(&self->writing) != 0) return;
    char stamp[48];
    snprintf(stamp, sizeof stamp, "PRAGMA application_id = %d", HG_LEDGER_APPLICATION_ID);
    if (sqlite3_exec(self->sql.db, stamp, NULL, NULL, NULL) == SQLITE_OK) start_counting(self);
    pthread_mutex_unlock(&self->writing);
}

static void *copy_in_turns(void *context) {
    hg_checkpointer *self = context;
    pthread_setname_np(pthread_self(), "hg-checkpoint");
    for (;;) {
        struct timespec until = hg_timespec(hg_now_ns() + PERIOD_NS);
        sem_clockwait(&self->wake, CLOCK_MONOTONIC, &until);
        while (sem_trywait(&self->wake) == 0) continue;
        if (self->is_closing) return NULL;
        if (!atomic_exchange(&self->has_news, false)) continue;
        pthread_mutex_lock(&self->copying);
        if (copy_log(self, &(hg_error){""}) != HG_OK || self->is_held_back)
            self->has_news = true;
        else if (self->has_news)
            sync_file(self);
        else
            restart_log(self);
        pthread_mutex_unlock(&self->copying);
    }
}

hg_status hg_checkpointer_enter(hg_checkpointer *self, hg_error *err) {
    pthread_mutex_lock(&self->writing);
    if (self->pages < self->wait_at || self->is_held_back) return HG_OK;
    pthread_mutex_lock(&self->copying);
    hg_status status = copy_log(self, err);
    pthread_mutex_unlock(&self->copying);
    if (status == HG_OK)
        self->wait_at = self->pages + self->max_pages / PASSES_PER_LOG; /* in case a reader keeps it from starting */
    else
        pthread_mutex_unlock(&self->writing);
    return status;
}

void hg_checkpointer_leave(hg_checkpointer *self) { pthread_mutex_unlock(&self->writing); }

static hg_status start(hg_checkpointer *self, size_t max_log_bytes, hg_error *err) {
    char limit[64]; /* a log that grew behind a reader shrinks again */
    snprintf(limit, sizeof limit, "PRAGMA journal_size_limit = %zu", 2 * max_log_bytes);
    HG_TRY(hg_sql_open(&self->sql, sqlite3_db_filename(self->writer, "main"), 0, err));
    HG_TRY(hg_sql_run(self->sql.db, "PRAGMA synchronous = NORMAL; PRAGMA user_version", err));
    int64_t page_bytes = hg_sql_do(&self->sql, "PRAGMA page_size", "");
    HG_TRY(hg_sql_end(&self->sql, err));
    self->max_pages = (int)(max_log_bytes / hg_max(page_bytes, 1));
    start_counting(self);
    HG_TRY(hg_sql_run(self->sql.db, limit, err));
    HG_TRY(hg_sql_run(self->writer, limit, err));
    if (pthread_create(&self->thread, NULL, copy_in_turns, self) != 0)
        return hg_fail(err, HG_NO_MEMORY, "its thread cannot be started");
    sqlite3_wal_hook(self->writer, on_commit, self);
    return HG_OK;
}

hg_status hg_checkpointer_create(sqlite3 *writer, size_t max_log_bytes, hg_checkpointer **out, hg_error *err) {
    *out = NULL;
    hg_checkpointer *self = malloc(sizeof *self);
    if (!self) return hg_fail(err, HG_NO_MEMORY, "no memory to open it");
    *self =
        (hg_checkpointer){.writer = writer, .copying = PTHREAD_MUTEX_INITIALIZER, .writing = PTHREAD_MUTEX_INITIALIZER};
    sem_init(&self->wake, 0, 0);
    hg_status status = start(self, max_log_bytes, err);
    if (status == HG_OK) {
        *out = self;
        return HG_OK;
    }
    hg_sql_close(&self->sql);
    free(self);
    return status;
}

void hg_checkpointer_destroy(hg_checkpointer *self) {
    if (!self) return;
    sqlite3_wal_hook(self->writer, NULL, NULL);
    self->is_closing = true;
    sem_post(&self->wake);
    pthread_join(self->thread, NULL);
    hg_sql_close(&self->sql);
    free(self);
}
