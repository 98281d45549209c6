#include "store/schema.h"

#include <stdio.h>
#include <sys/stat.h>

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

/* Closing would copy a log that its writer has left into the file. */
static void leave_log_alone(sqlite3 *db) {
    struct stat about;
    const char *path = sqlite3_db_filename(db, "main");
    if (*path && stat(sqlite3_filename_wal(path), &about) == 0 && about.st_size)
        sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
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
    if (status != HG_OK) leave_log_alone(db);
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
