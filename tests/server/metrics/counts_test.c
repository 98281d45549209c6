/* What is counted, and its text. Expected lines follow Prometheus's "Exposition formats". */
#include <pthread.h>
#include <stdio.h>

#include "server/metrics/metrics.h"
#include "tests/server/metrics/samples.h"

typedef struct {
    hg_metrics *metrics;
    hg_arena arena;
} fixture;

static const hg_meter_identity rapl = {"id", "host", "rapl", "cpu", "rapl"};

static int create(void **state) {
    fixture *self = *state = calloc(1, sizeof *self);
    hg_error err;
    expect_ok(self ? hg_metrics_create(&self->metrics, &err) : HG_NO_MEMORY, &err);
    hg_metrics_add_model(self->metrics, "net");
    return 0;
}

static int destroy(void **state) {
    fixture *self = *state;
    hg_metrics_destroy(self->metrics);
    hg_arena_fini(&self->arena);
    free(self);
    return 0;
}

static const char *print(fixture *self) {
    hg_error err;
    hg_text text = {.arena = &self->arena, .err = &err};
    hg_metrics_print(self->metrics, &text);
    hg_text_add(&text, "", 1);
    expect_ok(hg_text_status(&text), &err);
    return text.data;
}

static void count(fixture *self, const char *tenant, const char *model, int status) {
    hg_ledger_row row = {.tenant = tenant, .model = model, .route = "/r", .status = status};
    hg_metrics_count_request(self->metrics, &row, 1, -1);
}

static void requests_are_counted_with_their_tokens_and_audio(void **state) {
    fixture *self = *state;
    hg_ledger_row row = {
        .tenant = "default", .model = "net", .route = "/v1/x", .status = 200, .batch_size = 1, .audio_us = 1500001};
    row.tokens_in = 40, row.tokens_cached = 32, row.tokens_out = 5;
    for (int i = 0; i < 3; i++) hg_metrics_count_request(self->metrics, &row, 9, 2);
    count(self, "acme", "net", 503);
    const char *text = print(self);
    assert_non_null(strstr(text, "# TYPE helmgemm_requests_total counter\n"));
    expect_sample(text, "helmgemm_requests_total{tenant=\"default\",model=\"net\",route=\"/v1/x\",status=\"200\"}", 3);
    expect_sample(text, "helmgemm_requests_total{tenant=\"acme\",model=\"net\",route=\"/r\",status=\"503\"}", 1);
    expect_sample(text, "helmgemm_input_tokens_total", 120);
    expect_sample(text, "helmgemm_cached_tokens_total", 96);
    expect_sample(text, "helmgemm_output_tokens_total", 15);
    assert_non_null(strstr(text, "\nhelmgemm_audio_seconds_total{tenant=\"default\",model=\"net\"} 4.500003\n"));
    expect_sample(text, "helmgemm_request_duration_seconds_count", 3);
    expect_sample(text, "helmgemm_request_queue_seconds_count", 3);
    expect_sample(text, "helmgemm_first_token_seconds_sum", 6e-6);
}

static void each_bucket_counts_all_up_to_its_bound(void **state) {
    static const char bucket[] = "helmgemm_request_duration_seconds_bucket{model=\"net\",le=\"";
    static const int64_t times_us[] = {0, 250, 251, 999, 1000, 1001, 70000, 2500000, 300000000, 300000001};
    fixture *self = *state;
    expect_sample(print(self), "helmgemm_request_duration_seconds_count{model=\"net\"}", 0);
    for (size_t i = 0; i < HG_COUNT(times_us); i++)
        hg_metrics_count_request(self->metrics, &(hg_ledger_row){.tenant = "default", .model = "net", .status = 200},
                                 times_us[i], -1);
    const char *text = print(self);
    double bound = 0;
    for (const char *line = text; (line = strstr(line, bucket)); line++) {
        double next = strtod(line + strlen(bucket), NULL);
        assert_true(next > bound);
        bound = next;
        long wanted = 0;
        for (size_t i = 0; i < HG_COUNT(times_us); i++) wanted += (double)times_us[i] / 1e6 <= bound;
        assert_int_equal(strtol(strchr(line, ' '), NULL, 10), wanted);
    }
    assert_true(isinf(bound));
    expect_sample(text, "helmgemm_request_duration_seconds_sum", 602.573502);
    assert_int_equal(count_samples(text, "helmgemm_first_token_seconds"), 0);
}

static void joules_follow_the_windows_and_a_gap_is_modelled(void **state) {
    fixture *self = *state;
    const hg_settlement settlements[] = {{.tenant = "acme", .model = "net", .window_uj = 1000001},
                                         {.tenant = "default", .model = "net", .window_uj = 7},
                                         {.tenant = "acme", .model = "net", .window_uj = 2}};
    hg_closing closing = {
        {.duration_us = 1250000, .requests_uj = 1000010, .idle_uj = 30, .server_uj = 400, .other_uj = 5000},
        .settlement_count = HG_COUNT(settlements),
        .settlements = settlements};
    for (int i = 0; i < 2; i++) hg_metrics_count_closing(self->metrics, &rapl, &closing);
    expect_sample(print(self), "helmgemm_meter_gap_seconds_total", 0);
    closing.window.is_gap = true;
    hg_metrics_count_closing(self->metrics, &rapl, &closing);
    const char *text = print(self);
#define REQUEST "helmgemm_request_energy_joules_total{tenant="
#define METER "helmgemm_meter_energy_joules_total{meter=\"rapl\",device=\"cpu\",source="
    expect_sample(text, REQUEST "\"acme\",model=\"net\",device=\"cpu\",source=\"rapl\"}", 2.000006);
    expect_sample(text, REQUEST "\"acme\",model=\"net\",device=\"cpu\",source=\"model\"}", 1.000003);
    expect_sample(text, REQUEST "\"default\",model=\"net\",device=\"cpu\",source=\"rapl\"}", 14e-6);
    expect_sample(text, METER "\"rapl\",part=\"requests\"}", 2.00002);
    expect_sample(text, METER "\"rapl\",part=\"idle\"}", 60e-6);
    expect_sample(text, METER "\"rapl\",part=\"server\"}", 800e-6);
    expect_sample(text, METER "\"model\",part=\"other\"}", 5000e-6);
    expect_sample(text, "helmgemm_meter_gap_seconds_total{meter=\"rapl\",device=\"cpu\"}", 1.25);
}

static void names_stay_text_and_make_no_series_twice(void **state) {
    fixture *self = *state;
    char long_name[HG_ROW_MAX_TEXT_BYTES + 3] = "";
    memset(long_name, 'x', HG_ROW_MAX_TEXT_BYTES - 1);
    count(self, "a\"} 9\nup{b=\"\\", "net", 200);
    count(self, "Zürich", "net", 200);
    count(self, "bad\xff", "net", 200);
    count(self, "bad\xfe", "net", 200);
    count(self, HG_METRICS_OTHER_TENANT, "Zürich", 404);
    for (const char *const *end = (const char *const[]){"é", "è", NULL}; *end; end++) {
        memcpy(long_name + HG_ROW_MAX_TEXT_BYTES - 1, *end, 2);
        count(self, long_name, "net", 200);
    }
    const char *text = print(self);
    expect_sample(text, "helmgemm_requests_total{tenant=\"a\\\"} 9\\nup{b=\\\"\\\\\",model=\"net\"", 1);
    expect_sample(text, "helmgemm_requests_total{tenant=\"Zürich\"", 1);
    expect_sample(text, "helmgemm_requests_total{tenant=\"bad?\"", 2);
    expect_sample(text, "helmgemm_requests_total{tenant=\"(other)\",model=\"(unknown)\"", 1);
    expect_sample(text, "helmgemm_requests_total{tenant=\"xxx", 2);
    assert_non_null(strstr(text, "xxx?\","));
    assert_int_equal(count_samples(text, "up"), 0);
}

static void a_flood_of_names_adds_few_series_and_loses_no_count(void **state) {
    enum { NAMES = 5000, STATUSES = 40 };
    fixture *self = *state;
    char name[32];
    size_t series_count;
    for (int i = 0; i < NAMES; i++) {
        snprintf(name, sizeof name, "name %d", i);
        count(self, name, name, 404);
    }
    const char *text = print(self);
    assert_int_equal(sum_samples(text, "helmgemm_requests_total", &series_count), NAMES);
    assert_int_equal(series_count, HG_METRICS_MAX_TENANTS + 1);
    expect_sample(text, "helmgemm_requests_total{tenant=\"(other)\",model=\"(unknown)\"",
                  NAMES - HG_METRICS_MAX_TENANTS);

    for (int i = 0; i < HG_METRICS_MAX_TENANTS * STATUSES; i++) {
        snprintf(name, sizeof name, "name %d", i / STATUSES);
        count(self, name, "net", 400 + i % STATUSES);
    }
    count(self, "name 255", "absent", 404);
    text = print(self);
    assert_int_equal(sum_samples(text, "helmgemm_requests_total", &series_count),
                     NAMES + HG_METRICS_MAX_TENANTS * STATUSES + 1);
    assert_int_equal(series_count, HG_METRICS_MAX_TENANT_SERIES + STATUSES);
    expect_sample(text, "helmgemm_requests_total{tenant=\"name 255\"", 2);
}

enum { THREADS = 3, EACH_THREAD = 20000 };

static void *count_many(void *self) {
    for (int i = 0; i < EACH_THREAD; i++) count(self, (char[]){(char)('a' + i % 26), '\0'}, "net", 200);
    return NULL;
}

static void a_scrape_sees_whole_requests_while_threads_count(void **state) {
    fixture *self = *state;
    pthread_t threads[THREADS];
    size_t series_count = 0;
    for (int i = 0; i < THREADS; i++) assert_int_equal(pthread_create(&threads[i], NULL, count_many, self), 0);
    for (double seen = 0; seen < THREADS * EACH_THREAD; hg_arena_fini(&self->arena)) {
        const char *text = print(self);
        seen = sum_samples(text, "helmgemm_requests_total", &series_count);
        expect_sample(text, "helmgemm_request_duration_seconds_count", seen);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    assert_int_equal(series_count, 26);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, create, destroy)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(requests_are_counted_with_their_tokens_and_audio),
        TEST(each_bucket_counts_all_up_to_its_bound),
        TEST(joules_follow_the_windows_and_a_gap_is_modelled),
        TEST(names_stay_text_and_make_no_series_twice),
        TEST(a_flood_of_names_adds_few_series_and_loses_no_count),
        TEST(a_scrape_sees_whole_requests_while_threads_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
