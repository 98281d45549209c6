/* Calling SQLite. For store/ and its tests only. */
#pragma once

#include <sqlite3.h>
#include <stdbool.h>

#include "base/status.h"

/* Explains the connection's last failure. HG_BUSY if it is another connection's lock, and otherwise HG_IO. */
HG_MUST_CHECK hg_status hg_sql_fail(sqlite3 *db, hg_error *err);
HG_MUST_CHECK hg_status hg_sql_run(sqlite3 *db, const char *sql, hg_error *err);
/* Ends the open transaction: commits it if `status` is HG_OK, and else, or if that fails, rolls it back. */
HG_MUST_CHECK hg_status hg_sql_finish(sqlite3 *db, hg_status status, hg_error *err);

enum { HG_SQL_MAX_STATEMENTS = 64 };

/* A connection that keeps its statements compiled. It knows each by the address of its text, which must be static.
 *
 * A failure sticks: `status` and `error` keep the first, and every call does nothing until hg_sql_end. So a
 * transaction is written as straight code, and checked once. */
typedef struct {
    sqlite3 *db;
    hg_status status;
    hg_error error;
    size_t statement_count;
    const char *texts[HG_SQL_MAX_STATEMENTS];
    sqlite3_stmt *statements[HG_SQL_MAX_STATEMENTS];
} hg_sql;

/* The file must exist. Call hg_sql_close even if it fails. */
HG_MUST_CHECK hg_status hg_sql_open(hg_sql *sql, const char *path, int lock_wait_ms, hg_error *err);
void hg_sql_close(hg_sql *sql);

/* Binds an argument for each letter of `types`: 'i' is an int64_t, 't' a text that is borrowed, and 'p' points to an
 * int64_t. A null pointer is NULL. */
sqlite3_stmt *hg_sql_bind(hg_sql *sql, const char *text, const char *types, ...);
/* True if there is another row. Reset a statement that is left before its end. */
bool hg_sql_step(hg_sql *sql, sqlite3_stmt *statement);
/* Runs it, and gives the first column of its first row, or 0. */
int64_t hg_sql_value(hg_sql *sql, sqlite3_stmt *statement);
#define hg_sql_do(sql, ...) hg_sql_value(sql, hg_sql_bind(sql, __VA_ARGS__))

static inline const char *hg_sql_text(sqlite3_stmt *row, int column) {
    return (const char *)sqlite3_column_text(row, column);
}

/* Takes the write lock. */
void hg_sql_begin(hg_sql *sql);
/* Commits the transaction, if there is one, or rolls it back if anything failed. Gives the failure, and clears it. */
HG_MUST_CHECK hg_status hg_sql_end(hg_sql *sql, hg_error *err);
