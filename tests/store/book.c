#include "tests/store/book.h"

static const hg_meter_identity meters[METER_COUNT] = {
    {"boot", "host", "rapl", "cpu", "rapl"},
    {"boot", "host", "nvml:GPU-1", "cuda:0", "nvml"},
    {"boot", "host", "simulated:fpga", "fpga:0", HG_SOURCE_SIMULATED},
};

static void keep_news(void *context, const char *text) {
    book *self = context;
    pthread_mutex_lock(&self->mutex);
    size_t used = strlen(self->news);
    snprintf(self->news + used, sizeof self->news - used, "%s\n", text);
    pthread_mutex_unlock(&self->mutex);
}

static void count_outcome(void *context, const hg_error *failure) {
    book *self = context;
    pthread_mutex_lock(&self->mutex);
    if (failure) self->last_failure = *failure;
    pthread_mutex_unlock(&self->mutex);
    ++*(failure ? &self->refused : &self->committed);
}

hg_status try_open(book *self, const char *folder, const char *name, hg_ledger_options options, hg_error *err) {
    *self = (book){.path = scratch_join(folder, name), .mutex = PTHREAD_MUTEX_INITIALIZER};
    options.path = self->path.text;
    options.meters = meters;
    options.meter_count = METER_COUNT;
    options.on_news = keep_news;
    options.context = self;
    return hg_ledger_open(&options, &self->ledger, err);
}

void open_book(book *self, const char *folder, hg_ledger_options options) {
    hg_error err;
    expect_ok(try_open(self, folder, "ledger.db", options, &err), &err);
}

void append(book *self, hg_ledger_row row) {
    if (!row.id[0]) snprintf(row.id, sizeof row.id, "%08d", self->next_id++);
    hg_ledger_append(self->ledger, &row, count_outcome, self);
}

void append_and_wait(book *self, hg_ledger_row row) {
    int told = self->committed + self->refused;
    append(self, row);
    test_wait_until(self->committed + self->refused > told);
}

void flush(book *self) {
    char detail[16], sql[96];
    snprintf(detail, sizeof detail, "%d", self->next_id++);
    snprintf(sql, sizeof sql, "SELECT count(*) FROM events WHERE kind = 'flush' AND detail = '%s'", detail);
    hg_ledger_note(self->ledger, &(hg_event){.at_us = INT64_MAX, .kind = "flush", .detail = detail});
    test_wait_until(strcmp(query(self->path.text, sql).text, "0") != 0);
}

bool is_up(book *self) { return hg_ledger_check(self->ledger, &(hg_error){""}) == HG_OK; }

hg_ledger_row answered(const char *model, int64_t energy_uj) {
    return (hg_ledger_row){
        .model = model, .status = 200, .batch_size = 1, .energy_uj = energy_uj, .energy_source = "model"};
}

hg_ledger_row metered(const char *tenant, int64_t started_us, int64_t energy_uj) {
    hg_ledger_row row = {.tenant = tenant,
                         .model = "bert",
                         .plan = "exact",
                         .status = 200,
                         .started_us = started_us,
                         .batch_size = 1,
                         .energy_uj = energy_uj,
                         .energy_source = "rapl",
                         .share_count = 1,
                         .shares = {{CPU, 1000, energy_uj, 0, 0}}};
    snprintf(row.id, sizeof row.id, "%08x-%04x-7%03x", (uint32_t)(started_us / 1000 >> 16),
             (uint16_t)(started_us / 1000), (uint16_t)(started_us % 1000));
    return row;
}

void settle(book *self, const hg_ledger_row *row) {
    hg_settlement settlement = {
        row->id,        row->tenant, row->model, row->route,           row->plan, row->started_us, true,
        row->energy_uj, 0,           1,          .shares = row->shares};
    hg_layer_share layer = {row->model, row->plan, "fc", "f32", 1000, row->energy_uj};
    hg_meter_window window = {CPU, row->started_us, 1000000, row->energy_uj + 1000, row->energy_uj, .idle_uj = 1000};
    hg_ledger_close_window(self->ledger, &(hg_closing){window, 1, 1, &settlement, &layer});
}

static void expect_same(const char *path, const char *span, const char *columns, const char *view, const char *plain) {
    char summed[512], sql[2048];
    snprintf(summed, sizeof summed, "SELECT %s FROM %s_by_%s GROUP BY 1, 2", columns, view, span);
    snprintf(sql, sizeof sql, "SELECT * FROM (%s EXCEPT %s) UNION ALL SELECT * FROM (%s EXCEPT %s)", summed, plain,
             plain, summed);
    const query_result difference = query(path, sql);
    if (*difference.text) fail_msg("%s: %s", summed, difference.text);
}

static void expect_sums_agree(const char *path, const char *span, int seconds) {
    char plain[768];
    snprintf(plain, sizeof plain,
             "SELECT started_us / 1000000 / %d * %d, tenant || energy_source, count(*), sum(status != 200),"
             " sum(batch_size > 0), total(tokens_in), total(tokens_out), total(tokens_cached), total(decode_uj),"
             " round(total(audio_seconds) * 1e6), sum(queue_us), sum(compute_us), sum(energy_uj), sum(modelled_uj),"
             " sum(simulated_uj) FROM requests GROUP BY 1, 2",
             seconds, seconds);
    expect_same(path, span,
                "started_s, tenant || source, sum(requests), sum(failed), sum(ran), sum(tokens_in), sum(tokens_out),"
                " sum(tokens_cached), sum(decode_uj), sum(audio_us), sum(queue_us), sum(compute_us), sum(energy_uj),"
                " sum(modelled_uj), sum(simulated_uj)",
                "requests", plain);
    snprintf(plain, sizeof plain,
             "SELECT started_us / 1000000 / %d * %d, meter, sum(duration_us), sum(gap * duration_us), sum(meter_uj),"
             " sum(requests_uj), sum(idle_uj), sum(server_uj), sum(other_uj), sum(meter_uj * (source = 'model'))"
             " FROM balance GROUP BY 1, 2",
             seconds, seconds);
    expect_same(path, span,
                "started_s, meter, sum(duration_us), sum(gap_us), sum(meter_uj), sum(requests_uj), sum(idle_uj),"
                " sum(server_uj), sum(other_uj), sum(modelled_uj)",
                "balance", plain);
    snprintf(plain, sizeof plain,
             "SELECT started_us / 1000000 / %d * %d, device, sum(requests_uj), sum(requests_uj * (source = 'model'))"
             " FROM balance WHERE requests_uj > 0 GROUP BY 1, 2",
             seconds, seconds);
    expect_same(path, span, "started_s, device, sum(energy_uj), sum(modelled_uj)", "charges", plain);
    expect_same(path, span, "started_s, device, sum(energy_uj), sum(modelled_uj)", "layers", plain);
}

#define TERMS                                                                                                          \
    "meter, tenant, model, plan, source, sum(requests), sum(failed), sum(tokens_out), sum(energy_uj), sum(decode_uj)," \
    " sum(modelled_uj), sum(simulated_uj), sum(text_uj), sum(audio_uj)"

void expect_balanced(const char *path) {
    expect_rows(path, "PRAGMA integrity_check; SELECT id FROM requests WHERE state = 'provisional'", "ok");
    expect_rows(path, "SELECT * FROM balance WHERE meter_uj != requests_uj + idle_uj + server_uj + other_uj", "");
    expect_rows(path,
                "SELECT device, sum(uj) FROM (SELECT device, energy_uj AS uj FROM request_devices WHERE settled"
                " UNION ALL SELECT device, -requests_uj FROM balance) GROUP BY 1 HAVING sum(uj)",
                "");
    expect_rows(path, "SELECT (SELECT total(energy_uj) FROM requests WHERE settled) - total(requests_uj) FROM balance",
                "0.0");
    expect_rows(path,
                "SELECT " TERMS " FROM request_terms GROUP BY 1, 2, 3, 4, 5"
                " EXCEPT SELECT " TERMS " FROM request_sums WHERE span_s = 900 GROUP BY 1, 2, 3, 4, 5",
                "");
    expect_sums_agree(path, "minute", 60);
    expect_sums_agree(path, "quarter_hour", 900);
    expect_sums_agree(path, "day", 86400);
}
