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

#include "store/schema.h"

struct hg_ledger_file {
    int lock_descriptor; /* closed last: closing any descriptor of the file drops SQLite's own locks */
    sqlite3 *db;
    sqlite3_stmt *insert;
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

static hg_status open_connection(hg_ledger_file *file, const char *path, int lock_wait_ms, hg_error *err) {
    /* A commit that fails may still have reached the disk, so its rows replace themselves when tried again. */
    static const char insert[] =
        "INSERT OR REPLACE INTO request_rows (id, started_us, model, route, status, plan, queue_us, compute_us,"
        " energy_uj, energy_source, batch_size, caller_id, audio_us, tokens_in, tokens_out, tokens_cached, decode_uj)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, nullif(?, 0), ?, ?, ?, ?)";
    /* SQLite gives a meaning to names like ":memory:" and "file:...", but not to an absolute path. */
    char absolute[PATH_MAX];
    if (!realpath(path, absolute)) return hg_fail(err, HG_IO, "%s", strerror(errno));
    if (sqlite3_open_v2(absolute, &file->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK)
        return hg_sql_fail(file->db, err);
    sqlite3_busy_timeout(file->db, lock_wait_ms);

    int version;
    HG_TRY(hg_schema_read_version(file->db, hg_schema_current(), &version, err));
    HG_TRY(hg_sql_run(file->db, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL", err));
    HG_TRY(hg_schema_migrate(file->db, hg_schema_current(), err));
    if (sqlite3_prepare_v2(file->db, insert, -1, &file->insert, NULL) != SQLITE_OK) return hg_sql_fail(file->db, err);
    return HG_OK;
}

hg_status hg_ledger_file_open(const char *path, int lock_wait_ms, hg_ledger_file **out, hg_error *err) {
    *out = NULL;
    hg_ledger_file *file = calloc(1, sizeof *file);
    if (!file) return hg_fail(err, HG_NO_MEMORY, "no memory to open it");
    file->lock_descriptor = -1;
    hg_status status = lock(file, path, err);
    if (status == HG_OK) status = open_connection(file, path, lock_wait_ms, err);
    if (status == HG_OK)
        *out = file;
    else
        hg_ledger_file_close(file);
    return status;
}

bool hg_ledger_file_has_moved(hg_ledger_file *file) {
    int has_moved = 0;
    sqlite3_file_control(file->db, NULL, SQLITE_FCNTL_HAS_MOVED, &has_moved);
    return has_moved;
}

void hg_ledger_file_checkpoint(hg_ledger_file *file) { sqlite3_wal_checkpoint(file->db, NULL); }

void hg_ledger_file_close(hg_ledger_file *file) {
    if (!file) return;
    /* SQLite does not checkpoint a renamed file as it closes, which would leave the last rows under the old name. */
    if (file->insert) sqlite3_wal_checkpoint_v2(file->db, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    sqlite3_finalize(file->insert);
    sqlite3_close(file->db);
    if (file->lock_descriptor >= 0) close(file->lock_descriptor);
    free(file);
}

static hg_status insert_row(hg_ledger_file *file, const hg_ledger_row *row, hg_error *err) {
    sqlite3_stmt *insert = file->insert;
    int column = 0;
    sqlite3_bind_text(insert, ++column, row->id, -1, SQLITE_STATIC);
    sqlite3_bind_int64(insert, ++column, row->started_us);
    sqlite3_bind_text(insert, ++column, row->model, -1, SQLITE_STATIC);
    sqlite3_bind_text(insert, ++column, row->route, -1, SQLITE_STATIC);
    sqlite3_bind_int(insert, ++column, row->status);
    sqlite3_bind_text(insert, ++column, row->plan, -1, SQLITE_STATIC);
    sqlite3_bind_int64(insert, ++column, row->queue_us);
    sqlite3_bind_int64(insert, ++column, row->compute_us);
    sqlite3_bind_int64(insert, ++column, row->energy_uj);
    sqlite3_bind_text(insert, ++column, row->energy_source, -1, SQLITE_STATIC);
    sqlite3_bind_int64(insert, ++column, row->batch_size);
    sqlite3_bind_text(insert, ++column, row->caller_id, -1, SQLITE_STATIC);
    sqlite3_bind_int64(insert, ++column, row->audio_us);
    const int64_t of_text[] = {row->tokens_in, row->tokens_out, row->tokens_cached, row->decode_uj};
    for (size_t i = 0; i < HG_COUNT(of_text); i++) {
        if (row->has_tokens)
            sqlite3_bind_int64(insert, ++column, of_text[i]);
        else
            sqlite3_bind_null(insert, ++column);
    }
    hg_status status = sqlite3_step(insert) == SQLITE_DONE ? HG_OK : hg_sql_fail(file->db, err);
    sqlite3_reset(insert);
    return status;
}

hg_status hg_ledger_file_commit(hg_ledger_file *file, const hg_ledger_entry *entries, hg_error *err) {
    if (!entries->next) return insert_row(file, &entries->row, err); /* a transaction by itself */
    HG_TRY(hg_sql_run(file->db, "BEGIN IMMEDIATE", err));
    hg_status status = HG_OK;
    for (const hg_ledger_entry *each = entries; each && status == HG_OK; each = each->next)
        status = insert_row(file, &each->row, err);
    return hg_sql_finish(file->db, status, err);
}
