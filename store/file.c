#include "store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/checkpointer.h"
#include "store/retention.h"
#include "store/run.h"

enum { DEFAULT_MAX_LOG_BYTES = 64 << 20 };

/* SQLite's log and its index, which it finds by the file's name. */
static const char *const log_suffixes[] = {"-wal", "-shm"};

struct hg_ledger_file {
    int lock_descriptor; /* closed last: closing any descriptor of the file drops SQLite's own locks */
    hg_sql sql;
    hg_checkpointer *checkpointer;
    bool has_run;
    ino_t log_inodes[HG_COUNT(log_suffixes)];
    hg_retention retention, committed_retention;
    hg_books books;
};

static hg_status make_folders(const char *path, hg_error *err) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    for (char *slash = strchr(folder + (*folder == '/'), '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(folder, 0700) != 0 && errno != EEXIST)
            return hg_fail(err, HG_IO, "the folder %s cannot be made: %s; name another place with --db", folder,
                           strerror(errno));
        *slash = '/';
    }
    return HG_OK;
}

static hg_status lock(hg_ledger_file *file, const char *path, hg_error *err) {
    struct stat about;
    HG_TRY(make_folders(path, err));
    file->lock_descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
    if (file->lock_descriptor < 0 || fstat(file->lock_descriptor, &about) != 0)
        return hg_fail(err, HG_IO, "it cannot be opened for writing: %s", strerror(errno));
    if (!S_ISREG(about.st_mode)) return hg_fail(err, HG_INVALID, "it is not a regular file");
    if (flock(file->lock_descriptor, LOCK_EX | LOCK_NB) == 0) return HG_OK;
    if (errno == EWOULDBLOCK) return hg_fail(err, HG_BUSY, "another server is using it; give each its own with --db");
    return hg_fail(err, HG_IO, "it cannot be locked: %s", strerror(errno));
}

static hg_status begin(hg_ledger_file *file, hg_error *err) {
    HG_TRY(hg_checkpointer_enter(file->checkpointer, err));
    hg_sql_begin(&file->sql);
    file->committed_retention = file->retention;
    return HG_OK;
}

static hg_status end(hg_ledger_file *file, hg_error *err) {
    hg_books_flush(&file->books);
    hg_status status = hg_sql_end(&file->sql, err);
    hg_checkpointer_leave(file->checkpointer);
    if (status != HG_OK) file->retention = file->committed_retention;
    return status;
}

static hg_status open_connection(hg_ledger_file *file, const hg_ledger_options *options, hg_error *err) {
    int version;
    HG_TRY(hg_sql_open(&file->sql, options->path, options->lock_wait_ms, err));
    sqlite3 *db = file->sql.db;
    HG_TRY(hg_schema_read_version(db, hg_schema_current(), &version, err));
    if (version && version < hg_schema_current().version && options->on_news)
        options->on_news(options->context, "the ledger is from an older release, and is being migrated");
    /* Debian's SQLite would write every pruned page again, as zeros. */
    HG_TRY(hg_sql_run(db, "PRAGMA journal_mode = WAL; PRAGMA secure_delete = FAST; PRAGMA cache_size = -16384", err));
    HG_TRY(hg_sql_run(db, options->syncs_commits ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL", err));
    HG_TRY(hg_schema_migrate(db, hg_schema_current(), err));
    return hg_sql_run(db, "PRAGMA temp_store = MEMORY", err); /* not before: a migration may sort much */
}

/* Gives its inode, or 0 if there is none. */
static ino_t find_log(const char *file_path, size_t part, char path[PATH_MAX]) {
    struct stat about;
    if (snprintf(path, PATH_MAX, "%s%s", file_path, log_suffixes[part]) >= PATH_MAX) *path = '\0';
    return stat(path, &about) == 0 ? about.st_ino : 0;
}

static hg_status begin_run(hg_ledger_file *file, const hg_ledger_options *options, hg_error *err) {
    HG_TRY(hg_checkpointer_create(file->sql.db, options->max_log_bytes ? options->max_log_bytes : DEFAULT_MAX_LOG_BYTES,
                                  &file->checkpointer, err));
    hg_books_init(&file->books, &file->sql);
    file->retention = (hg_retention){.rows_us = options->keep_rows_us, .totals_us = options->keep_totals_us};
    HG_TRY(begin(file, err));
    hg_instant now = hg_instant_now();
    hg_books_begin_run(&file->books, options->meters, options->meter_count, now.wall_us);
    hg_retention_start(&file->retention, &file->sql, now);
    HG_TRY(end(file, err));
    file->has_run = true;
    for (size_t i = 0; i < HG_COUNT(log_suffixes); i++)
        file->log_inodes[i] = find_log(sqlite3_db_filename(file->sql.db, "main"), i, (char[PATH_MAX]){""});
    return HG_OK;
}

static hg_status open_migrated(const hg_ledger_options *options, hg_ledger_file **out, hg_error *err) {
    *out = NULL;
    hg_ledger_file *file = calloc(1, sizeof *file);
    if (!file) return hg_fail(err, HG_NO_MEMORY, "no memory to open it");
    file->lock_descriptor = -1;
    hg_status status = lock(file, options->path, err);
    if (status == HG_OK) status = open_connection(file, options, err);
    if (status == HG_OK)
        *out = file;
    else
        hg_ledger_file_close(file);
    return status;
}

hg_status hg_ledger_file_open(const hg_ledger_options *options, hg_ledger_file **out, hg_error *err) {
    HG_TRY(open_migrated(options, out, err));
    hg_status status = begin_run(*out, options, err);
    if (status == HG_OK) return HG_OK;
    hg_ledger_file_close(*out);
    *out = NULL;
    return status;
}

hg_status hg_ledger_file_prepare(const hg_ledger_options *options, hg_error *err) {
    hg_ledger_file *file;
    HG_TRY(open_migrated(options, &file, err));
    hg_ledger_file_close(file);
    return HG_OK;
}

bool hg_ledger_file_has_moved(hg_ledger_file *file) {
    int has_moved = 0;
    sqlite3_file_control(file->sql.db, NULL, SQLITE_FCNTL_HAS_MOVED, &has_moved);
    return has_moved;
}

/* If it fails, the next start recovers the run. */
static hg_status end_run(hg_ledger_file *file, hg_error *err) {
    HG_TRY(begin(file, err));
    hg_instant now = hg_instant_now();
    hg_retention_watch(&file->retention, &file->sql, now);
    hg_books_end_run(&file->books, hg_ledger_file_has_moved(file) ? "this file was moved" : "the server stopped",
                     now.wall_us);
    return end(file, err);
}

static bool empty_log(hg_ledger_file *file) {
    return sqlite3_wal_checkpoint_v2(file->sql.db, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL) == SQLITE_OK;
}

/* SQLite leaves a moved file's log under the old name, where the next ledger would take it for its own. If a reader
 * keeps it from being emptied, the file is not whole without it, so it follows the file. */
static void take_log_away(hg_ledger_file *file) {
    char link[32], moved_path[PATH_MAX], from[PATH_MAX], to[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file->lock_descriptor);
    sqlite3_busy_timeout(file->sql.db, 0);
    bool is_needed = !empty_log(file) && realpath(link, moved_path);
    for (size_t i = 0; i < HG_COUNT(log_suffixes); i++) {
        if (find_log(sqlite3_db_filename(file->sql.db, "main"), i, from) != file->log_inodes[i]) continue;
        if (is_needed) find_log(moved_path, i, to);
        (void)(is_needed ? rename(from, to) : unlink(from));
    }
}

void hg_ledger_file_close(hg_ledger_file *file) {
    if (!file) return;
    bool has_ended = file->has_run && end_run(file, &(hg_error){""}) == HG_OK;
    hg_checkpointer_destroy(file->checkpointer);
    if (file->has_run && hg_ledger_file_has_moved(file))
        take_log_away(file);
    else if (has_ended)
        empty_log(file);
    hg_sql_close(&file->sql);
    if (file->lock_descriptor >= 0) close(file->lock_descriptor);
    free(file);
}

hg_status hg_ledger_file_commit(hg_ledger_file *file, const hg_entry *entries, hg_error *err) {
    HG_TRY(begin(file, err));
    bool has_window = false;
    for (const hg_entry *each = entries; each; each = each->next) {
        switch (each->kind) {
        case HG_ENTRY_ROW: hg_books_add_row(&file->books, &each->row); break;
        case HG_ENTRY_REFUSAL: hg_books_change_status(&file->books, each->row.id, each->row.status); break;
        case HG_ENTRY_CLOSING: hg_books_close_window(&file->books, &each->closing, each->is_crowded); break;
        case HG_ENTRY_BACKLOG:
            hg_books_settle_some(&file->books, &each->closing, each->slice_start, each->slice_end);
            break;
        case HG_ENTRY_EVENT: hg_books_note(&file->books, &each->event); break;
        }
        has_window |= each->kind == HG_ENTRY_CLOSING;
    }
    hg_instant now = hg_instant_now();
    if (has_window || hg_retention_sees_jump(&file->retention, now))
        hg_retention_watch(&file->retention, &file->sql, now);
    return end(file, err);
}

hg_status hg_ledger_file_prune(hg_ledger_file *file, bool *has_more, hg_error *err) {
    HG_TRY(begin(file, err));
    *has_more = hg_retention_prune(&file->retention, &file->sql, hg_instant_now());
    return end(file, err);
}
