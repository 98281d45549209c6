#include "store/shelf.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "store/file.h"
#include "store/schema.h"

enum { LOCK_WAIT_MS = 10000 };

struct hg_shelf {
    hg_sql sql;
};

static hg_status open_current(hg_shelf *shelf, const char *path, hg_error *err) {
    int version = 0;
    if (access(path, F_OK) == 0) {
        HG_TRY(hg_sql_open(&shelf->sql, path, LOCK_WAIT_MS, err));
        HG_TRY(hg_schema_read_version(shelf->sql.db, hg_schema_current(), &version, err));
    }
    if (version == hg_schema_current().version) return HG_OK;
    hg_sql_close(&shelf->sql);
    HG_TRY(hg_ledger_file_prepare(&(hg_ledger_options){.path = path, .lock_wait_ms = LOCK_WAIT_MS}, err));
    return hg_sql_open(&shelf->sql, path, LOCK_WAIT_MS, err);
}

hg_status hg_shelf_open(const char *ledger_path, hg_shelf **out, hg_error *err) {
    *out = calloc(1, sizeof **out);
    if (!*out) return hg_fail(err, HG_NO_MEMORY, "no memory for the shelf");
    hg_status status = open_current(*out, ledger_path, err);
    /* A server's commits wait while a blob is written, so it is not synced then. */
    if (status == HG_OK) status = hg_sql_run((*out)->sql.db, "PRAGMA synchronous = NORMAL", err);
    if (status == HG_OK) return HG_OK;
    hg_shelf_close(*out);
    *out = NULL;
    return hg_context(err, status, "the ledger %s", ledger_path);
}

void hg_shelf_close(hg_shelf *shelf) {
    if (shelf) hg_sql_close(&shelf->sql);
    free(shelf);
}

static sqlite3_stmt *bind_label(hg_shelf *shelf, const char *text, hg_shelf_label label) {
    return hg_sql_bind(&shelf->sql, text, "tti", label.kind, label.key, (int64_t)label.version);
}

hg_status hg_shelf_put(hg_shelf *shelf, hg_shelf_label label, const void *data, size_t bytes, hg_error *err) {
    sqlite3_stmt *insert = bind_label(shelf, "INSERT OR REPLACE INTO shelf VALUES (?, ?, ?, unixepoch(), ?)", label);
    if (insert && sqlite3_bind_blob64(insert, 4, bytes ? data : "", bytes, SQLITE_STATIC) != SQLITE_OK)
        return hg_fail(err, HG_INVALID, "the %s has %zu bytes, which is more than SQLite holds", label.kind, bytes);
    hg_sql_value(&shelf->sql, insert);
    return hg_sql_end(&shelf->sql, err);
}

hg_status hg_shelf_get(hg_shelf *shelf, hg_shelf_label label, hg_arena *arena, const void **data, size_t *bytes,
                       hg_error *err) {
    sqlite3_stmt *row = bind_label(shelf, "SELECT data FROM shelf WHERE kind = ? AND key = ? AND version = ?", label);
    if (!hg_sql_step(&shelf->sql, row)) {
        HG_TRY(hg_sql_end(&shelf->sql, err));
        return hg_fail(err, HG_NOT_FOUND, "no such %s is stored", label.kind);
    }
    const char *stored = sqlite3_column_blob(row, 0);
    *bytes = sqlite3_column_bytes(row, 0);
    *data = hg_arena_text(arena, stored ? stored : "", *bytes, err);
    sqlite3_reset(row);
    return *data ? HG_OK : HG_NO_MEMORY;
}
