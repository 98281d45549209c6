#include "store/query/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "store/query/query.h"
#include "store/schema.h"

enum { LOCK_WAIT_MS = 2000 };

static bool has_companion(const char *path, const char *ending) {
    char companion[PATH_MAX + sizeof "-wal"];
    snprintf(companion, sizeof companion, "%s%s", path, ending);
    return access(companion, F_OK) == 0;
}

/* Opened in the ordinary way, a ledger at rest would gain a -wal and a -shm file. A read-only folder forbids them, and
 * ones that belong to the reader's user would keep the server out. So a file with no log is taken as it is, and a log
 * that has lost its -shm, which no server can be writing, is indexed in memory. */
static hg_status open_file(hg_reader *reader, const char *path, int *version, hg_error *err) {
    *reader = (hg_reader){.path = path};
    char absolute[PATH_MAX], uri[3 * PATH_MAX + sizeof "file:?vfs=unix-none"];
    if (!realpath(path, absolute) || stat(absolute, &reader->about) != 0 || access(absolute, R_OK) != 0)
        return errno == ENOENT ? hg_fail(err, HG_IO, "there is no such file; `helmgemm serve` makes it")
                               : hg_fail(err, HG_IO, "%s", strerror(errno));
    if (!S_ISREG(reader->about.st_mode)) return hg_fail(err, HG_IO, "it is not a regular file");
    const bool has_log = has_companion(absolute, "-wal");
    reader->is_at_rest = !has_log || !has_companion(absolute, "-shm");
    char *end = stpcpy(uri, "file:");
    for (const char *at = absolute; *at; at++) end += sprintf(end, strchr("%?#", *at) ? "%%%02x" : "%c", *at);
    stpcpy(end, !has_log ? "?immutable=1" : reader->is_at_rest ? "?vfs=unix-none" : "");
    sqlite3 **db = &reader->sql.db;
    if (sqlite3_open_v2(uri, db, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK)
        return hg_sql_fail(*db, err);
    sqlite3_busy_timeout(*db, LOCK_WAIT_MS);
    sqlite3_db_config(*db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    if (reader->is_at_rest) HG_TRY(hg_sql_run(*db, "PRAGMA main.locking_mode = EXCLUSIVE", err));
    return hg_schema_read_version(*db, hg_schema_current(), version, err);
}

static hg_status switch_to_migrated_copy(hg_reader *reader, hg_error *err) {
    sqlite3 *original = reader->sql.db;
    sqlite3_backup *backup = NULL;
    if (sqlite3_open("", &reader->sql.db) == SQLITE_OK)
        backup = sqlite3_backup_init(reader->sql.db, "main", original, "main");
    const bool is_copied = backup && sqlite3_backup_step(backup, -1) == SQLITE_DONE;
    sqlite3_backup_finish(backup);
    sqlite3_close(original);
    hg_status status =
        is_copied ? hg_schema_migrate(reader->sql.db, hg_schema_current(), err) : hg_sql_fail(reader->sql.db, err);
    if (status == HG_OK) return HG_OK;
    return hg_context(err, status, "it is from an older release, and a temporary copy of it cannot be upgraded");
}

hg_status hg_reader_open(hg_reader *reader, const char *path, hg_error *err) {
    int version = 0;
    hg_status status = open_file(reader, path, &version, err);
    if (status == HG_OK && version < hg_schema_current().version) status = switch_to_migrated_copy(reader, err);
    if (status == HG_OK) status = hg_sql_run(reader->sql.db, "BEGIN", err);
    return status == HG_OK ? HG_OK : hg_context(err, status == HG_BUSY ? HG_BUSY : HG_IO, "the ledger %s", path);
}

static bool has_changed(const hg_reader *reader) {
    struct stat now;
    return stat(reader->path, &now) == 0 && now.st_ino == reader->about.st_ino &&
           (now.st_mtim.tv_sec != reader->about.st_mtim.tv_sec || now.st_mtim.tv_nsec != reader->about.st_mtim.tv_nsec);
}

hg_status hg_reader_close(hg_reader *reader, hg_error *err) {
    hg_status status = reader->sql.status;
    if (status != HG_OK) *err = reader->sql.error;
    if (reader->is_at_rest && has_changed(reader))
        status = hg_fail(err, HG_BUSY, "a server started on it while it was read; ask again");
    hg_sql_close(&reader->sql);
    return status == HG_OK ? HG_OK : hg_context(err, status, "the ledger %s", reader->path);
}

static hg_status copy_into(const char *ledger_path, const char *draft_path, int draft, hg_error *err) {
    hg_reader reader;
    int version;
    reader.sql.status = open_file(&reader, ledger_path, &version, &reader.sql.error);
    hg_sql_do(&reader.sql, "VACUUM INTO ?", "t", draft_path);
    HG_TRY(hg_reader_close(&reader, err));
    if (fchmod(draft, (reader.about.st_mode & 0666) | S_IWUSR) == 0 && fsync(draft) == 0) return HG_OK;
    return hg_fail(err, HG_IO, "%s", strerror(errno));
}

/* SQLite would pair a stale log of that name with the new file. */
hg_status hg_query_export(const char *ledger_path, const char *new_path, hg_error *err) {
    char draft_path[PATH_MAX + 16];
    const bool is_taken = access(new_path, F_OK) == 0;
    if (is_taken || has_companion(new_path, "-wal"))
        return hg_fail(err, HG_INVALID, "%s%s is there already, and an export replaces nothing", new_path,
                       is_taken ? "" : "-wal");
    snprintf(draft_path, sizeof draft_path, "%s%s.XXXXXX", *new_path == '/' ? "" : "./", new_path);
    const int draft = mkostemp(draft_path, O_CLOEXEC);
    if (draft < 0) return hg_fail(err, HG_IO, "%s cannot be written: %s", new_path, strerror(errno));
    hg_status status = copy_into(ledger_path, draft_path, draft, err);
    close(draft);
    if (status == HG_OK && rename(draft_path, new_path) != 0) status = hg_fail(err, HG_IO, "%s", strerror(errno));
    if (status == HG_OK) return HG_OK;
    unlink(draft_path);
    return hg_context(err, status, "exporting to %s", new_path);
}
