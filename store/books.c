#include "store/books.h"

#include <stdio.h>
#include <string.h>

#include "store/accounts/dealer.h"

enum { STATUS_NONE = 0, STATUS_OK = 200, STATUS_NOT_FOUND = 404 };
enum { MINUTE_S = 60, US_PER_S = 1000000, SHARE_TEXT_BYTES = 5 * 21 + 3 };

#define ADD(column) #column " = " #column " + excluded." #column
#define AT_EACH_SPAN "SELECT span_s, ?1 / span_s * span_s, "

/* clang-format off */
#define ADD_TO_REQUEST_SUMS \
    " ON CONFLICT DO UPDATE SET " ADD(requests) "," ADD(failed) "," ADD(ran) "," ADD(tokens_in) "," ADD(tokens_out) "," \
    ADD(tokens_cached) "," ADD(audio_us) "," ADD(queue_us) "," ADD(compute_us) "," ADD(energy_uj) "," \
    ADD(decode_uj) "," ADD(modelled_uj) "," ADD(simulated_uj) "," ADD(text_uj) "," ADD(audio_uj)

static const char add_requests[] =
    "INSERT INTO request_sums " AT_EACH_SPAN "?, ?, ?, ?, ?, ?,  ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?"
    " FROM spans WHERE true" ADD_TO_REQUEST_SUMS;
static const char add_stored_request[] =
    "INSERT INTO request_sums SELECT span_s, started_us / 1000000 / span_s * span_s, run, meter, tenant, model, plan,"
    " source, ?2 * requests, ?2 * failed, ?2 * ran, ?2 * tokens_in, ?2 * tokens_out, ?2 * tokens_cached, ?2 * audio_us,"
    " ?2 * queue_us, ?2 * compute_us, ?2 * energy_uj, ?2 * decode_uj, ?2 * modelled_uj, ?2 * simulated_uj,"
    " ?2 * text_uj, ?2 * audio_uj FROM request_terms, spans WHERE id = ?1 AND NOT provisional" ADD_TO_REQUEST_SUMS;
static const char add_charges[] =
    "INSERT INTO charge_sums " AT_EACH_SPAN "?3, ?4, ?5, ?6, ?8, ?9 FROM spans WHERE true"
    " ON CONFLICT DO UPDATE SET " ADD(energy_uj) "," ADD(gap_uj);
static const char add_layer[] =
    "INSERT INTO layer_sums " AT_EACH_SPAN "?, ?, ?, ?, ?, ?, ?, ? FROM spans WHERE true"
    " ON CONFLICT DO UPDATE SET " ADD(busy_ns) "," ADD(energy_uj) "," ADD(gap_uj);
static const char add_last_window[] =
    "INSERT INTO window_sums " AT_EACH_SPAN "meter, duration_us, started_us, started_us + duration_us, meter_uj,"
    " requests_uj, idle_uj, server_uj, other_uj, is_gap * duration_us, is_gap * meter_uj"
    " FROM window_rows, spans WHERE sequence = last_insert_rowid()"
    " ON CONFLICT DO UPDATE SET first_us = min(first_us, excluded.first_us), last_us = max(last_us, excluded.last_us),"
    ADD(duration_us) "," ADD(meter_uj) "," ADD(requests_uj) "," ADD(idle_uj) "," ADD(server_uj) "," ADD(other_uj) ","
    ADD(gap_us) "," ADD(gap_uj);
/* clang-format on */

/* A request's energy on one meter, or on all. */
typedef struct {
    int64_t meter;
    const char *source;
    int64_t energy_uj, decode_uj, modelled_uj, simulated_uj;
} figure;

typedef struct hg_figures {
    figure whole, parts[HG_ROW_MAX_SHARES];
    size_t part_count;
    char sources[HG_ROW_SOURCE_BYTES];
    char shares[HG_ROW_MAX_SHARES * SHARE_TEXT_BYTES + 3]; /* the column's JSON */
} figures;

/* All else that the sums need of a request. */
typedef struct {
    int64_t started_us, status, batch_size, queue_us, compute_us, audio_us, tokens_in, tokens_out, tokens_cached;
    bool has_tokens;
    const char *tenant, *model, *plan;
} facts;

void hg_books_flush(hg_books *books) {
    hg_sums_flush(&books->requests);
    hg_sums_flush(&books->charges);
}

static int64_t minute_of(int64_t time_us) { return time_us / US_PER_S / MINUTE_S * MINUTE_S; }

static figure figure_of(const hg_books *books, const hg_share *share) {
    figure part = {.meter = books->run.first_meter + (int64_t)share->meter,
                   .source = books->run.meters[share->meter].source,
                   .energy_uj = share->energy_uj};
    if (strcmp(part.source, HG_SOURCE_SIMULATED) == 0)
        part.simulated_uj = share->energy_uj;
    else
        part.modelled_uj = strcmp(part.source, HG_SOURCE_MODEL) == 0 ? share->energy_uj : share->modelled_uj;
    return part;
}

/* With printf, this was a twentieth of the ledger's time. */
static char *add_number(char *text, char before, uint64_t number) {
    char digits[20], *end = digits + sizeof digits, *first = end;
    do *--first = (char)('0' + number % 10);
    while (number /= 10);
    *text++ = before;
    return mempcpy(text, first, end - first);
}

static void work_out(const hg_books *books, const hg_share *shares, size_t count, int64_t decode_uj, figures *out) {
    figure *whole = &out->whole;
    *whole = (figure){.source = out->sources, .decode_uj = decode_uj};
    out->part_count = count;
    out->sources[0] = '\0';
    char *text = stpcpy(out->shares, "[");
    for (size_t i = 0; i < count; i++) {
        figure part = out->parts[i] = figure_of(books, &shares[i]);
        whole->energy_uj += part.energy_uj;
        whole->modelled_uj += part.modelled_uj;
        whole->simulated_uj += part.simulated_uj;
        if (part.modelled_uj) hg_sources_add(out->sources, HG_SOURCE_MODEL);
        if (!part.modelled_uj || part.modelled_uj < part.energy_uj) hg_sources_add(out->sources, part.source);
        const int64_t numbers[] = {part.meter, shares[i].busy_ns, part.energy_uj, part.modelled_uj};
        if (i) *text++ = ',';
        for (size_t n = 0; n < HG_COUNT(numbers); n++) text = add_number(text, n ? ',' : '[', numbers[n]);
        if (shares[i].remote_uj) text = add_number(text, ',', shares[i].remote_uj);
        *text++ = ']';
    }
    stpcpy(text, "]");
    if (!count) hg_sources_add(out->sources, HG_SOURCE_MODEL);
    for (figure *part = out->parts; whole->energy_uj && part < out->parts + count; part++)
        part->decode_uj = (int64_t)((double)decode_uj * (double)part->energy_uj / (double)whole->energy_uj + 0.5);
}

/* What the view `request_terms` says, without reading the row again. */
static void count(hg_books *books, const facts *request, const figure *part) {
    const char *model = request->model && request->status != STATUS_NOT_FOUND ? request->model : "";
    hg_sums_key key = {minute_of(request->started_us),
                       books->run.number,
                       part->meter,
                       {request->tenant, model, request->plan, part->source}};
    const int64_t terms[HG_SUMS_MAX_TERMS] = {1,
                                              request->status != STATUS_OK,
                                              request->batch_size > 0,
                                              request->has_tokens * request->tokens_in,
                                              request->has_tokens * request->tokens_out,
                                              request->has_tokens * request->tokens_cached,
                                              request->audio_us,
                                              request->queue_us,
                                              request->compute_us,
                                              part->energy_uj,
                                              request->has_tokens * part->decode_uj,
                                              part->modelled_uj,
                                              part->simulated_uj,
                                              request->has_tokens * part->energy_uj,
                                              (request->audio_us != 0) * part->energy_uj};
    hg_sums_add(&books->requests, &key, terms);
}

static const int64_t *of_text(const hg_ledger_row *row, const int64_t *value) { return row->has_tokens ? value : NULL; }

void hg_books_add_row(hg_books *books, const hg_ledger_row *row) {
    static const char insert[] =
        "INSERT OR IGNORE INTO request_rows (id, started_us, tenant, model, route, status, plan, queue_us, compute_us,"
        " batch_size, caller_id, audio_us, tokens_in, tokens_out, tokens_cached, decode_uj, energy_uj, energy_source,"
        " modelled_uj, simulated_uj, shares, settled, run, is_behind, reply_uj)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?17)";
    figures worked;
    work_out(books, row->shares, row->share_count, row->decode_uj, &worked);
    figure *whole = &worked.whole;
    whole->energy_uj = row->energy_uj;
    whole->source = row->energy_source;
    if (!row->share_count && strstr(row->energy_source, HG_SOURCE_MODEL)) whole->modelled_uj = row->energy_uj;
    hg_sql_do(books->sql, insert, "titttitiiitpppppitiitiii", row->id, row->started_us, row->tenant, row->model,
              row->route, (int64_t)row->status, row->plan, row->queue_us, row->compute_us, row->batch_size,
              row->caller_id, row->audio_us ? &row->audio_us : NULL, of_text(row, &row->tokens_in),
              of_text(row, &row->tokens_out), of_text(row, &row->tokens_cached), of_text(row, &row->decode_uj),
              whole->energy_uj, whole->source, whole->modelled_uj, whole->simulated_uj, worked.shares,
              (int64_t)(row->share_count ? HG_ROW_PROVISIONAL : HG_ROW_SETTLED), books->run.number,
              (int64_t)(strcmp(row->id, books->frontier) <= 0));
    if (row->share_count || !sqlite3_changes(books->sql->db)) return;
    count(books,
          &(facts){row->started_us, row->status, row->batch_size, row->queue_us, row->compute_us, row->audio_us,
                   row->tokens_in, row->tokens_out, row->tokens_cached, row->has_tokens, row->tenant, row->model,
                   row->plan},
          whole);
}

static void count_stored(hg_books *books, const char *id, int64_t sign) {
    hg_sql_do(books->sql, add_stored_request, "ti", id, sign);
}

void hg_books_change_status(hg_books *books, const char *id, int status) {
    count_stored(books, id, -1);
    hg_sql_do(books->sql, "UPDATE request_rows SET status = ? WHERE id = ?", "it", (int64_t)status, id);
    count_stored(books, id, 1);
}

static bool add_unanswered(hg_books *books, const char *id, const figures *worked) {
    static const char insert[] =
        "INSERT OR IGNORE INTO request_rows (id, started_us, tenant, model, route, plan, queue_us, compute_us,"
        " batch_size, status, decode_uj, energy_uj, energy_source, modelled_uj, simulated_uj, shares, settled, run)"
        " SELECT id, started_us, tenant, model, route, plan, 0, 0, 1, ?, nullif(?, 0), ?, ?, ?, ?, ?, ?, ?"
        " FROM open_requests WHERE id = ?";
    const figure *whole = &worked->whole;
    hg_sql_do(books->sql, insert, "iiitiitiit", (int64_t)STATUS_NONE, whole->decode_uj, whole->energy_uj, whole->source,
              whole->modelled_uj, whole->simulated_uj, worked->shares, (int64_t)HG_ROW_UNANSWERED, books->run.number,
              id);
    if (!sqlite3_changes(books->sql->db)) return false;
    count_stored(books, id, 1);
    return true;
}

/* The SQL function that adds a row to the sums as it is settled, which saves finding it twice. It gives its first
 * argument. */
static void count_settled(sqlite3_context *context, int argument_count, sqlite3_value **arguments) {
    (void)argument_count;
    hg_books *books = sqlite3_user_data(context);
    facts request = {.has_tokens = sqlite3_value_type(arguments[4]) != SQLITE_NULL,
                     .tenant = (const char *)sqlite3_value_text(arguments[1]),
                     .model = (const char *)sqlite3_value_text(arguments[2]),
                     .plan = (const char *)sqlite3_value_text(arguments[3])};
    int64_t *const numbers[] = {&request.tokens_in,  &request.tokens_out, &request.tokens_cached,
                                &request.started_us, &request.status,     &request.batch_size,
                                &request.queue_us,   &request.compute_us, &request.audio_us};
    for (size_t i = 0; i < HG_COUNT(numbers); i++) *numbers[i] = sqlite3_value_int64(arguments[4 + i]);
    if (!request.tenant || !request.plan) {
        sqlite3_result_error_nomem(context);
        return;
    }
    count(books, &request, &books->settling->whole);
    for (size_t i = 0; i < books->settling->part_count; i++) count(books, &request, &books->settling->parts[i]);
    sqlite3_result_value(context, arguments[0]);
}

void hg_books_init(hg_books *books, hg_sql *sql) {
    books->sql = books->requests.sql = books->charges.sql = sql;
    books->requests.upsert = add_requests;
    books->requests.sum_count = HG_SUMS_MAX_TERMS;
    books->charges.upsert = add_charges;
    books->charges.sum_count = 2;
    if (sqlite3_create_function(sql->db, "count_settled", -1, SQLITE_UTF8 | SQLITE_DIRECTONLY, books, count_settled,
                                NULL, NULL) != SQLITE_OK)
        sql->status = hg_sql_fail(sql->db, &sql->error);
}

bool hg_books_settle(hg_books *books, const hg_settlement *settlement, hg_row_state state) {
    static const char update[] =
        "UPDATE OR IGNORE request_rows SET decode_uj = iif(tokens_in NOT NULL, ?, NULL), energy_uj = ?,"
        " energy_source = ?, modelled_uj = ?, simulated_uj = ?, shares = ?, settled = count_settled(?, tenant, model,"
        " plan, tokens_in, tokens_out, tokens_cached, started_us, status, batch_size, queue_us, compute_us, audio_us)"
        " WHERE id = ? AND settled = 0";
    figures worked;
    work_out(books, settlement->shares, settlement->share_count, settlement->decode_uj, &worked);
    const figure *whole = &worked.whole;
    hg_sums_make_room(&books->requests, 1 + worked.part_count); /* so that they are not written inside the update */
    books->settling = &worked;
    hg_sql_do(books->sql, update, "iitiitit", whole->decode_uj, whole->energy_uj, whole->source, whole->modelled_uj,
              whole->simulated_uj, worked.shares, (int64_t)state, settlement->id);
    books->settling = NULL;
    return sqlite3_changes(books->sql->db) || add_unanswered(books, settlement->id, &worked);
}

void hg_books_move_frontier(hg_books *books, bool are_all_settled) {
    static const char move[] =
        "UPDATE frontier SET id = max(id, coalesce((SELECT max(id) FROM request_rows WHERE id < coalesce("
        "(SELECT id FROM request_rows WHERE NOT ? AND id > frontier.id AND settled = 0 LIMIT 1), x'')), '')) RETURNING "
        "id";
    sqlite3_stmt *row = hg_sql_bind(books->sql, move, "i", (int64_t)are_all_settled);
    while (hg_sql_step(books->sql, row)) snprintf(books->frontier, sizeof books->frontier, "%s", hg_sql_text(row, 0));
}

static void keep_open(hg_books *books, const hg_settlement *open) {
    figures worked;
    work_out(books, open->shares, open->share_count, open->decode_uj, &worked);
    hg_sql_do(books->sql, "INSERT OR REPLACE INTO open_requests VALUES (?, ?, ?, ?, ?, ?, ?, ?)", "tittttit", open->id,
              open->started_us, open->tenant, open->model, open->route, open->plan, open->decode_uj, worked.shares);
}

static void put_aside(hg_books *books, const hg_closing *closing) {
    sqlite3_str *text = sqlite3_str_new(books->sql->db);
    for (const hg_settlement *each = closing->settlements; each < closing->settlements + closing->settlement_count;
         each++) {
        if (!each->is_final) continue;
        figures worked;
        work_out(books, each->shares, each->share_count, each->decode_uj, &worked);
        sqlite3_str_appendf(text, "%c[\"%s\",%lld,%s]", sqlite3_str_length(text) ? ',' : '[', each->id,
                            (long long)each->decode_uj, worked.shares);
    }
    sqlite3_str_appendall(text, sqlite3_str_length(text) ? "]" : "[]");
    char *json = sqlite3_str_finish(text); /* if there was no memory it is NULL, which the table refuses */
    hg_sql_do(books->sql, "INSERT INTO backlog VALUES (?, ?)", "tt", closing->settlements->id, json);
    sqlite3_free(json);
}

static void forget_settled(hg_books *books) {
    hg_sql_do(books->sql,
              "DELETE FROM open_requests WHERE (SELECT settled FROM request_rows r WHERE r.id = open_requests.id)", "");
    hg_books_move_frontier(books, false);
}

void hg_books_settle_some(hg_books *books, const hg_closing *closing, size_t first, size_t end) {
    for (const hg_settlement *each = closing->settlements + first; each < closing->settlements + end; each++)
        if (each->is_final) hg_books_settle(books, each, HG_ROW_SETTLED);
    if (end < closing->settlement_count) return;
    hg_sql_do(books->sql, "DELETE FROM backlog WHERE rowid = (SELECT min(rowid) FROM backlog WHERE first_id = ?)", "t",
              closing->settlements->id);
    forget_settled(books);
}

void hg_books_close_window(hg_books *books, const hg_closing *closing, bool defers_rows) {
    const hg_meter_window *window = &closing->window;
    int64_t minute_s = minute_of(window->started_us), meter = books->run.first_meter + (int64_t)window->meter;
    int64_t strangers_uj = 0; /* of requests that have their rows in a file whose place this one took */
    for (size_t i = 0; i < closing->settlement_count; i++) {
        const hg_settlement *each = &closing->settlements[i];
        hg_sums_key key = {minute_s, books->run.number, meter, {each->tenant, each->model, each->plan, ""}};
        if (!each->is_final) keep_open(books, each);
        if (each->is_final && !defers_rows && !hg_books_settle(books, each, HG_ROW_SETTLED))
            strangers_uj += each->window_uj;
        else if (each->window_uj)
            hg_sums_add(&books->charges, &key, (int64_t[]){each->window_uj, window->is_gap * each->window_uj});
    }
    if (defers_rows)
        put_aside(books, closing);
    else
        forget_settled(books);
    hg_sql_do(books->sql, "INSERT INTO window_rows VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", "iiiiiiiii", meter,
              window->started_us, window->duration_us, window->meter_uj, window->requests_uj - strangers_uj,
              window->idle_uj, window->server_uj, window->other_uj + strangers_uj, (int64_t)window->is_gap);
    hg_sql_do(books->sql, add_last_window, "i", minute_s);
    hg_dealer kept = {.amount = window->requests_uj - strangers_uj, .whole = window->requests_uj};
    for (size_t i = 0; i < closing->layer_count; i++) {
        const hg_layer_share *each = &closing->layers[i];
        int64_t energy_uj = hg_deal(&kept, each->energy_uj);
        hg_sql_do(books->sql, add_layer, "iittttiii", minute_s, meter, each->model, each->plan, each->layer,
                  each->precision, each->busy_ns, energy_uj, window->is_gap * energy_uj);
    }
}

void hg_books_note(hg_books *books, const hg_event *event) {
    hg_sql_do(books->sql, "INSERT INTO event_rows VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", "iittttt", books->run.number,
              event->at_us, event->kind, event->tenant, event->model, event->device, event->detail);
}
