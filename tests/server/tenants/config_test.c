/* Reading the config file. */
#include "server/tenants/config.h"

#include "base/wire/text.h"
#include "tests/scratch.h"
#include "tests/server/tenants/keys.h"
#include "tests/support/files.h"

static const char whole[] = "# Who may call\n"
                            "[server]\n"
                            "gateway = 10.0.0.0/8, ::1 unix\n"
                            "tenant_header = X-Team ; set by the gateway\n"
                            "unknown_tenants = default\n"
                            "price_per_kwh = 0.25\n"
                            "currency = EUR\n"
                            "co2_per_kwh = 380\n"
                            "\n"
                            "[model net]\n"
                            "budget = high\n"
                            "[tenant default]\n"
                            "[ tenant  a name that is longer than the fifty bytes of inih, é ] # spaces inside stay\n"
                            "  " ADA_LINE "\t" BOB_LINE "  models = a, b*\n"
                            "  models: c\n"
                            "  weight = 2.5\n"
                            "  budget = balanced\n"
                            "  min_budget = high\n"
                            "  max_budget = 0.5\n"
                            "  share_batches = No\n"
                            "  concurrency = 7\n"
                            "  requests = 20/s, 5e3 / day\n"
                            "  joules = 0.5/second,2 kWh/month\n"
                            "  joules = 3kJ/week\n"
                            "  max_body = 4M\n"
                            "  max_resident = 1G\n"
                            "[operator watcher]\n" WATCHER_LINE "[admin boss]\n" BOSS_LINE "[end]\n"
                            "; of the file\n";

static const hg_party *owner_of(const hg_config *config, const char *key) {
    const hg_key_hash hash = hg_key_hash_of(key);
    return hg_config_find_key(config, &hash);
}

static void expect_whole(const char *text, size_t bytes) {
    hg_config config;
    hg_error err;
    expect_ok(hg_config_parse(&config, text, bytes, &err), &err);
    assert_int_equal(config.gateway_count, 3);
    assert_string_equal(config.tenant_header, "X-Team");
    assert_int_equal(config.unknown_tenants, HG_UNKNOWN_DEFAULT);
    assert_true(config.factors.price_per_kwh == 0.25 && config.factors.co2_g_per_kwh == 380);
    assert_string_equal(config.factors.currency, "EUR");
    assert_string_equal(hg_model_setting_for(config.model_budgets, "net"), "high");
    assert_int_equal(config.party_count, 4);
    assert_true(hg_config_find_name(&config, "default")->weight == 1);
    assert_int_equal(owner_of(&config, WATCHER_KEY)->role, HG_ROLE_OPERATOR);
    assert_int_equal(owner_of(&config, BOSS_KEY)->role, HG_ROLE_ADMIN);
    assert_null(owner_of(&config, ADA_KEY " "));

    const hg_party *ada = owner_of(&config, ADA_KEY);
    assert_ptr_equal(ada, owner_of(&config, BOB_KEY));
    assert_string_equal(ada->name, "a name that is longer than the fifty bytes of inih, é");
    assert_string_equal(ada->models->text, "c");
    assert_string_equal(ada->models->next->text, "b*");
    assert_true(ada->weight == 2.5 && ada->shares_no_batch && ada->budgets.most.number == 0.5);
    assert_true(ada->budgets.usual.level == HG_BUDGET_BALANCED && ada->budgets.least.level == HG_BUDGET_HIGH);
    const hg_quota_limits limits = {7, {20, 0, 0, 5000}, {500000, 0, 0, 0, 3000000000, 7200000000000}};
    assert_memory_equal(&ada->limits, &limits, sizeof limits);
    assert_true(ada->max_body_bytes == 4194304 && ada->max_resident_bytes == 1073741824);
    hg_config_fini(&config);
}

static void every_setting_is_read_however_the_file_was_saved(void **state) {
    (void)state;
    expect_whole(whole, strlen(whole));
    expect_whole(whole, strstr(whole, "[end]") + strlen("[end]") - whole);
    hg_arena arena = {0};
    hg_text text = {.arena = &arena, .err = &(hg_error){""}};
    hg_text_print(&text, "\xef\xbb\xbf");
    for (const char *at = strstr(whole, "[server]"); *at; at++) {
        if (*at == '\n') hg_text_print(&text, " \r");
        hg_text_print(&text, "%c%*s", *at, *at == '=' ? 70000 : 0, "");
    }
    expect_whole(text.data, text.bytes);
    hg_arena_fini(&arena);
}

static void a_file_that_is_cut_anywhere_is_refused(void **state) {
    (void)state;
    const size_t needed_bytes = strstr(whole, "[end]") + strlen("[end]") - whole;
    for (size_t bytes = 0; bytes < needed_bytes; bytes++) {
        hg_config config;
        hg_error err;
        if (hg_config_parse(&config, whole, bytes, &err) != HG_INVALID) fail_msg("%zu bytes were taken", bytes);
        hg_config_fini(&config);
    }
}

static void expect_refused(const char *text, size_t bytes, const char *words) {
    hg_config config;
    hg_error err = {""};
    if (hg_config_parse(&config, text, bytes, &err) != HG_INVALID || !strstr(err.text, words) ||
        strstr(err.text, "0123456789"))
        fail_msg("%s gave \"%s\", not \"%s\"", text, err.text, words);
    hg_config_fini(&config);
}

#define SECRET "hg-0123456789abcdef0123456789abcdef0123456789abcdef"
#define A "[tenant a]\n"

static void a_mistake_is_named_with_its_line_but_never_with_a_key(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "it is empty"},
        {"\xef\xbb\xbf", "it is empty"},
        {A, "it has no [end], so it may be half saved"},
        {"[end]\n" A, "line 2: only comments may follow [end]"},
        {"\n\n[tenants a]\n[end]", "line 3: there is no section [tenants a]"},
        {"[server one]\n[end]", "line 1: there is no section"},
        {"[]\n[end]", "line 1: there is no section"},
        {"[tenant]\n[end]", "line 1: expected a name, as in [tenant NAME]"},
        {"[tenant a\n[end]", "line 1: expected the heading to end with ]"},
        {"[tenant a\xff]\n[end]", "line 1: the name has a control character, or is not UTF-8"},
        {"weight = 1\n[end]", "line 1: a setting needs a heading"},
        {A "wieght = 1\n[end]", "line 2: this section has no setting 'wieght'; it has: key, models, weight,"},
        {"[operator a]\nweight = 1\n[end]", "line 2: this section has no setting 'weight'; it has: key"},
        {A "= [tenant b]\n[end]", "line 2: this section has no setting ''"},
        {A SECRET "\n[end]", "line 2: expected NAME = VALUE"},
        {A SECRET " = a\n[end]", "line 2: this section has no setting"},
        {A "key = " SECRET "\n[end]", "line 2: key: expected sha256: and 64 hex digits"},
        {A "key = sha256:0123456789\n[end]", "line 2: key: expected sha256:"},
        {"\r\r\n\n[tenant \"a\"]\r[end]", "line 4: a name takes no quotes"},
        {A "models = 'a'\n[end]", "line 2: models: a value takes no quotes"},
        {A "models = ,\n[end]", "line 2: models: it needs a value"},
        {A "weight = 1\nweight = 2\n[end]", "line 3: weight: it is given twice"},
        {A "weight = 0\n[end]", "weight: expected a number from 0.001 to 1000"},
        {A "weight = nan\n[end]", "weight: expected a number"},
        {A "concurrency = 0\n[end]", "concurrency: expected a whole number"},
        {A "requests = 10\n[end]", "requests: expected amounts"},
        {A "requests = 1,000/day\n[end]", "requests: expected amounts"},
        {A "requests = 1.5/s\n[end]", "requests: expected amounts"},
        {A "requests = 5/m\n[end]", "requests: expected amounts"},
        {A "requests = 5/s,\n[end]", "requests: expected amounts"},
        {A "requests = 5/s 6/h\n[end]", "requests: expected amounts"},
        {A "requests = 5/s\nrequests = 6/second\n[end]", "line 3: requests: a limit for a second is given twice"},
        {A "joules = 0/day\n[end]", "joules: expected amounts above 0"},
        {A "joules = 1e300/day\n[end]", "joules: expected amounts"},
        {A "joules = 5 mJ/day\n[end]", "joules: expected amounts"},
        {A "share_batches = never\n[end]", "share_batches: expected yes or no"},
        {A "budget = economy\nmax_budget = high\n[end]", "line 1: [tenant a]: expected min_budget <= budget"},
        {A "min_budget = 0.2\nmax_budget = 0.1\n[end]", "expected min_budget <= budget <= max_budget"},
        {A "[tenant b]\n[admin a]\n" ADA_LINE "[end]", "line 3: line 1 has the same name"},
        {A ADA_LINE "[tenant b]\n" ADA_LINE "[end]", "line 4: line 2 has the same key"},
        {"[admin a]\n[end]", "line 1: [admin a]: it needs a key"},
        {"[admin default]\n" ADA_LINE "[end]", "that name is a tenant's"},
        {"[server]\n[server]\n[end]", "line 2: [server] is given twice"},
        {"[server]\ngateway = nginx\n[end]", "line 2: gateway: expected an address"},
        {"[server]\ntenant_header = X-Team:\n[end]", "tenant_header: expected the name of a header"},
        {"[server]\nprice_per_kwh = 0,25\n[end]", "price_per_kwh: expected a number"},
        {"[server]\nunknown_tenants = default\n[end]", "needs a section [tenant default]"},
        {"[model m]\nbudget = high\n[model m]\nbudget = high\n[end]", "[model m] is given twice"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) expect_refused(cases[i][0], strlen(cases[i][0]), cases[i][1]);
    expect_refused("[\0e\0n\0d\0]\0", 10, "NUL bytes");
}

static void the_manual_s_file_is_sound_and_a_failure_names_its_path(void **state) {
    char *manual = test_file_read(MANUAL, NULL), *start = strstr(manual, "```ini\n") + strlen("```ini\n");
    const scratch_path path = scratch_join(*state, "a.ini");
    hg_config config;
    hg_error err;
    assert_int_equal(hg_config_load(&config, path.text, &err), HG_IO);
    assert_non_null(strstr(err.text, "a.ini: No such file"));
    assert_int_equal(hg_config_load(&config, *state, &err), HG_INVALID);
    test_file_write(path.text, start, strstr(start, "```") - start);
    expect_ok(hg_config_load(&config, path.text, &err), &err);
    assert_int_equal(config.key_count, 2);
    hg_config_fini(&config);
    free(manual);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_setting_is_read_however_the_file_was_saved),
        cmocka_unit_test(a_file_that_is_cut_anywhere_is_refused),
        cmocka_unit_test(a_mistake_is_named_with_its_line_but_never_with_a_key),
        scratch_test(the_manual_s_file_is_sound_and_a_failure_names_its_path),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
