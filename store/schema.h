/* The ledger's tables and views, and their versions. For store/ and its tests only. */
#pragma once

#include <sqlite3.h>

#include "base/status.h"

/* SQLite's application_id: "HGEM". */
enum { HG_LEDGER_APPLICATION_ID = 0x4847454d };

/* Migration N takes a ledger from version N to N + 1. Version 0 is an empty file. */
typedef struct {
    const char *const *migrations;
    int version;
} hg_schema;

hg_schema hg_schema_current(void);

/* Only reads. Fails for a file that is not a ledger, or is newer than `schema`. */
HG_MUST_CHECK hg_status hg_schema_read_version(sqlite3 *db, hg_schema schema, int *version, hg_error *err);
/* Applies the missing migrations, all or none. */
HG_MUST_CHECK hg_status hg_schema_migrate(sqlite3 *db, hg_schema schema, hg_error *err);

/* Explains the connection's last failure. HG_BUSY if it is another connection's lock, and otherwise HG_IO. */
HG_MUST_CHECK hg_status hg_sql_fail(sqlite3 *db, hg_error *err);
HG_MUST_CHECK hg_status hg_sql_run(sqlite3 *db, const char *sql, hg_error *err);
/* Ends the open transaction: commits it if `status` is HG_OK, and else, or if that fails, rolls it back. */
HG_MUST_CHECK hg_status hg_sql_finish(sqlite3 *db, hg_status status, hg_error *err);
