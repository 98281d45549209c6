/* Reading a ledger as an operator would: with a connection of one's own. */
#pragma once

#include <sqlite3.h>
#include <stdio.h>

#include "tests/check.h"

typedef struct {
    char text[1024];
} query_result;

static inline int query_append(void *context, int count, char **values, char **names) {
    (void)names;
    char *text = ((query_result *)context)->text;
    for (int i = 0; i < count; i++) {
        size_t used = strlen(text);
        const char *separator = i ? "|" : used ? ";" : "";
        snprintf(text + used, sizeof(query_result) - used, "%s%s", separator, values[i] ? values[i] : "NULL");
    }
    return 0;
}

/* Columns are joined by '|' and rows by ';'. */
static inline query_result query(const char *path, const char *sql) {
    query_result result = {""};
    sqlite3 *db;
    assert_int_equal(sqlite3_open(path, &db), SQLITE_OK);
    sqlite3_busy_timeout(db, 60000);
    if (sqlite3_exec(db, sql, query_append, &result, NULL) != SQLITE_OK) fail_msg("%s: %s", sql, sqlite3_errmsg(db));
    sqlite3_close(db);
    return result;
}

#define expect_rows(path, sql, wanted) assert_string_equal(query(path, sql).text, wanted)

/* Holds the write lock until it is closed. */
static inline sqlite3 *lock_for_writing(const char *path) {
    sqlite3 *db;
    assert_int_equal(sqlite3_open(path, &db), SQLITE_OK);
    sqlite3_busy_timeout(db, 60000);
    assert_int_equal(sqlite3_exec(db, "BEGIN IMMEDIATE", NULL, NULL, NULL), SQLITE_OK);
    return db;
}
