#include "tests/store/query/history.h"

#include <inttypes.h>
#include <math.h>

#include "store/query/encode.h"
#include "store/retention.h"
#include "tests/store/query.h"
#include "tests/support/format.h"

const hg_meter_identity test_meters[] = {
    {"boot-1", "alpha", "rapl", "cpu", "rapl"},
    {"boot-1", "alpha", "model:cuda:0", "cuda:0", HG_SOURCE_MODEL},
    {"boot-1", "alpha", "simulated:fpga", "fpga:0", HG_SOURCE_SIMULATED},
};

hg_ledger *test_ledger_open(const char *path, const hg_meter_identity *meters, size_t meter_count) {
    hg_ledger_options options = {path, meters, meter_count, .lock_wait_ms = 60000, .max_held_entries = 100000};
    hg_ledger *ledger;
    hg_error err;
    expect_ok(hg_ledger_open(&options, &ledger, &err), &err);
    return ledger;
}

void test_ledger_close(hg_ledger *ledger, const char *path) {
    hg_ledger_close(ledger);
    query(path, "UPDATE run_rows SET started_us = 1 WHERE run > 0");
}

static void expect_committed(void *context, const hg_error *failure) {
    (void)context;
    if (failure) fail_msg("%s", failure->text);
}

void test_ledger_append(hg_ledger *ledger, hg_ledger_row *row) {
    static uint64_t serial;
    const uint64_t time_ms = row->started_us / 1000;
    snprintf(row->id, sizeof row->id, "%08x-%04x-7%03x-8abc-%012" PRIx64, (uint32_t)(time_ms >> 16), (uint16_t)time_ms,
             (unsigned)(row->started_us % 1000) & 0xfff, serial++ & 0xffffffffffff);
    row->energy_uj = 0;
    for (size_t i = 0; i < row->share_count; i++) row->energy_uj += row->shares[i].energy_uj;
    snprintf(row->energy_source, sizeof row->energy_source, "rapl");
    hg_ledger_append(ledger, row, expect_committed, NULL);
}

void test_ledger_close_window(hg_ledger *ledger, hg_meter_window window, const hg_ledger_row *row, bool is_final) {
    hg_settlement settlement = {0};
    hg_layer_share layer = {0};
    for (size_t i = 0; row && i < row->share_count; i++) {
        if (row->shares[i].meter != window.meter) continue;
        window.requests_uj = row->shares[i].energy_uj;
        settlement = (hg_settlement){row->id,
                                     row->tenant,
                                     row->model,
                                     row->route,
                                     row->plan,
                                     row->started_us,
                                     is_final,
                                     window.requests_uj,
                                     row->decode_uj,
                                     row->share_count,
                                     .shares = row->shares};
        layer = (hg_layer_share){
            row->model,        row->plan, window.requests_uj % 2 ? "odd" : "even", "f32", row->shares[i].busy_ns,
            window.requests_uj};
    }
    window.meter_uj = window.requests_uj + window.idle_uj + window.server_uj + window.other_uj;
    hg_ledger_close_window(ledger, &(hg_closing){window, row != NULL, row != NULL, &settlement, &layer});
}

void test_ledger_prune(const char *path, int64_t now_us, int64_t keep_rows_us, int64_t keep_totals_us) {
    hg_sql sql;
    hg_error err;
    expect_ok(hg_sql_open(&sql, path, 60000, &err), &err);
    hg_retention retention = {.rows_us = keep_rows_us, .totals_us = keep_totals_us};
    hg_sql_begin(&sql);
    hg_sql_do(&sql, "DELETE FROM clock_stretches", "");
    hg_retention_start(&retention, &sql, (hg_instant){TEST_EPOCH_US, 0});
    while (hg_retention_prune(&retention, &sql, (hg_instant){now_us, now_us - TEST_EPOCH_US})) continue;
    expect_ok(hg_sql_end(&sql, &err), &err);
    hg_sql_close(&sql);
}

static hg_ledger_row make_row(uint64_t *state) {
    static const char *const tenants[] = {"acme", "o'hara", "default"}, *const models[] = {"vision", "text", "speech"};
    const int64_t model = test_below(state, 3);
    hg_ledger_row row = {.tenant = tenants[test_below(state, 3)], .model = models[model], .route = "/", .status = 200};
    const int64_t spreads_us[] = {HG_DAY_US, 2 * HG_HOUR_US, 2 * HG_MINUTE_US, 2};
    const int64_t spread_us = spreads_us[test_below(state, HG_COUNT(spreads_us))];
    row.started_us =
        TEST_EPOCH_US + (1 + test_below(state, 4)) * HG_DAY_US + test_below(state, 2 * spread_us) - spread_us;
    if (test_below(state, 10) == 0) {
        row.status = test_below(state, 2) ? 404 : 503;
        strcpy(row.plan, "none");
        return row;
    }
    snprintf(row.plan, sizeof row.plan, "%s", test_below(state, 2) ? "cpu-f32" : "mixed-1");
    row.status = test_below(state, 10) ? 200 : 499;
    row.batch_size = 1;
    row.queue_us = test_below(state, 1000);
    row.compute_us = test_below(state, 100000);
    row.has_tokens = model > 0;
    row.tokens_in = row.has_tokens * (1 + test_below(state, 500));
    row.tokens_out = row.has_tokens * test_below(state, 100);
    row.audio_us = (model == 2) * (1 + test_below(state, 30 * HG_SECOND_US));
    for (size_t meter = 0, used = 1 + test_below(state, 7); meter < TEST_METER_COUNT; meter++) {
        const int64_t energy_uj = 1 + test_below(state, 5000000);
        if (used >> meter & 1)
            row.shares[row.share_count++] = (hg_share){meter, 1000, energy_uj, (meter == TEST_GPU) * energy_uj, 0};
    }
    return row;
}

void test_history_write(const char *path, uint64_t seed, hg_ledger_row *rows, size_t count) {
    hg_ledger *ledger = test_ledger_open(path, test_meters, TEST_METER_COUNT);
    for (hg_ledger_row *row = rows; row < rows + count; row++) {
        *row = make_row(&seed);
        test_ledger_append(ledger, row);
        for (size_t i = 0; i < row->share_count; i++) {
            const hg_meter_window window = {row->shares[i].meter,
                                            row->started_us + test_below(&seed, 5 * HG_SECOND_US),
                                            HG_SECOND_US,
                                            .idle_uj = test_below(&seed, 1000000),
                                            .server_uj = test_below(&seed, 10000),
                                            .other_uj = test_below(&seed, 100000)};
            test_ledger_close_window(ledger, window, row, i + 1 == row->share_count);
        }
    }
    test_ledger_close(ledger, path);
}

hg_status test_try_asking(const char *const *paths, const char *target, char **text, hg_error *err) {
    hg_arena arena = {0};
    hg_query_scope scope = {paths, .max_rows = 5000};
    while (paths[scope.path_count]) scope.path_count++;
    char *url = hg_arena_text(&arena, target, strlen(target), err), *id = strsep(&url, "?");
    const char *name = strsep(&id, "/");
    hg_question question = {.format = HG_FORMAT_JSON};
    hg_report report;
    hg_text out = {.arena = &arena, .err = err};
    hg_status status = hg_question_set_from_url(&question, url ? url : "", &arena, err);
    if (status == HG_OK)
        status = hg_question_finish(&question, *name ? name : NULL, id, TEST_EPOCH_US + 100 * HG_DAY_US, err);
    if (status == HG_OK) status = hg_query_answer(&scope, &question, &arena, &report, err);
    if (status == HG_OK) (question.format == HG_FORMAT_CSV ? hg_report_write_csv : hg_report_write_json)(&report, &out);
    *text = out.data ? strndup(out.data, out.bytes) : NULL;
    hg_arena_fini(&arena);
    return status;
}

json_t *test_ask(const char *const *paths, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *target = test_format(format, arguments), *text;
    va_end(arguments);
    hg_error err;
    if (test_try_asking(paths, target, &text, &err) != HG_OK) fail_msg("%s: %s", target, err.text);
    json_t *report = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
    if (!report) fail_msg("%s gave no JSON: %s", target, text);
    free(target);
    free(text);
    return report;
}

int64_t test_integer(const json_t *object, const char *name) {
    if (!json_is_integer(json_object_get(object, name))) fail_msg("no integer %s in %s", name, json_dumps(object, 0));
    return json_integer_value(json_object_get(object, name));
}

double test_number(const json_t *object, const char *name) {
    if (!json_is_number(json_object_get(object, name))) fail_msg("no number %s in %s", name, json_dumps(object, 0));
    return json_number_value(json_object_get(object, name));
}

const json_t *test_row(const json_t *report, size_t index) {
    assert_true(index < test_row_count(report));
    return json_array_get(json_object_get(report, "rows"), index);
}

const json_t *test_total(const json_t *report) { return json_object_get(report, "total"); }
size_t test_row_count(const json_t *report) { return json_array_size(json_object_get(report, "rows")); }

bool test_has_note(const json_t *report, const char *words) {
    const json_t *notes = json_object_get(report, "notes");
    for (size_t i = 0; i < json_array_size(notes); i++)
        if (strstr(json_string_value(json_array_get(notes, i)), words)) return true;
    return false;
}

void expect_near(double value, double wanted) {
    if (!(fabs(value - wanted) <= 1e-9 * fabs(wanted))) fail_msg("%.15g is not %.15g", value, wanted);
}
