/* A run that ends between two windows leaves requests that were answered but not settled, and others that were charged
 * but not answered. Each keeps what closed windows charged to it. The rest of an answered request's work is priced as
 * its reply priced it, and is booked in one last window, marked as a gap. So the books still balance. */
#include "store/run.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/arena.h"

enum { MIN_WINDOW_US = 1000, MAX_WINDOW_US = 10 * 1000 * 1000 };

typedef struct {
    hg_books *books;
    hg_arena arena;
    size_t count;
    hg_settlement *requests;
    int64_t *unbooked_uj, *unbooked_ns; /* [request][meter] */
    int64_t last_work_us;
} leftovers;

static void *allocate(leftovers *left, size_t count, size_t item_bytes) {
    hg_sql *sql = left->books->sql;
    if (sql->status != HG_OK) return NULL;
    void *items = hg_arena_array(&left->arena, count, item_bytes, &sql->error);
    if (!items) sql->status = HG_NO_MEMORY;
    return items;
}

static const char *keep(leftovers *left, sqlite3_stmt *row, int column) {
    const char *text = hg_sql_text(row, column);
    char *copy = text ? allocate(left, strlen(text) + 1, 1) : NULL;
    return copy ? memcpy(copy, text, strlen(text) + 1) : "";
}

static void read_shares(leftovers *left, size_t index, const char *replied, const char *charged) {
    static const char select[] =
        "SELECT meter - ?3, sum(busy * was_charged), sum(energy * was_charged), sum(modelled * was_charged),"
        " sum(busy * NOT was_charged), sum(energy * NOT was_charged), max(remote)"
        " FROM (SELECT value ->> 0 AS meter, value ->> 1 AS busy, value ->> 2 AS energy, value ->> 3 AS modelled,"
        " value ->> 4 AS remote, was_charged"
        " FROM (SELECT ?1 AS shares, 0 AS was_charged UNION ALL SELECT ?2, 1), json_each(shares))"
        " WHERE meter - ?3 BETWEEN 0 AND ?4 - 1 GROUP BY 1";
    const hg_books_run *run = &left->books->run;
    hg_settlement *request = &left->requests[index];
    hg_share *shares = allocate(left, run->meter_count, sizeof *shares);
    request->shares = shares;
    sqlite3_stmt *row =
        hg_sql_bind(left->books->sql, select, "ttii", replied, charged, run->first_meter, (int64_t)run->meter_count);
    while (shares && hg_sql_step(left->books->sql, row)) {
        hg_share share = {sqlite3_column_int(row, 0), sqlite3_column_int64(row, 1), sqlite3_column_int64(row, 2),
                          sqlite3_column_int64(row, 3), sqlite3_column_int64(row, 6)};
        int64_t busy_ns = sqlite3_column_int64(row, 4), more_ns = busy_ns - share.busy_ns;
        if (more_ns > 0) {
            int64_t more_uj = (int64_t)(sqlite3_column_double(row, 5) * ((double)more_ns / (double)busy_ns));
            left->unbooked_ns[index * run->meter_count + share.meter] = more_ns;
            left->unbooked_uj[index * run->meter_count + share.meter] = more_uj;
            share = (hg_share){share.meter, busy_ns, share.energy_uj + more_uj, share.modelled_uj + more_uj,
                               share.remote_uj};
        }
        shares[request->share_count++] = share;
    }
}

#define LEFTOVERS                                                                                                      \
    "SELECT id, r.tenant, r.model, r.route, r.plan, r.started_us, r.started_us + queue_us + compute_us,"               \
    " 1.0 * r.decode_uj / energy_uj, o.decode_uj, r.shares, o.shares"                                                  \
    " FROM provisional_rows r LEFT JOIN open_requests o USING (id)"                                                    \
    " UNION ALL SELECT id, tenant, model, route, plan, started_us, 0, NULL, decode_uj, NULL, shares"                   \
    " FROM open_requests o WHERE NOT EXISTS (SELECT 1 FROM request_rows r WHERE r.id = o.id)"

static void read_request(leftovers *left, sqlite3_stmt *row) {
    hg_settlement *request = &left->requests[left->count];
    *request = (hg_settlement){.id = keep(left, row, 0),
                               .tenant = keep(left, row, 1),
                               .model = keep(left, row, 2),
                               .route = keep(left, row, 3),
                               .plan = keep(left, row, 4),
                               .started_us = sqlite3_column_int64(row, 5),
                               .decode_uj = sqlite3_column_int64(row, 8)};
    read_shares(left, left->count++, hg_sql_text(row, 9), hg_sql_text(row, 10));
    if (sqlite3_column_int64(row, 6) > left->last_work_us) left->last_work_us = sqlite3_column_int64(row, 6);
    if (sqlite3_column_type(row, 7) == SQLITE_NULL) return;
    int64_t energy_uj = 0;
    for (size_t i = 0; i < request->share_count; i++) energy_uj += request->shares[i].energy_uj;
    request->decode_uj = (int64_t)(sqlite3_column_double(row, 7) * (double)energy_uj + 0.5);
}

static void read_leftovers(leftovers *left) {
    hg_sql *sql = left->books->sql;
    size_t count = hg_sql_do(sql, "SELECT count(*) FROM (" LEFTOVERS ")", "");
    left->requests = allocate(left, count, sizeof *left->requests);
    left->unbooked_uj = allocate(left, count * left->books->run.meter_count, sizeof(int64_t));
    left->unbooked_ns = allocate(left, count * left->books->run.meter_count, sizeof(int64_t));
    sqlite3_stmt *row = hg_sql_bind(sql, LEFTOVERS, "");
    while (left->requests && left->unbooked_uj && left->unbooked_ns && hg_sql_step(sql, row)) read_request(left, row);
}

/* From the end of the meter's last window to the last work that is known. */
static hg_meter_window last_window(leftovers *left, size_t meter) {
    static const char select[] =
        "SELECT coalesce((SELECT iif(meter = ?1, started_us + duration_us, NULL) FROM window_rows"
        " WHERE meter = ?1 OR meter < ?2 ORDER BY sequence DESC LIMIT 1), started_us) FROM run_rows WHERE run = ?3";
    const hg_books_run *run = &left->books->run;
    int64_t started_us =
        hg_sql_do(left->books->sql, select, "iii", run->first_meter + (int64_t)meter, run->first_meter, run->number);
    int64_t duration_us = left->last_work_us - started_us;
    if (duration_us < MIN_WINDOW_US) duration_us = MIN_WINDOW_US;
    if (duration_us > MAX_WINDOW_US) {
        duration_us = MAX_WINDOW_US;
        started_us = left->last_work_us - duration_us;
    }
    return (hg_meter_window){.meter = meter, .started_us = started_us, .duration_us = duration_us, .is_gap = true};
}

static void book_last_window(leftovers *left, size_t meter) {
    hg_layer_share *layers = allocate(left, left->count, sizeof *layers);
    if (!layers) return;
    hg_closing closing = {last_window(left, meter), left->count, 0, left->requests, layers};
    for (size_t i = 0; i < left->count; i++) {
        hg_settlement *request = &left->requests[i];
        size_t at = i * left->books->run.meter_count + meter;
        request->window_uj = left->unbooked_uj[at];
        closing.window.meter_uj = closing.window.requests_uj += request->window_uj;
        if (request->window_uj)
            layers[closing.layer_count++] =
                (hg_layer_share){request->model, request->plan, "", "", left->unbooked_ns[at], request->window_uj};
    }
    if (closing.layer_count) hg_books_close_window(left->books, &closing, false);
}

/* Gives how many requests were left. */
static size_t close_books(hg_books *books, int64_t *last_work_us) {
    static const char reopen[] = "INSERT OR REPLACE INTO open_requests SELECT r.id, started_us, tenant, model, route, "
                                 "plan, value ->> 1, value -> 2"
                                 " FROM backlog CROSS JOIN json_each(settlements) CROSS JOIN request_rows r ON r.id = "
                                 "value ->> 0 WHERE settled = 0";
    hg_sql_do(books->sql, reopen, "");
    hg_sql_do(books->sql, "DELETE FROM backlog", "");
    leftovers left = {.books = books};
    read_leftovers(&left);
    for (size_t meter = 0; left.count && meter < books->run.meter_count; meter++) book_last_window(&left, meter);
    for (size_t i = 0; i < left.count && books->sql->status == HG_OK; i++)
        hg_books_settle(books, &left.requests[i], HG_ROW_RECOVERED);
    hg_sql_do(books->sql, "DELETE FROM open_requests", "");
    hg_arena_fini(&left.arena);
    *last_work_us = left.last_work_us;
    return left.count;
}

static void mark_ended(hg_books *books, const char *kind, const char *detail, int64_t at_us) {
    hg_books_note(books, &(hg_event){.at_us = at_us, .kind = kind, .detail = detail});
    hg_sql_do(books->sql, "UPDATE run_rows SET ended_us = ? WHERE run = ?", "ii", at_us, books->run.number);
}

void hg_books_end_run(hg_books *books, const char *why, int64_t now_us) {
    close_books(books, &(int64_t){0});
    mark_ended(books, "stop", why, now_us);
}

static void recover(hg_books *books, int64_t run) {
    static const char last_sign[] =
        "SELECT max(?2, coalesce((SELECT at_us FROM event_rows ORDER BY id DESC LIMIT 1), 0),"
        " coalesce((SELECT iif(meter >= ?1, started_us + duration_us, 0) FROM window_rows ORDER BY sequence DESC"
        " LIMIT 1), 0))";
    hg_meter_identity meters[HG_ROW_MAX_SHARES];
    char sources[HG_ROW_MAX_SHARES][HG_ROW_SOURCE_BYTES];
    books->run = (hg_books_run){.number = run, .meters = meters};
    sqlite3_stmt *row = hg_sql_bind(books->sql, "SELECT meter, source FROM meter_rows WHERE run = ? ORDER BY 1 LIMIT ?",
                                    "ii", run, (int64_t)HG_ROW_MAX_SHARES);
    for (size_t i = 0; hg_sql_step(books->sql, row); books->run.meter_count = ++i) {
        if (!i) books->run.first_meter = sqlite3_column_int64(row, 0);
        snprintf(sources[i], sizeof sources[i], "%s", hg_sql_text(row, 1));
        meters[i] = (hg_meter_identity){.source = sources[i]};
    }
    int64_t last_work_us;
    char detail[160];
    snprintf(detail, sizeof detail, "the server died at about this time; unsettled requests: %zu",
             close_books(books, &last_work_us));
    mark_ended(books, "crash", detail, hg_sql_do(books->sql, last_sign, "ii", books->run.first_meter, last_work_us));
    books->run = (hg_books_run){0};
}

void hg_books_begin_run(hg_books *books, const hg_meter_identity *meters, size_t meter_count, int64_t now_us) {
    hg_sql *sql = books->sql;
    int64_t unended = hg_sql_do(sql, "SELECT max(run) FROM run_rows WHERE ended_us IS NULL", "");
    if (unended) recover(books, unended);
    hg_books_move_frontier(books, true);

    hg_books_run *run = &books->run;
    *run = (hg_books_run){hg_sql_do(sql, "SELECT max(run) FROM run_rows", "") + 1,
                          hg_sql_do(sql, "SELECT max(max(meter), 0) FROM meter_rows", "") + 1, meters, meter_count};
    hg_sql_do(sql, "INSERT INTO run_rows VALUES (?, lower(hex(randomblob(16))), ?, NULL)", "ii", run->number, now_us);
    for (size_t i = 0; i < meter_count; i++)
        hg_sql_do(sql, "INSERT INTO meter_rows VALUES (?, ?, ?, ?, ?, ?, ?)", "iittttt", run->first_meter + (int64_t)i,
                  run->number, meters[i].host_id, meters[i].host_name, meters[i].name, meters[i].device,
                  meters[i].source);
    char detail[64];
    snprintf(detail, sizeof detail, "the server started as process %d", (int)getpid());
    hg_books_note(books, &(hg_event){.at_us = now_us, .kind = "start", .detail = detail});
}
