#include "store/query/spending.h"

#include "store/query/reader.h"

#define IN_RANGE                                                                                                       \
    " span_s = (SELECT max(span_s) FROM spans WHERE ?1 % span_s = 0 AND ?2 % span_s = 0)"                              \
    " AND start_s >= ?1 AND start_s < ?2"

hg_status hg_query_spending(const char *ledger_path, hg_range range,
                            void (*visit)(void *context, const hg_spending *spending), void *context, hg_error *err) {
    static const char select[] =
        "SELECT tenant, sum(requests), sum(ran), sum(energy_uj) FROM ("
        " SELECT tenant, requests, ran, 0 AS energy_uj FROM request_sums WHERE meter = 0 AND" IN_RANGE
        " UNION ALL SELECT tenant, 0, 0, energy_uj FROM charge_sums WHERE" IN_RANGE ") GROUP BY tenant";
    hg_reader reader;
    const hg_status status = hg_reader_open(&reader, ledger_path, err);
    if (status != HG_OK) {
        hg_sql_close(&reader.sql);
        return status;
    }
    sqlite3_stmt *row =
        hg_sql_bind(&reader.sql, select, "ii", range.since_us / HG_SECOND_US, range.until_us / HG_SECOND_US);
    while (hg_sql_step(&reader.sql, row))
        if (hg_sql_text(row, 0))
            visit(context, &(hg_spending){hg_sql_text(row, 0), sqlite3_column_int64(row, 1),
                                          sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3)});
    return hg_reader_close(&reader, err);
}
