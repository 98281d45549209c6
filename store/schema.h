/* The ledger's tables and views, and their versions. For store/ and its tests only. */
#pragma once

#include "store/sql.h"

/* SQLite's application_id: "HGEM". */
enum { HG_LEDGER_APPLICATION_ID = 0x4847454d };

/* request_rows.settled */
typedef enum {
    HG_ROW_PROVISIONAL, /* or, in run 0, estimated */
    HG_ROW_SETTLED,
    HG_ROW_RECOVERED,  /* answered, but its run ended before its last window closed */
    HG_ROW_UNANSWERED, /* its run ended first; the row has only what closed windows charged to it */
} hg_row_state;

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
