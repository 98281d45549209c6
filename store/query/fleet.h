/* The ledgers of one query, read as one. A run of a server that several files hold, as a ledger and its export do, is
 * counted in only one of them. For store/query/ only. */
#pragma once

#include "store/query/groups.h"
#include "store/query/query.h"
#include "store/query/reader.h"

/* What a ledger keeps of a time: its own rows, and sums over spans. */
typedef enum { HG_GRAIN_ROWS, HG_GRAIN_MINUTES, HG_GRAIN_QUARTERS, HG_GRAIN_DAYS, HG_GRAIN_COUNT } hg_grain;

typedef struct {
    hg_reader reader;
    const char *id;
    int64_t kept_from_us[HG_GRAIN_COUNT]; /* each where the next grain can take over */
    hg_groups runs;                       /* by number; empty if this is the only file */
} hg_member;

typedef struct {
    const hg_query_scope *scope;
    const hg_question *question;
    hg_report *report;
    hg_error *err;
    size_t member_count;
    hg_member *members;                   /* in an order that does not depend on that of the paths */
    int64_t kept_from_us[HG_GRAIN_COUNT]; /* by all */
    int64_t rows_from_us;                 /* not rounded */
    bool was_stopped;
} hg_fleet;

/* Close it even if this fails. */
HG_MUST_CHECK hg_status hg_fleet_open(hg_fleet *fleet, const hg_query_scope *scope, hg_report *report);
/* A failed statement only ends its rows. It is reported here, in place of the report's own `status`. */
HG_MUST_CHECK hg_status hg_fleet_close(hg_fleet *fleet, hg_status status);

/* Empty groups in the report's arena, within the scope's limit. */
hg_groups hg_fleet_groups(const hg_fleet *fleet, size_t group_bytes);
HG_MUST_CHECK hg_status hg_fleet_check_rows(const hg_fleet *fleet, size_t row_count);

/* Moves the ends of the report's range outwards until what is kept can be cut there, and notes it if they move. */
void hg_fleet_round_range(hg_fleet *fleet, hg_grain finest);
/* Notes that `what` starts later than the report's range, if that grain does. */
void hg_fleet_note_pruning(hg_fleet *fleet, hg_grain grain, const char *what);

/* A statement is given ?1 to ?3, the span in seconds and the range in microseconds; ?4 and ?5, which the ids of the
 * range's requests lie between; ?6 to ?9, whether each hg_key has a filter; and ?10. It leaves out the rows of which
 * counted(RUN, TIME_US) or passes(KEY, NAME) is false. */
#define HG_IN_SUMS                                                                                                     \
    "span_s = ?1 AND start_s >= ?2 / 1000000 AND start_s < ?3 / 1000000 AND counted(run, start_s * 1000000)"
#define HG_IN_ROWS "id >= ?4 AND id < ?5 AND started_us >= ?2 AND started_us < ?3 AND counted(run, started_us)"
#define HG_OF_TENANT " AND (NOT ?6 OR passes(0, tenant))"
#define HG_OF_MODEL " AND (NOT ?7 OR passes(1, model))"
#define HG_OF_DEVICE " AND (NOT ?8 OR passes(2, device))"
#define HG_OF_PLAN " AND (NOT ?9 OR passes(3, plan))"

enum { HG_SCAN_MAX_PIECES = 24 };

/* Reads a range from each file in turn, in as few rows as it can: the coarsest sums in the middle, and finer ones
 * towards the ends. Where `coarsest` has been pruned, it takes the finest that is left. Set the first six. */
typedef struct {
    hg_fleet *fleet;
    const char *over_rows, *over_sums; /* static SQL; with no `over_sums`, all of the range is asked of the rows */
    hg_range range;
    hg_grain coarsest;
    int64_t extra; /* ?10 */

    hg_member *member; /* that the row is from */
    hg_grain grain;    /* of the row */
    sqlite3_stmt *row;
    size_t piece_count, pieces_begun;
    struct {
        hg_grain grain;
        hg_range range;
    } pieces[HG_SCAN_MAX_PIECES];
    char id_bounds[2][32];
} hg_scan;

bool hg_scan_next(hg_scan *scan);

static inline int64_t hg_scan_integer(const hg_scan *scan, int column) {
    return sqlite3_column_int64(scan->row, column);
}
static inline const char *hg_scan_text(const hg_scan *scan, int column) { return hg_sql_text(scan->row, column); }

/* Three columns: the energy, and its modelled and simulated parts. */
static inline hg_energy hg_scan_energy(const hg_scan *scan, int first) {
    return (hg_energy){hg_scan_integer(scan, first), hg_scan_integer(scan, first + 1),
                       hg_scan_integer(scan, first + 2)};
}
