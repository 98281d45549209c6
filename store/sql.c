#include "store/sql.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

hg_status hg_sql_fail(sqlite3 *db, hg_error *err) {
    switch (sqlite3_errcode(db)) {
    case SQLITE_BUSY: return hg_fail(err, HG_BUSY, "another program has it locked");
    case SQLITE_NOTADB: return hg_fail(err, HG_INVALID, "it is not a helmgemm ledger, nor any SQLite file");
    case SQLITE_IOERR:
        if (!sqlite3_system_errno(db)) break;
        return hg_fail(err, HG_IO, "%s: %s", sqlite3_errmsg(db), strerror(sqlite3_system_errno(db)));
    default: break;
    }
    return hg_fail(err, HG_IO, "%s", sqlite3_errmsg(db));
}

hg_status hg_sql_run(sqlite3 *db, const char *sql, hg_error *err) {
    return sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK ? HG_OK : hg_sql_fail(db, err);
}

hg_status hg_sql_finish(sqlite3 *db, hg_status status, hg_error *err) {
    if (status == HG_OK) status = hg_sql_run(db, "COMMIT", err);
    if (!sqlite3_get_autocommit(db)) sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
    return status;
}

/* Counting takes a lock for each allocation. This does nothing if SQLite is in use already. */
static void stop_counting_memory(void) { sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0); }

hg_status hg_sql_open(hg_sql *sql, const char *path, int lock_wait_ms, hg_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, stop_counting_memory);
    *sql = (hg_sql){0};
    /* SQLite gives a meaning to names like ":memory:" and "file:...", but not to an absolute path. */
    char absolute[PATH_MAX];
    if (!realpath(path, absolute)) return hg_fail(err, HG_IO, "%s", strerror(errno));
    if (sqlite3_open_v2(absolute, &sql->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK)
        return hg_sql_fail(sql->db, err);
    sqlite3_busy_timeout(sql->db, lock_wait_ms);
    return HG_OK;
}

void hg_sql_close(hg_sql *sql) {
    for (size_t i = 0; i < sql->statement_count; i++) sqlite3_finalize(sql->statements[i]);
    sqlite3_close(sql->db);
    *sql = (hg_sql){0};
}

static sqlite3_stmt *compile(hg_sql *sql, const char *text) {
    size_t index = 0;
    while (index < sql->statement_count && sql->texts[index] != text) index++;
    if (index < sql->statement_count) return sql->statements[index];
    assert(index < HG_SQL_MAX_STATEMENTS);
    if (sqlite3_prepare_v3(sql->db, text, -1, SQLITE_PREPARE_PERSISTENT, &sql->statements[index], NULL) == SQLITE_OK)
        sql->texts[sql->statement_count++] = text;
    else
        sql->status = hg_sql_fail(sql->db, &sql->error);
    return sql->statements[index];
}

sqlite3_stmt *hg_sql_bind(hg_sql *sql, const char *text, const char *types, ...) {
    sqlite3_stmt *statement = sql->status == HG_OK ? compile(sql, text) : NULL;
    if (!statement) return NULL;
    va_list values;
    va_start(values, types);
    for (int place = 1; *types; types++, place++) {
        const int64_t *number;
        if (*types == 'i')
            sqlite3_bind_int64(statement, place, va_arg(values, int64_t));
        else if (*types == 't')
            sqlite3_bind_text(statement, place, va_arg(values, const char *), -1, SQLITE_STATIC);
        else if ((number = va_arg(values, const int64_t *)))
            sqlite3_bind_int64(statement, place, *number);
        else
            sqlite3_bind_null(statement, place);
    }
    va_end(values);
    return statement;
}

bool hg_sql_step(hg_sql *sql, sqlite3_stmt *statement) {
    int result = sql->status == HG_OK ? sqlite3_step(statement) : SQLITE_DONE;
    if (result == SQLITE_ROW) return true;
    if (result != SQLITE_DONE) sql->status = hg_sql_fail(sql->db, &sql->error);
    sqlite3_reset(statement);
    return false;
}

int64_t hg_sql_value(hg_sql *sql, sqlite3_stmt *statement) {
    if (!hg_sql_step(sql, statement)) return 0;
    int64_t value = sqlite3_column_int64(statement, 0);
    while (hg_sql_step(sql, statement)) continue;
    return value;
}

void hg_sql_begin(hg_sql *sql) { hg_sql_do(sql, "BEGIN IMMEDIATE", ""); }

hg_status hg_sql_end(hg_sql *sql, hg_error *err) {
    if (!sqlite3_get_autocommit(sql->db)) hg_sql_do(sql, "COMMIT", "");
    hg_status status = sql->status;
    if (status == HG_OK) return HG_OK;
    *err = sql->error;
    sql->status = HG_OK;
    return hg_sql_finish(sql->db, status, err);
}
