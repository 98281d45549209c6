/* Totals, against plain loops over the requests that were written. */
#include <inttypes.h>
#include <semaphore.h>
#include <time.h>

#include "tests/store/query.h"
#include "tests/store/query/history.h"

enum { ROW_COUNT = 400, TRIALS = 40, KEY_BYTES = 96, NAMED_KEYS = 4 };

static const char *const key_names[] = {"tenant", "model", "device", "plan"};
static hg_ledger_row rows[ROW_COUNT];

typedef struct {
    hg_range range;
    const char *filters[NAMED_KEYS][2], *zone, *unit;
    unsigned by; /* a bit for each name */
} trial;

/* A request, or its share on a device. */
typedef struct {
    char key[KEY_BYTES];
    const hg_ledger_row *row;
    hg_energy energy;
} term;

/* Often on a request's own microsecond, or the next. */
static int64_t choose_end_us(uint64_t *state) {
    const int64_t at_us = rows[test_below(state, ROW_COUNT)].started_us;
    const int64_t choices_us[] = {at_us, at_us + 1, at_us / HG_HOUR_US * HG_HOUR_US,
                                  at_us - test_below(state, HG_HOUR_US)};
    return choices_us[test_below(state, HG_COUNT(choices_us))];
}

static trial choose_trial(uint64_t *state) {
    static const char *const zones[] = {"UTC", "Europe/Berlin", "Asia/Kathmandu", "America/St_Johns"};
    static const char *const units[] = {NULL, "minute", "hour", "day"};
    const char *const values[] = {"o'hara", "text", test_meters[test_below(state, TEST_METER_COUNT)].device, "cpu-f32"};
    const int64_t a_us = choose_end_us(state), b_us = choose_end_us(state);
    trial chosen = {.range = {hg_min(a_us, b_us), hg_max(a_us, b_us) + (a_us == b_us)}};
    chosen.zone = zones[test_below(state, HG_COUNT(zones))];
    chosen.unit = units[test_below(state, HG_COUNT(units))];
    chosen.by = 1 + test_below(state, 15);
    const char *const others[] = {"acme", "no such", test_meters[TEST_GPU].device, "none"};
    for (size_t i = 0; i < NAMED_KEYS; i++) {
        if (test_below(state, 5)) continue;
        chosen.filters[i][0] = values[i];
        chosen.filters[i][1] = test_below(state, 2) ? values[i] : others[i];
    }
    return chosen;
}

static json_t *ask(const char *path, const trial *asked) {
    char url[512] = "";
    FILE *out = fmemopen(url, sizeof url, "w");
    fprintf(out, "?percentiles&tz=%s&since=@%" PRId64 ".%06" PRId64 "&until=@%" PRId64 ".%06" PRId64, asked->zone,
            asked->range.since_us / 1000000, asked->range.since_us % 1000000, asked->range.until_us / 1000000,
            asked->range.until_us % 1000000);
    for (size_t i = 0; i < NAMED_KEYS; i++) {
        if (asked->by >> i & 1) fprintf(out, "&by=%s", key_names[i]);
        for (size_t k = 0; k < 2 && asked->filters[i][k]; k++)
            fprintf(out, "&%s=%s", key_names[i], asked->filters[i][k]);
    }
    if (asked->unit) fprintf(out, "&by=%s", asked->unit);
    fclose(out);
    return test_ask(PATHS(path), "%s", url);
}

/* The names, and as much of the local time in RFC 3339 as the unit keeps. */
static void write_key(char key[KEY_BYTES], const trial *asked, const char *const *names, const char *time) {
    size_t used = 0;
    for (size_t i = 0; i < NAMED_KEYS; i++)
        if (asked->by >> i & 1) used += snprintf(key + used, KEY_BYTES - used, "%s|", names[i] ? names[i] : "-");
    const int length = !asked->unit ? 0 : *asked->unit == 'd' ? 10 : *asked->unit == 'h' ? 13 : 16;
    snprintf(key + used, KEY_BYTES - used, "%.*s", length, time ? time : "");
}

/* With no device, of the whole request. False if the trial leaves it out. */
static bool make_term(const trial *asked, const hg_ledger_row *row, const char *device, term *out) {
    const char *const names[] = {row->tenant, row->status == 404 ? NULL : row->model, device, row->plan};
    if (row->started_us < asked->range.since_us || row->started_us >= asked->range.until_us) return false;
    for (size_t i = 0; i < NAMED_KEYS; i++)
        if (asked->filters[i][0] &&
            (!names[i] || (strcmp(names[i], asked->filters[i][0]) != 0 && strcmp(names[i], asked->filters[i][1]) != 0)))
            return false;
    *out = (term){.row = row};
    for (const hg_share *share = row->shares; share < row->shares + row->share_count; share++) {
        if (device && strcmp(device, test_meters[share->meter].device) != 0) continue;
        out->energy.uj += share->energy_uj;
        out->energy.modelled_uj += (share->meter == TEST_GPU) * share->energy_uj;
        out->energy.simulated_uj += (share->meter == TEST_FPGA) * share->energy_uj;
    }
    char time[32];
    strftime(time, sizeof time, "%FT%R", localtime_r(&(time_t){row->started_us / 1000000}, &(struct tm){0}));
    write_key(out->key, asked, names, time);
    return !device || out->energy.uj;
}

static size_t make_terms(const trial *asked, bool is_by_device, term *terms) {
    size_t count = 0;
    for (const hg_ledger_row *row = rows; row < rows + ROW_COUNT; row++)
        for (size_t meter = 0; meter < (is_by_device ? TEST_METER_COUNT : 1); meter++)
            count += make_term(asked, row, is_by_device ? test_meters[meter].device : NULL, &terms[count]);
    return count;
}

static int compare_integers(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static void expect_percentile(const json_t *line, const char *name, int64_t *values, size_t count, size_t percent,
                              double unit) {
    qsort(values, count, sizeof *values, compare_integers);
    size_t at = 0;
    while (100 * (at + 1) < percent * count) at++;
    if (count)
        expect_near(test_number(line, name), values[at] / unit);
    else
        assert_true(json_is_null(json_object_get(line, name)));
}

/* With no key, of all the terms. Gives how many it took. */
static size_t expect_line(const json_t *line, const term *terms, size_t count, const char *key, int64_t rows_from_us) {
    int64_t requests = 0, failed = 0, ran = 0, tokens = 0, text_uj = 0, audio_us = 0, audio_uj = 0;
    int64_t energies_uj[ROW_COUNT], latencies_us[ROW_COUNT];
    size_t kept = 0;
    hg_energy energy = {0};
    for (const term *each = terms; each < terms + count; each++) {
        if (key && strcmp(key, each->key) != 0) continue;
        const hg_ledger_row *row = each->row;
        requests++, failed += row->status != 200, ran += row->batch_size;
        tokens += row->tokens_in + row->tokens_out, text_uj += row->has_tokens * each->energy.uj;
        audio_us += row->audio_us, audio_uj += (row->audio_us > 0) * each->energy.uj;
        hg_energy_add(&energy, each->energy);
        if (!row->batch_size || row->started_us < rows_from_us) continue;
        energies_uj[kept] = each->energy.uj;
        latencies_us[kept++] = row->queue_us + row->compute_us;
    }
    assert_int_equal(test_integer(line, "requests"), requests);
    assert_int_equal(test_integer(line, "failed"), failed);
    assert_int_equal(test_integer(line, "energy_uj"), energy.uj);
    assert_int_equal(test_integer(line, "modelled_uj"), energy.modelled_uj);
    assert_int_equal(test_integer(line, "simulated_uj"), energy.simulated_uj);
    const char *source = energy.uj ? json_string_value(json_object_get(line, "source")) : "";
    assert_int_equal(strstr(source, "rapl") != NULL, energy.uj > energy.modelled_uj + energy.simulated_uj);
    assert_int_equal(strstr(source, "simulated") != NULL, energy.simulated_uj > 0);
    expect_near(test_number(line, "kwh"), (energy.uj - energy.simulated_uj) / 1e6 / 3600 / 1000);
    if (ran) expect_near(test_number(line, "joules_per_request"), energy.uj / 1e6 / ran);
    if (tokens) expect_near(test_number(line, "joules_per_token"), text_uj / 1e6 / tokens);
    if (audio_us) expect_near(test_number(line, "joules_per_audio_second"), (double)audio_uj / audio_us);
    expect_percentile(line, "joules_p50", energies_uj, kept, 50, 1e6);
    expect_percentile(line, "joules_p99", energies_uj, kept, 99, 1e6);
    expect_percentile(line, "latency_ms_p95", latencies_us, kept, 95, 1e3);
    return requests;
}

static void expect_report(const json_t *report, const trial *asked, int64_t rows_from_us) {
    static term terms[TEST_METER_COUNT * ROW_COUNT + 1];
    setenv("TZ", asked->zone, 1);
    tzset();
    size_t count = make_terms(asked, asked->filters[HG_KEY_DEVICE][0], terms);
    expect_line(test_total(report), terms, count, NULL, rows_from_us);
    count = make_terms(asked, asked->filters[HG_KEY_DEVICE][0] || asked->by >> HG_KEY_DEVICE & 1, terms);
    size_t found = 0;
    for (size_t i = 0; i < test_row_count(report); i++) {
        const char *names[NAMED_KEYS];
        for (size_t k = 0; k < NAMED_KEYS; k++)
            names[k] = json_string_value(json_object_get(test_row(report, i), key_names[k]));
        char key[KEY_BYTES];
        write_key(key, asked, names,
                  asked->unit ? json_string_value(json_object_get(test_row(report, i), asked->unit)) : NULL);
        found += expect_line(test_row(report, i), terms, count, key, rows_from_us);
    }
    assert_int_equal(found, count);
}

static void any_question_matches_a_plain_loop(void **state) {
    const scratch_path path = scratch_join(*state, "ledger.db");
    uint64_t seed = 7;
    test_history_write(path.text, seed, rows, ROW_COUNT);
    for (int i = 0; i < TRIALS; i++) {
        const trial asked = choose_trial(&seed);
        json_t *report = ask(path.text, &asked);
        expect_report(report, &asked, 0);
        assert_false(test_has_note(report, "rounded"));
        json_decref(report);
    }
}

/* Rows go until just after the third midnight, and minutes until the second. */
static void pruned_ends_are_rounded_outwards_and_say_so(void **state) {
    const scratch_path path = scratch_join(*state, "ledger.db");
    uint64_t seed = 8;
    test_history_write(path.text, seed, rows, ROW_COUNT);
    const int64_t minutes_from_us = TEST_EPOCH_US + 2 * HG_DAY_US, now_us = minutes_from_us + 35 * HG_DAY_US;
    const int64_t rows_from_us = TEST_EPOCH_US + 3 * HG_DAY_US + HG_MINUTE_US;
    test_ledger_prune(path.text, now_us, now_us - rows_from_us, 0);
    expect_rows(path.text, "SELECT min(started_at) > '2026-03-31 00:01' FROM requests", "1");
    expect_rows(path.text, "SELECT min(started_at) FROM requests_by_minute", "2026-03-30 00:00:00");
    for (int i = 0; i < TRIALS; i++) {
        trial asked = choose_trial(&seed);
        const hg_range ragged = asked.range;
        if (asked.unit && *asked.unit == 'm' && ragged.since_us < minutes_from_us) asked.unit = "hour";
        json_t *report = ask(path.text, &asked);
        int64_t *ends_us[] = {&asked.range.since_us, &asked.range.until_us};
        for (int end = 0; end < 2; end++) {
            const int64_t at_us = *ends_us[end];
            const int64_t step_us = at_us >= rows_from_us ? 1 : (at_us >= minutes_from_us ? 1 : 15) * HG_MINUTE_US;
            *ends_us[end] = (at_us + end * (step_us - 1)) / step_us * step_us;
        }
        expect_report(report, &asked, rows_from_us);
        assert_int_equal(test_has_note(report, "start was rounded down"), asked.range.since_us != ragged.since_us);
        assert_int_equal(test_has_note(report, "end was rounded up"), asked.range.until_us != ragged.until_us);
        assert_int_equal(test_has_note(report, "Percentiles"), asked.range.since_us < rows_from_us);
        json_decref(report);
    }
}

static void add_request(hg_ledger *ledger, hg_ledger_row row, const char *plan, int64_t energy_uj) {
    snprintf(row.plan, sizeof row.plan, "%s", plan);
    row.status = 200, row.batch_size = 1, row.has_tokens = row.tokens_in, row.share_count = 1;
    row.shares[0] = (hg_share){TEST_CPU, 1, energy_uj, 0, 0};
    if (strstr(plan, "remote")) row.shares[row.share_count++] = (hg_share){.meter = 1, .busy_ns = 1, .remote_uj = 9900};
    row.started_us = TEST_EPOCH_US + (strstr(plan, "f32") ? 0 : 2 * HG_DAY_US);
    test_ledger_append(ledger, &row);
    test_ledger_close_window(ledger, (hg_meter_window){TEST_CPU, row.started_us, .duration_us = 1}, &row, true);
}

static void the_saving_prices_the_same_work_as_f32_did(void **state) {
    const scratch_path path = scratch_join(*state, "ledger.db");
    const hg_meter_identity meters[] = {test_meters[0], {"boot-1", "alpha", "remote:0", "remote:0", HG_SOURCE_REMOTE}};
    hg_ledger *ledger = test_ledger_open(path.text, meters, HG_COUNT(meters));
    add_request(ledger, (hg_ledger_row){.model = "vision"}, "cpu-f32", 9000);
    add_request(ledger, (hg_ledger_row){.model = "vision"}, "cpu-f32", 11000);
    add_request(ledger, (hg_ledger_row){.model = "vision"}, "cpu-int8", 4000);
    /* 10 for each token that a prompt computes, and 100 for each that is generated. */
    add_request(
        ledger,
        (hg_ledger_row){.model = "text", .tokens_in = 60, .tokens_cached = 10, .tokens_out = 5, .decode_uj = 500},
        "cpu-f32", 1000);
    add_request(ledger, (hg_ledger_row){.model = "text", .tokens_in = 30, .tokens_cached = 20, .tokens_out = 39},
                "cpu-w4", 3000);
    add_request(ledger, (hg_ledger_row){.model = "speech", .tokens_in = 4, .audio_us = 10000000}, "cpu-f32", 500);
    add_request(ledger, (hg_ledger_row){.model = "speech", .tokens_in = 4, .audio_us = 20000000}, "cpu-w8", 2000);
    add_request(ledger, (hg_ledger_row){.model = "new"}, "cpu-w8", 1000);
    add_request(ledger, (hg_ledger_row){.model = "vision"}, "remote:0-f32", 100);
    test_ledger_close(ledger, path.text);

    json_t *report = test_ask(PATHS(path.text), "?since=2026-03-29&price-per-kwh=0.25&co2_per_kwh=400");
    static const double savings[][2] = {{6000, 60}, {1000, 25}, {-1000, -100}};
    for (size_t i = 0; i < HG_COUNT(savings); i++) {
        assert_int_equal(test_integer(test_row(report, i), "estimated_saving_uj"), (int64_t)savings[i][0]);
        expect_near(test_number(test_row(report, i), "estimated_saving_percent"), savings[i][1]);
    }
    assert_true(json_is_null(json_object_get(test_row(report, 3), "estimated_saving_uj")));
    expect_near(test_number(test_total(report), "estimated_saving_percent"), 100.0 * 6000 / (10000 + 6000));
    assert_true(test_has_note(report, "is an estimate") && test_has_note(report, "never ran in f32"));
    expect_near(test_number(test_total(report), "cost"), 0.01 / 3.6e6 * 0.25);
    expect_near(test_number(test_total(report), "co2_g"), 0.01 / 3.6e6 * 400);
    json_decref(report);

    report = test_ask(PATHS(path.text), "?model=new");
    assert_true(test_has_note(report, "No saving is estimated") && !test_has_note(report, "remote devices"));
    json_decref(report);

    report = test_ask(PATHS(path.text), "?plan=remote:0-f32");
    assert_true(json_is_null(json_object_get(test_total(report), "estimated_saving_uj")));
    assert_true(test_has_note(report, "remote devices"));
    json_decref(report);

    report = test_ask(PATHS(path.text), "?since=2026-03-29&top=1");
    assert_int_equal(test_row_count(report), 1);
    assert_int_equal(test_integer(test_row(report, 0), "energy_uj"), 4000);
    assert_int_equal(test_integer(report, "more_rows"), 3);
    assert_int_equal(test_integer(json_object_get(report, "rest"), "energy_uj"), 6000);
    assert_true(json_is_null(json_object_get(test_total(report), "cost")));
    json_decref(report);
}

static void note_commit(void *has_committed, const hg_error *failure) {
    assert_null(failure);
    sem_post(has_committed);
}

static void provisional_requests_count_beside_a_live_writer(void **state) {
    const scratch_path path = scratch_join(*state, "ledger.db");
    hg_ledger *ledger = test_ledger_open(path.text, test_meters, 1);
    add_request(ledger, (hg_ledger_row){.model = "m"}, "cpu-f32", 100);
    test_ledger_append(
        ledger, &(hg_ledger_row){
                    .model = "m", .started_us = TEST_EPOCH_US + 5, .share_count = 1, .shares = {{.energy_uj = 20}}});
    sem_t has_committed;
    sem_init(&has_committed, 0, 0);
    hg_ledger_append(ledger, &(hg_ledger_row){.id = "0", .started_us = 1}, note_commit, &has_committed);
    sem_wait(&has_committed);
    static const char *const urls[] = {"?model=m", "?by=device", "?since=2026-03-28&until=2026-03-28T00:00:01"};
    for (size_t i = 0; i < HG_COUNT(urls); i++) {
        json_t *report = test_ask(PATHS(path.text), "%s", urls[i]);
        assert_int_equal(test_integer(test_row(report, 0), "energy_uj"), 120);
        assert_int_equal(test_integer(test_row(report, 0), "provisional"), 1);
        assert_true(test_has_note(report, "provisional"));
        json_decref(report);
    }
    hg_ledger_close(ledger);
}

static void an_events_filter_keeps_those_of_the_whole_server(void **state) {
    const scratch_path path = scratch_join(*state, "ledger.db");
    hg_ledger *ledger = test_ledger_open(path.text, test_meters, 1);
    static const char *const events[][2] = {{"early", "a"}, {"load", "a"}, {"load", "b"}, {"meter_gap", NULL}};
    for (int i = 0; i < 4; i++)
        hg_ledger_note(ledger,
                       &(hg_event){.at_us = TEST_EPOCH_US + i - 1, .kind = events[i][0], .model = events[i][1]});
    test_ledger_close(ledger, path.text);
    json_t *report = test_ask(PATHS(path.text), "events?model=a&since=2026-03-28&until=2026-03-28T00:00:01");
    assert_int_equal(test_row_count(report), 2);
    assert_string_equal(json_string_value(json_object_get(test_row(report, 0), "kind")), "meter_gap");
    assert_string_equal(json_string_value(json_object_get(test_row(report, 1), "model")), "a");
    assert_int_equal(test_integer(report, "more_rows"), 0);
    json_decref(report);
    report = test_ask(PATHS(path.text), "events?model=a&model=b&since=2026-03-28&until=2026-03-28T00:00:01&last=2");
    assert_string_equal(json_string_value(json_object_get(test_row(report, 1), "model")), "b");
    assert_true(json_is_null(json_object_get(report, "more_rows")));
    json_decref(report);
}

static void expect_column(json_t *report, const char *name, const char *path, const char *sql) {
    query_result got = {""};
    for (size_t i = 0; i < test_row_count(report); i++) {
        char *value = json_dumps(json_object_get(test_row(report, i), name), JSON_ENCODE_ANY);
        query_append(&got, 1, &value, NULL);
        free(value);
    }
    assert_true(test_row_count(report) > 1);
    expect_rows(path, sql, got.text);
    json_decref(report);
}

static void lists_and_layers_match_the_views(void **state) {
    const scratch_path path = scratch_join(*state, "ledger.db");
    const char *const *paths = PATHS(path.text);
    test_history_write(path.text, 9, rows, ROW_COUNT);
    expect_column(test_ask(paths, "requests?last=9&tenant=acme&until=2026-03-31"), "energy_uj", path.text,
                  "SELECT energy_uj FROM requests WHERE tenant = 'acme' AND started_at < '2026-03-31'"
                  " ORDER BY started_us DESC, id DESC LIMIT 9");
    expect_column(test_ask(paths, "requests?top=9&device=fpga:0&model=text"), "energy_uj", path.text,
                  "SELECT energy_uj FROM requests WHERE simulated_uj AND model = 'text' ORDER BY 1 DESC LIMIT 9");
    expect_column(test_ask(paths, "layers?model=text&since=2026-03-29T23:01"), "energy_uj", path.text,
                  "SELECT sum(energy_uj) FROM layers_by_minute WHERE model = 'text' AND started_at > '2026-03-29 23:01'"
                  " GROUP BY plan, layer, device ORDER BY 1 DESC");
    const hg_ledger_row *row = rows;
    while (row->share_count < 2) row++;
    json_t *report = test_ask(paths, "requests/%s", row->id);
    assert_int_equal(test_integer(test_row(report, 0), "energy_uj"), row->energy_uj);
    for (size_t i = 0; i < row->share_count; i++)
        assert_int_equal(test_integer(json_array_get(json_object_get(report, "devices"), i), "energy_uj"),
                         row->shares[i].energy_uj);
    json_decref(report);

    /* Layers lose their quarter hours long before other sums do. */
    test_ledger_prune(path.text, TEST_EPOCH_US + 50 * HG_DAY_US, 0, 0);
    report = test_ask(paths, "layers?since=2026-03-30T12:00");
    assert_true(test_has_note(report, "rounded down to 2026-03-30T00:00:00Z"));
    expect_column(report, "energy_uj", path.text,
                  "SELECT sum(energy_uj) FROM layers_by_day WHERE started_at > '2026-03-30'"
                  " GROUP BY model, plan, layer, device ORDER BY 1 DESC");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(any_question_matches_a_plain_loop),
        scratch_test(pruned_ends_are_rounded_outwards_and_say_so),
        scratch_test(the_saving_prices_the_same_work_as_f32_did),
        scratch_test(provisional_requests_count_beside_a_live_writer),
        scratch_test(an_events_filter_keeps_those_of_the_whole_server),
        scratch_test(lists_and_layers_match_the_views),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
