/* Refusals and limits. tests/interop compares what is rendered with Jinja2's. */
#include "models/text/jinja/jinja.h"
#include "models/text/tokenizer/characters.h"
#include "tests/check.h"

static hg_status render(hg_span source, size_t *bytes, hg_error *err) {
    hg_memory_budget budget = {.limit_bytes = 256 << 20};
    hg_arena arena = {.budget = &budget};
    json_t *variables = json_object();
    const hg_jinja *jinja;
    hg_span text = {0};
    hg_status status = hg_jinja_parse(source, &arena, &jinja, err);
    if (status == HG_OK) status = hg_jinja_render(jinja, variables, &arena, &text, err);
    *bytes = text.bytes;
    json_decref(variables);
    hg_arena_fini(&arena);
    assert_int_equal(hg_memory_used_bytes(&budget), 0);
    return status;
}

static void expect_refusal(const char *source, hg_status status, const char *message) {
    hg_error err;
    size_t bytes;
    expect_error(render(hg_span_of(source), &bytes, &err), status, &err, message);
}

static void what_we_lack_is_named_even_where_it_never_runs(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{% include 'a' %}", "the tag \"include\""},
        {"{% call f() %}{% endcall %}", "the tag \"call\""},
        {"{% for a in b recursive %}{% endfor %}", "a recursive loop"},
        {"{{ a | wordwrap }}", "the filter \"wordwrap\""},
        {"{{ a | map('wordwrap') }}", "the filter \"wordwrap\""},
        {"{{ a is escaped }}", "the test \"escaped\""},
        {"{{ a | selectattr('b', 'match', 'c') }}", "the test \"match\""},
        {"{{ a.zfill(2) }}", "the method \"zfill\""},
        {"{{ lipsum() }}", "the function \"lipsum\""},
        {"{% macro f() %}{{ varargs }}{% endmacro %}", "the macro variable \"varargs\""},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        char source[200], message[100];
        snprintf(source, sizeof source, "{# a\r\n#}{%% if false -%%}\n%s{%% endif %%}", cases[i][0]);
        snprintf(message, sizeof message, "line 3: %s", cases[i][1]);
        expect_refusal(source, HG_UNSUPPORTED, message);
    }
}

static void a_failure_says_where_and_why(void **state) {
    (void)state;
    expect_refusal("\n{{ 'a' + absent }}", HG_INVALID, "line 2: 'absent' is undefined");
    expect_refusal("{{ raise_exception('roles must ' ~ 'alternate') }}", HG_INVALID, "roles must alternate");
    expect_refusal("{% for a in b %}\n{% endif %}", HG_INVALID, "line 2: expected endfor before endif");
    expect_refusal("ab\xff", HG_INVALID, "UTF-8");
}

static void no_template_runs_away(void **state) {
    (void)state;
    expect_refusal("{% set r = 'a' * 999999 %}{% for a in range(99999) %}{{ 'b' in r }}{% endfor %}", HG_INVALID,
                   "steps");
    expect_refusal("{{ 'abc' * 99999999999 }}", HG_INVALID, "MiB");
    expect_refusal("{% set n = namespace(a='a') %}{% for i in range(99) %}{% set n.a = n.a ~ n.a %}{% endfor %}",
                   HG_INVALID, "MiB");
    expect_refusal("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", HG_INVALID, "deep");
    expect_refusal("{% set n = namespace(a=1) %}{% for i in range(999) %}{% set n.a = [n.a] %}{% endfor %}{{ n.a }}",
                   HG_INVALID, "deep");
    expect_refusal("{{ 2 ** 64 }}", HG_INVALID, "64 bits");
}

static void nesting_of_any_kind_is_limited(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"{{ ", "(", ")"},           {"{{ ", "-", ""},          {"{{ ", "not ", ""}, {"{{ ", "1 + ", ""},
        {"{{ ", "1 if 0 else ", ""}, {"{{ ", "a is eq [", "]"}, {"{{ ", "", "|d"},   {"{{ '' }}", "{% if 1 %}", ""}};
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        hg_error err;
        hg_arena arena = {0};
        hg_text source = {.arena = &arena, .err = &err};
        for (int part = 0; part < 3; part++) {
            for (int n = 0; n < (part ? 20000 : 1); n++) hg_text_add(&source, cases[i][part], strlen(cases[i][part]));
            if (part) hg_text_print(&source, "%s", part == 1 ? "1" : " }}");
        }
        size_t bytes;
        assert_int_not_equal(render(hg_text_span(&source), &bytes, &err), HG_OK);
        assert_non_null(strstr(err.text, "deep"));
        hg_arena_fini(&arena);
    }
}

static void a_text_built_piece_by_piece_takes_linear_memory(void **state) {
    (void)state;
    hg_error err;
    size_t bytes;
    const char *source =
        "{% set n = namespace(a='', b=[]) %}{% for i in range(50000) %}{% set n.a = n.a + 'x' * 99 + '.' %}"
        "{% set n.b = n.b + [i] %}{% endfor %}{{ n.a }}{{ n.b[-1] }}";
    expect_ok(render(hg_span_of(source), &bytes, &err), &err);
    assert_int_equal(bytes, 50000 * 100 + strlen("49999"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_we_lack_is_named_even_where_it_never_runs),
        cmocka_unit_test(a_failure_says_where_and_why),
        cmocka_unit_test(no_template_runs_away),
        cmocka_unit_test(nesting_of_any_kind_is_limited),
        cmocka_unit_test(a_text_built_piece_by_piece_takes_linear_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
