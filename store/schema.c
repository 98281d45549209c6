#include "store/schema.h"

#include <stdio.h>

/* A released migration is never edited: a change is a new one at the end. Views may gain columns but lose none. */
static const char *const migrations[] = {
    /* Ids rise with time, so as the key they make each commit an append to one tree. */
    "CREATE TABLE request_rows (\n"
    "  id TEXT PRIMARY KEY, started_us INTEGER NOT NULL, tenant TEXT NOT NULL DEFAULT 'default',\n"
    "  model TEXT, route TEXT, status INTEGER NOT NULL, plan TEXT NOT NULL,\n"
    "  queue_us INTEGER NOT NULL, compute_us INTEGER NOT NULL, tokens_in INTEGER, tokens_out INTEGER,\n"
    "  energy_uj INTEGER NOT NULL, energy_source TEXT NOT NULL, settled INTEGER NOT NULL DEFAULT 0,\n"
    "  batch_size INTEGER NOT NULL, caller_id TEXT\n"
    ") WITHOUT ROWID;\n"
    "CREATE VIEW requests AS SELECT\n"
    "  id, strftime('%Y-%m-%d %H:%M:%f', started_us / 1000 / 1000.0, 'unixepoch') AS started_at,\n"
    "  tenant, model, route, status, plan, queue_us, compute_us, tokens_in, tokens_out,\n"
    "  energy_uj, energy_source, settled, batch_size, caller_id, started_us\n"
    "FROM request_rows;",

    "ALTER TABLE request_rows ADD COLUMN tokens_cached INTEGER;\n"
    "ALTER TABLE request_rows ADD COLUMN decode_uj INTEGER;\n"
    "ALTER TABLE request_rows ADD COLUMN audio_us INTEGER;\n"
    "DROP VIEW requests;\n"
    "CREATE VIEW requests AS SELECT\n"
    "  id, strftime('%Y-%m-%d %H:%M:%f', started_us / 1000 / 1000.0, 'unixepoch') AS started_at,\n"
    "  tenant, model, route, status, plan, queue_us, compute_us, tokens_in, tokens_out,\n"
    "  energy_uj, energy_source, settled, batch_size, caller_id, started_us,\n"
    "  tokens_cached, energy_uj - decode_uj AS prefill_uj, decode_uj, audio_us / 1e6 AS audio_seconds\n"
    "FROM request_rows;",
};

hg_schema hg_schema_current(void) { return (hg_schema){migrations, HG_COUNT(migrations)}; }

hg_status hg_sql_fail(sqlite3 *db, hg_error *err) {
    switch (sqlite3_errcode(db)) {
    case SQLITE_BUSY: return hg_fail(err, HG_BUSY, "another program has it locked");
    case SQLITE_NOTADB: return hg_fail(err, HG_INVALID, "it is not a helmgemm ledger, nor any SQLite file");
    default: return hg_fail(err, HG_IO, "%s", sqlite3_errmsg(db));
    }
}

hg_status hg_sql_run(sqlite3 *db, const char *sql, hg_error *err) {
    return sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK ? HG_OK : hg_sql_fail(db, err);
}

hg_status hg_sql_finish(sqlite3 *db, hg_status status, hg_error *err) {
    if (status == HG_OK) status = hg_sql_run(db, "COMMIT", err);
    if (!sqlite3_get_autocommit(db)) sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
    return status;
}

static hg_status check_stamp(sqlite3_stmt *stamp, hg_schema schema, int *version, hg_error *err) {
    int application = sqlite3_column_int(stamp, 0), object_count = sqlite3_column_int(stamp, 2);
    *version = sqlite3_column_int(stamp, 1);
    if (application == 0 && *version == 0 && object_count == 0) return HG_OK;
    if (application != HG_LEDGER_APPLICATION_ID || *version < 1)
        return hg_fail(err, HG_INVALID, "it is not a helmgemm ledger, but another program's database");
    if (*version > schema.version)
        return hg_fail(err, HG_UNSUPPORTED, "a newer helmgemm wrote it: its version is %d, and this one knows up to %d",
                       *version, schema.version);
    return HG_OK;
}

hg_status hg_schema_read_version(sqlite3 *db, hg_schema schema, int *version, hg_error *err) {
    static const char query[] = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
                                " FROM pragma_application_id, pragma_user_version";
    *version = 0;
    sqlite3_stmt *stamp;
    int result = sqlite3_prepare_v2(db, query, -1, &stamp, NULL);
    if (result == SQLITE_OK) result = sqlite3_step(stamp);
    hg_status status = result == SQLITE_ROW ? check_stamp(stamp, schema, version, err) : hg_sql_fail(db, err);
    sqlite3_finalize(stamp);
    return status;
}

static hg_status apply_migrations(sqlite3 *db, hg_schema schema, hg_error *err) {
    int version;
    HG_TRY(hg_schema_read_version(db, schema, &version, err));
    for (; version < schema.version; version++) {
        char stamp[96];
        snprintf(stamp, sizeof stamp, "PRAGMA application_id = %d; PRAGMA user_version = %d", HG_LEDGER_APPLICATION_ID,
                 version + 1);
        hg_status status = hg_sql_run(db, schema.migrations[version], err);
        if (status == HG_OK) status = hg_sql_run(db, stamp, err);
        if (status != HG_OK) return hg_context(err, status, "migrating to version %d", version + 1);
    }
    return HG_OK;
}

hg_status hg_schema_migrate(sqlite3 *db, hg_schema schema, hg_error *err) {
    HG_TRY(hg_sql_run(db, "BEGIN IMMEDIATE", err));
    return hg_sql_finish(db, apply_migrations(db, schema, err), err);
}
