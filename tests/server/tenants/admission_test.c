/* Who is let in, and how often, by a clock that the test sets. NOON_US is on Sunday, 1 March. */
#include <arpa/inet.h>

#include "base/mix.h"
#include "server/request.h"
#include "server/tenants/setup.h"
#include "tests/server/tenants/keys.h"
#include "tests/store/book.h"

#define ADA "[tenant ada]\n" ADA_LINE
#define STAFF "[operator watcher]\n" WATCHER_LINE "[admin boss]\n" BOSS_LINE
#define GATEWAY "[server]\ngateway = 10.0.0.0/8\n"

enum { JOULE = 1000000 };

static struct {
    char *folder;
    scratch_path path;
    hg_tenants *tenants;
    int64_t now_us;
    hg_refusal refusal;
} site;

static int64_t now_us(void) { return site.now_us; }

static int create(void **state) {
    (void)state;
    site.tenants = NULL;
    site.now_us = NOON_US;
    return scratch_create((void **)&site.folder);
}

static int destroy(void **state) {
    (void)state;
    hg_tenants_destroy(site.tenants);
    return scratch_remove((void **)&site.folder);
}

static void write_file(const char *sections) {
    char text[2048];
    snprintf(text, sizeof text, "%s[end]\n", sections);
    scratch_write(site.folder, "tenants.ini", text);
    site.path = scratch_join(site.folder, "tenants.ini");
}

static void start(const char *sections) {
    write_file(sections);
    hg_tenants_destroy(site.tenants);
    hg_error err;
    const hg_tenants_options options = {site.path.text, .max_names = 8, .now_us = now_us};
    expect_ok(hg_tenants_create(&options, &site.tenants, &err), &err);
}

static void reload(const char *sections) {
    write_file(sections);
    assert_true(hg_tenants_reload(site.tenants));
}

static const char *find_header(const void *named, const char *name) {
    return strcmp(name, "Helmgemm-Tenant") == 0 ? named : NULL;
}

/* NULL if it is refused. */
static hg_caller *admit(hg_access access, const char *key, const char *address, const char *named) {
    struct sockaddr_storage peer = {.ss_family = AF_INET};
    assert_int_equal(inet_pton(AF_INET, address, &((struct sockaddr_in *)&peer)->sin_addr), 1);
    hg_caller *caller;
    if (hg_tenants_admit(site.tenants, &(hg_approach){access, key, &peer, find_header, named}, &caller, &site.refusal))
        return caller;
    hg_caller_release(caller);
    return NULL;
}

/* The caller's name, or its refusal's status and code. */
static const char *outcome(hg_access access, const char *key, const char *address, const char *named) {
    static char text[300];
    hg_caller *caller = admit(access, key, address, named);
    if (caller)
        snprintf(text, sizeof text, "%s", hg_caller_name(caller));
    else
        snprintf(text, sizeof text, "%d %s", site.refusal.http_status, site.refusal.code);
    hg_caller_release(caller);
    return text;
}

#define expect_direct(access, key, wanted) assert_string_equal(outcome(access, key, "11.0.0.1", "bob"), wanted)
#define expect_relayed(access, key, named, wanted) assert_string_equal(outcome(access, key, "10.1.2.3", named), wanted)

#define expect_wait(code, seconds, lasting)                                                                            \
    do {                                                                                                               \
        expect_direct(HG_FOR_WORK, ADA_KEY, "429 " code);                                                              \
        assert_int_equal(site.refusal.retry_after_s, seconds);                                                         \
        assert_int_equal(site.refusal.is_lasting, lasting);                                                            \
    } while (0)

/* Its `caller` is NULL if it is refused. */
static hg_request try_begin(void) {
    hg_request request = {0};
    hg_caller_sign(admit(HG_FOR_WORK, ADA_KEY, "11.0.0.1", NULL), &request);
    return request;
}

static hg_request begin(void) {
    const hg_request request = try_begin();
    if (!request.caller) fail_msg("%s", site.refusal.error.text);
    return request;
}

static void spend(int64_t energy_uj) {
    hg_request request = begin();
    request.on_charged(&request, energy_uj);
    hg_caller_release(request.caller);
}

static void each_role_has_its_own_routes(void **state) {
    (void)state;
    start(ADA STAFF);
    static const char *const keys[] = {NULL, "key-of-nobody", ADA_KEY, WATCHER_KEY, BOSS_KEY};
    static const char no[] = "403 permission_denied", none[] = "401 missing_api_key", bad[] = "401 invalid_api_key";
    static const char *const outcomes[][HG_COUNT(keys)] = {
        [HG_FOR_ADMINS] = {none, bad, no, no, "boss"},
        [HG_FOR_OPERATORS] = {none, bad, no, "watcher", "boss"},
        [HG_FOR_TENANTS] = {none, bad, "ada", "watcher", "boss"},
        [HG_FOR_WORK] = {none, bad, "ada", no, "boss"},
    };
    for (size_t access = 0; access < HG_COUNT(outcomes); access++)
        for (size_t key = 0; key < HG_COUNT(keys); key++) expect_direct(access, keys[key], outcomes[access][key]);
    hg_caller *caller;
    assert_true(hg_tenants_admit(site.tenants, &(hg_approach){.access = HG_FOR_ANYBODY}, &caller, &site.refusal));
}

static void a_gateway_names_tenants_and_nobody_else(void **state) {
    (void)state;
    start(GATEWAY ADA "[tenant bob]\n" STAFF);
    expect_relayed(HG_FOR_WORK, NULL, "bob", "bob");
    expect_relayed(HG_FOR_WORK, "the gateway's own token", "bob", "bob");
    expect_relayed(HG_FOR_WORK, ADA_KEY, "bob", "bob");
    expect_relayed(HG_FOR_WORK, ADA_KEY, "", "ada");
    expect_relayed(HG_FOR_OPERATORS, WATCHER_KEY, "bob", "watcher");
    expect_relayed(HG_FOR_OPERATORS, NULL, "bob", "401 permission_denied");
    expect_relayed(HG_FOR_TENANTS, NULL, "boss", "403 unknown_tenant");
    expect_relayed(HG_FOR_WORK, NULL, "eve", "403 unknown_tenant");
    expect_relayed(HG_FOR_WORK, NULL, NULL, "401 missing_api_key");

    reload(GATEWAY "unknown_tenants = default\n[tenant default]\nrequests = 1/day\n" STAFF);
    for (int turn = 0; turn < 2; turn++) {
        expect_relayed(HG_FOR_WORK, NULL, "eve\xff", turn ? "429 rate_limit_exceeded" : "eve?");
        expect_relayed(HG_FOR_WORK, NULL, "fay", turn ? "429 rate_limit_exceeded" : "fay");
        expect_relayed(HG_FOR_WORK, NULL, NULL, turn ? "429 rate_limit_exceeded" : "default");
    }
    expect_relayed(HG_FOR_WORK, NULL, "boss", "403 unknown_tenant");
    expect_relayed(HG_FOR_OPERATORS, NULL, NULL, "401 permission_denied");
    expect_direct(HG_FOR_WORK, NULL, "401 missing_api_key");
}

static void a_server_is_open_only_until_it_has_had_a_key(void **state) {
    (void)state;
    start(GATEWAY);
    expect_direct(HG_FOR_ADMINS, "what an OpenAI client sends", "default");
    expect_relayed(HG_FOR_OPERATORS, NULL, NULL, "default");
    expect_relayed(HG_FOR_WORK, NULL, "eve", "eve");
    expect_relayed(HG_FOR_OPERATORS, NULL, "eve", "403 permission_denied");
    reload(GATEWAY "[tenant default]\nmodels = a\n");
    for (hg_access access = HG_FOR_ADMINS; access <= HG_FOR_WORK; access++) {
        hg_caller *caller = admit(access, NULL, "11.0.0.1", NULL);
        assert_int_equal(hg_caller_may_use(caller, "b"), access == HG_FOR_ADMINS || access == HG_FOR_OPERATORS);
        hg_caller_release(caller);
    }
    expect_direct(HG_FOR_ADMINS, NULL, "default");
    expect_relayed(HG_FOR_WORK, NULL, NULL, "403 unknown_tenant");
    reload(GATEWAY ADA);
    expect_direct(HG_FOR_TENANTS, NULL, "401 missing_api_key");
    reload(GATEWAY);
    expect_direct(HG_FOR_TENANTS, ADA_KEY, "401 invalid_api_key");
    expect_relayed(HG_FOR_WORK, NULL, "eve", "403 unknown_tenant");
}

static void strangers_give_way_only_when_they_have_nothing_to_gain(void **state) {
    (void)state;
    start(GATEWAY "unknown_tenants = default\n[tenant default]\nrequests = 1/hour\n" ADA);
    hg_caller *held = admit(HG_FOR_TENANTS, NULL, "10.0.0.1", "held");
    for (char name[] = "1"; *name <= '7'; ++*name) expect_relayed(HG_FOR_WORK, NULL, name, name);
    expect_relayed(HG_FOR_WORK, NULL, "late", "503 too_many_tenants");
    expect_direct(HG_FOR_WORK, ADA_KEY, "ada");
    site.now_us += HG_HOUR_US;
    expect_relayed(HG_FOR_WORK, NULL, "late", "late");
    assert_string_equal(hg_caller_name(held), "held");
    hg_caller_release(held);
}

static void requests_are_counted_by_the_calendar(void **state) {
    (void)state;
    start(ADA "requests = 2/second, 3/minute, 5/week, 6/month\n");
    site.now_us += HG_SECOND_US / 2;
    spend(0), spend(0);
    expect_wait("rate_limit_exceeded", 1, false);
    expect_direct(HG_FOR_TENANTS, ADA_KEY, "ada");
    site.now_us -= HG_SECOND_US;
    expect_wait("rate_limit_exceeded", 2, false);
    site.now_us = NOON_US + HG_SECOND_US;
    spend(0);
    expect_wait("rate_limit_exceeded", 59, false);
    site.now_us = NOON_US + HG_MINUTE_US;
    spend(0), spend(0);
    expect_wait("rate_limit_exceeded", 12 * 3600 - 60, true);
    site.now_us = NOON_US + 12 * HG_HOUR_US;
    spend(0);
    expect_wait("rate_limit_exceeded", 30 * 86400, true);
    site.now_us += 30 * HG_DAY_US - 1;
    expect_wait("rate_limit_exceeded", 1, false);
    site.now_us++;
    spend(0);
    site.now_us += 4000 * HG_DAY_US;
    spend(0), spend(0);
    site.now_us = NOON_US;
    spend(0);
}

/* By `date -u -d 2024-02-01 +%s` and the like. */
static void months_and_weeks_have_their_real_ends(void **state) {
    (void)state;
    static const int64_t cases[][4] = {{HG_PERIOD_MONTH, 1709251199, 1706745600, 1709251200},
                                       {HG_PERIOD_MONTH, 1733011200, 1733011200, 1735689600},
                                       {HG_PERIOD_WEEK, 1735689600, 1735516800, 1736121600}};
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        const hg_range range = hg_period_around(cases[i][0], cases[i][1] * HG_SECOND_US);
        assert_int_equal(range.since_us, cases[i][2] * HG_SECOND_US);
        assert_int_equal(range.until_us, cases[i][3] * HG_SECOND_US);
    }
}

static void joules_are_reserved_charged_and_corrected(void **state) {
    (void)state;
    start(ADA "joules = 10/hour\n");
    spend(4 * JOULE);
    hg_request one = begin(), other = begin();
    expect_wait("quota_reserved", 1, false);
    hg_caller_release(other.caller);
    one.on_charged(&one, 5 * JOULE);
    spend(0);
    one.on_charged(&one, JOULE);
    expect_wait("insufficient_quota", 3600, true);
    hg_caller_release(one.caller);

    const hg_share shares[] = {{.energy_uj = 2 * JOULE}, {.energy_uj = 3 * JOULE}};
    hg_settlement settlement = {
        .tenant = "ada", .started_us = NOON_US, .share_count = 2, .shares = shares, .estimated_uj = 6 * JOULE};
    const hg_closing closing = {.settlement_count = 1, .settlements = &settlement};
    hg_tenants_settle(site.tenants, &closing);
    expect_wait("insufficient_quota", 3600, true);
    settlement.is_final = true;
    hg_tenants_settle(site.tenants, &closing);
    spend(JOULE - 1);

    one = begin();
    site.now_us += HG_HOUR_US + 1;
    one.on_charged(&one, 10 * JOULE);
    hg_caller_release(one.caller);
    hg_tenants_settle(site.tenants, &closing);
    expect_wait("insufficient_quota", 3600, true);
}

/* Requests of one size are each reserved in full, so at most one passes the quota. */
static void however_requests_interleave_the_quota_is_used_up_and_barely_passed(void **state) {
    (void)state;
    enum { SLOTS = 16, SLICES = 4, SLICE_UJ = 30000, QUOTA_UJ = 10 * JOULE };
    start(ADA "joules = 10/day\n");
    for (uint64_t seed = 0; seed < 20; seed++, site.now_us += HG_DAY_US) {
        hg_request requests[SLOTS] = {0};
        int slices[SLOTS] = {0};
        int64_t used_uj = SLICES * SLICE_UJ;
        spend(used_uj);
        for (uint64_t turn = 0; turn < 3000; turn++) {
            const size_t at = hg_mix_bits(seed << 32 | turn) % SLOTS;
            if (!requests[at].caller) {
                requests[at] = try_begin();
                continue;
            }
            requests[at].on_charged(&requests[at], SLICE_UJ);
            used_uj += SLICE_UJ;
            if (++slices[at] % SLICES) continue;
            hg_caller_release(requests[at].caller);
            requests[at].caller = NULL;
        }
        assert_in_range(used_uj, QUOTA_UJ, QUOTA_UJ + SLICES * SLICE_UJ - 1);
    }
}

static void a_reload_keeps_callers_and_counts(void **state) {
    (void)state;
    start(ADA);
    reload(ADA "models = a*\nweight = 3\nshare_batches = no\nmax_resident = 1K\n");
    hg_request old = begin();
    old.on_charged(&old, 5 * JOULE);
    reload(STAFF);
    reload(ADA "concurrency = 1\nmodels = b\n");
    expect_wait("concurrency_limit_exceeded", 1, false);
    expect_direct(HG_FOR_TENANTS, ADA_KEY, "429 concurrency_limit_exceeded");
    assert_true(hg_caller_may_use(old.caller, "ab") && !hg_caller_may_use(old.caller, "b"));
    assert_true(old.weight == 3 && old.keeps_apart && hg_caller_max_resident_bytes(old.caller) == 1024);
    assert_string_equal(old.share, "ada");
    hg_caller_release(old.caller);
    spend(0);
    reload(ADA "joules = 5/month\n");
    scratch_write(site.folder, "tenants.ini", ADA);
    assert_false(hg_tenants_reload(site.tenants));
    expect_wait("insufficient_quota", 30 * 86400 + 12 * 3600, true);
}

/* In the L2 measure, high is under 0.05, which is balanced, and economy is over 0.1. */
static void a_budget_is_tightened_but_never_loosened_against_a_request(void **state) {
    (void)state;
    static const char *const cases[][4] = {
        /* the tenant's settings, the request's budget, the model's, and the outcome */
        {"budget = high", NULL, "economy", "high"},
        {"budget = high", "economy", "exact", "economy"},
        {"max_budget = balanced", "economy", "exact", "balanced"},
        {"max_budget = balanced", "0.04", "exact", "0.04"},
        {"max_budget = 0.1", NULL, "economy", "0.1"},
        {"max_budget = exact", NULL, "high", "exact"},
        {"min_budget = balanced", NULL, "exact", "balanced"},
        {"min_budget = balanced", "0.05", "exact", "0.05"},
        {"min_budget = balanced", "high", "economy", "refused"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        char sections[256];
        snprintf(sections, sizeof sections, ADA "%s\n", cases[i][0]);
        start(sections);
        hg_request request = begin();
        hg_error err;
        expect_ok(hg_budget_parse(cases[i][1] ? cases[i][1] : cases[i][2], &request.budget, &err), &err);
        const hg_status status =
            hg_budget_range_apply(request.budgets, HG_MEASURE_L2, cases[i][1], &request.budget, &err);
        assert_string_equal(status == HG_OK ? hg_budget_format(request.budget).text : "refused", cases[i][3]);
        hg_caller_release(request.caller);
    }
}

static void a_tenant_has_few_reports_at_once(void **state) {
    (void)state;
    start(ADA);
    hg_caller *callers[5];
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < HG_COUNT(callers); i++)
            assert_int_equal(hg_caller_begin_report(callers[i] = admit(HG_FOR_TENANTS, ADA_KEY, "11.0.0.1", NULL)),
                             i < 4);
        for (size_t i = 0; i < HG_COUNT(callers); i++) hg_caller_release(callers[i]);
    }
}

static void each_period_s_use_comes_back_from_the_ledger(void **state) {
    (void)state;
    site.now_us = NOON_US + 3 * HG_DAY_US + 90 * HG_MINUTE_US + HG_SECOND_US; /* a Wednesday */
    const int64_t ages_us[] = {0, HG_MINUTE_US, HG_HOUR_US, HG_DAY_US, 3 * HG_DAY_US, 4 * HG_DAY_US, -40 * HG_DAY_US};
    book ledger;
    open_book(&ledger, site.folder, (hg_ledger_options){.lock_wait_ms = 60000});
    for (size_t i = 0; i <= HG_COUNT(ages_us); i++) {
        const hg_ledger_row row = i < HG_COUNT(ages_us) ? metered("ada", site.now_us - ages_us[i], JOULE << i)
                                                        : metered("bob", site.now_us + 1, 1);
        append(&ledger, row);
        settle(&ledger, &row);
    }
    flush(&ledger);
    start(ADA "requests = 9/minute, 9/month\njoules = 99/min, 99/h, 99/day, 99/week, 31/month\n");
    hg_error err;
    expect_ok(hg_tenants_open_books(site.tenants, ledger.ledger, ledger.path.text, NULL, &err), &err);
    for (int i = 0; i < 3; i++) expect_direct(HG_FOR_WORK, ADA_KEY, "429 insufficient_quota");
    hg_ledger_close(ledger.ledger);
    expect_rows(ledger.path.text, "SELECT tenant FROM events WHERE kind = 'quota_spent'", "ada");

    hg_arena arena = {0};
    hg_text text = {.arena = &arena, .err = &err};
    hg_caller *caller = admit(HG_FOR_TENANTS, ADA_KEY, "11.0.0.1", NULL);
    hg_caller_print_usage(caller, &text);
    hg_caller_release(caller);
    hg_text_add(&text, "", 1);
#define QUOTA(of, period, limit, used, end)                                                                            \
    "{\"of\":\"" of "\",\"period\":\"" period "\",\"limit\":" #limit ",\"used\":" #used ",\"resets_at\":\"2099-" end   \
    ":00Z\"}"
    /* clang-format off */
    assert_string_equal(text.data,
        "{\"tenants\":[{\"name\":\"ada\",\"weight\":1,\"in_flight\":1,\"reserved_joules\":0,\"quotas\":["
        QUOTA("requests", "minute", 9, 1, "03-04T13:31") "," QUOTA("joules", "minute", 99, 1, "03-04T13:31") ","
        QUOTA("joules", "hour", 99, 3, "03-04T14:00") "," QUOTA("joules", "day", 99, 7, "03-05T00:00") ","
        QUOTA("joules", "week", 99, 15, "03-09T00:00") "," QUOTA("requests", "month", 9, 5, "04-01T00:00") ","
        QUOTA("joules", "month", 31, 31, "04-01T00:00") "]}]}");
    /* clang-format on */
    hg_arena_fini(&arena);
}

#define SITE_TEST(name) cmocka_unit_test_setup_teardown(name, create, destroy)

int main(void) {
    const struct CMUnitTest tests[] = {
        SITE_TEST(each_role_has_its_own_routes),
        SITE_TEST(a_gateway_names_tenants_and_nobody_else),
        SITE_TEST(a_server_is_open_only_until_it_has_had_a_key),
        SITE_TEST(strangers_give_way_only_when_they_have_nothing_to_gain),
        SITE_TEST(requests_are_counted_by_the_calendar),
        cmocka_unit_test(months_and_weeks_have_their_real_ends),
        SITE_TEST(joules_are_reserved_charged_and_corrected),
        SITE_TEST(however_requests_interleave_the_quota_is_used_up_and_barely_passed),
        SITE_TEST(a_reload_keeps_callers_and_counts),
        SITE_TEST(a_budget_is_tightened_but_never_loosened_against_a_request),
        SITE_TEST(a_tenant_has_few_reports_at_once),
        SITE_TEST(each_period_s_use_comes_back_from_the_ledger),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
