#include "store/totals.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/schema.h"

enum { LOCK_WAIT_MS = 5000 };

static hg_status open_reader(const char *path, sqlite3 **db, hg_error *err) {
    char absolute[PATH_MAX];
    struct stat about;
    if (!realpath(path, absolute) || stat(absolute, &about) != 0 || access(absolute, R_OK) != 0)
        return errno == ENOENT ? hg_fail(err, HG_NOT_FOUND, "there is no such file; `helmgemm serve` makes it")
                               : hg_fail(err, HG_IO, "%s", strerror(errno));
    if (!S_ISREG(about.st_mode)) return hg_fail(err, HG_INVALID, "it is not a regular file");
    if (sqlite3_open_v2(absolute, db, SQLITE_OPEN_READONLY, NULL) != SQLITE_OK) return hg_sql_fail(*db, err);
    sqlite3_busy_timeout(*db, LOCK_WAIT_MS);
    return HG_OK;
}

/* It reads only the public view, so it serves every version up to ours. */
static hg_status visit_models(sqlite3 *db, hg_totals_visitor *visit, void *context, hg_error *err) {
    static const char sql[] =
        "SELECT CASE WHEN status != 404 THEN model END AS served, count(*), sum(status != 200), sum(batch_size > 0),"
        " sum(energy_uj) AS total_uj, sum(energy_uj * (instr(energy_source, 'model') > 0)),"
        " group_concat(DISTINCT CASE WHEN batch_size > 0 THEN energy_source END)"
        " FROM requests GROUP BY served ORDER BY total_uj DESC, served IS NULL, served";
    sqlite3_stmt *query;
    if (sqlite3_prepare_v2(db, sql, -1, &query, NULL) != SQLITE_OK) return hg_sql_fail(db, err);
    int result;
    while ((result = sqlite3_step(query)) == SQLITE_ROW)
        visit(context, &(hg_model_totals){.model = (const char *)sqlite3_column_text(query, 0),
                                          .requests = sqlite3_column_int64(query, 1),
                                          .failed = sqlite3_column_int64(query, 2),
                                          .ran = sqlite3_column_int64(query, 3),
                                          .energy_uj = sqlite3_column_int64(query, 4),
                                          .modelled_uj = sqlite3_column_int64(query, 5),
                                          .sources = (const char *)sqlite3_column_text(query, 6)});
    hg_status status = result == SQLITE_DONE ? HG_OK : hg_sql_fail(db, err);
    sqlite3_finalize(query);
    return status;
}

hg_status hg_ledger_totals(const char *path, hg_totals_visitor *visit, void *context, hg_error *err) {
    sqlite3 *db = NULL;
    int version = 0;
    hg_status status = open_reader(path, &db, err);
    if (status == HG_OK) status = hg_schema_read_version(db, hg_schema_current(), &version, err);
    if (status == HG_OK && version > 0) status = visit_models(db, visit, context, err);
    sqlite3_close(db);
    return status == HG_OK ? HG_OK : hg_context(err, status, "the ledger %s", path);
}
