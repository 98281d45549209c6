/* Masks, refusals and limits. tests/interop judges what is written by the `jsonschema` package. */
#include <math.h>

#include "models/text/tokenizer/characters.h"
#include "tests/check.h"
#include "tests/models/text/grammar/walk.h"

typedef struct {
    hg_tokenizer *tokenizer;
    hg_token_index *index;
    walker walk;
    hg_memory_budget budget;
    hg_arena arena;
    hg_error err;
} rig;

static int set_up(void **state) {
    rig *r = *state = calloc(1, sizeof *r);
    if (!r) return 1;
    expect_ok(walk_tokenizer_create(NULL, &r->tokenizer, &r->err), &r->err);
    expect_ok(hg_token_index_create(r->tokenizer, NULL, &r->index, &r->err), &r->err);
    r->walk = (walker){r->tokenizer, r->index, NULL, 1};
    r->budget.limit_bytes = 200 << 20;
    r->arena.budget = &r->budget;
    return 0;
}

static int tear_down(void **state) {
    rig *r = *state;
    hg_arena_fini(&r->arena);
    assert_int_equal(hg_memory_used_bytes(&r->budget), 0);
    hg_token_index_destroy(r->index);
    hg_tokenizer_destroy(r->tokenizer);
    free(r);
    return 0;
}

/* The schema is written with ' for ". */
static hg_status compile(rig *r, const char *text) {
    char *copy = text ? hg_arena_text(&r->arena, text, strlen(text), &r->err) : NULL;
    for (char *at = copy; at && (at = strchr(at, '\''));) *at = '"';
    json_t *schema = copy ? json_loads(copy, 0, NULL) : NULL;
    assert_true(schema || !text);
    const hg_status status = hg_grammar_from_schema(schema, &r->arena, &r->walk.grammar, &r->err);
    json_decref(schema);
    return status;
}

static bool fits(rig *r, hg_span text) {
    bool does_fit;
    expect_ok(walk_along(&r->walk, text, &r->arena, &does_fit, &r->err), &r->err);
    return does_fit;
}

static void only_json_objects_fit_no_schema(void **state) {
    rig *r = *state;
    expect_ok(compile(r, NULL), &r->err);
    assert_true(fits(r, hg_span_of(" {\n\t\"\\ud83d\\uDE00\\/\": [-0.5E+3, {}, \"\xe2\x82\xac\"]\n}")));
    static const char *const others[] = {"[]",
                                         "{",
                                         "{} ",
                                         "{\n\n}",
                                         "{\"a\":01}",
                                         "{\"a\":1.}",
                                         "{\"a\":1,}",
                                         "{\"\\ud83d\":1}",
                                         "{\"\\ude00\":1}",
                                         "{\"\n\":1}",
                                         "{\"\\x\":1}",
                                         "{\"<s>\":1}",
                                         "{\"a\":123456789012345678901}",
                                         "{\"a\":1e999}"};
    for (size_t i = 0; i < HG_COUNT(others); i++) assert_false(fits(r, hg_span_of(others[i])));
}

/* The first 256 ids are the bytes. */
static hg_matcher *matcher_after(rig *r, const char *text) {
    hg_matcher *matcher;
    expect_ok(hg_matcher_create(r->walk.grammar, r->index, &r->budget, &matcher, &r->err), &r->err);
    for (; *text; text++) expect_ok(hg_matcher_accept(matcher, (uint8_t)*text, &r->err), &r->err);
    return matcher;
}

static void a_mask_leaves_just_the_tokens_that_can_be_taken(void **state) {
    rig *r = *state;
    expect_ok(compile(r, "{'items': {'anyOf': [{'maxLength': 34}, {'pattern': '^a*$'}]}}"), &r->err);
    const char text[] = "[\"\xe2\x82\xac\\n a string that is at its limit!\", 10]";
    const int32_t size = hg_tokenizer_size(r->tokenizer), count = size + 100;
    for (size_t bytes = 0; bytes < sizeof text; bytes++) {
        const char *start = hg_arena_text(&r->arena, text, bytes, &r->err);
        float *logits = hg_arena_array(&r->arena, count, sizeof *logits, &r->err);
        hg_matcher *matcher = matcher_after(r, start);
        expect_ok(hg_matcher_mask(matcher, logits, count, &r->err), &r->err);
        for (int32_t id = 0; id < count; id++) {
            assert_int_equal(hg_matcher_accept(matcher, id, &r->err), logits[id] == 0 ? HG_OK : HG_INVALID);
            if (isinf(logits[id])) continue;
            hg_matcher_destroy(matcher);
            matcher = matcher_after(r, start);
        }
        hg_matcher_destroy(matcher);
    }
}

static void what_cannot_be_enforced_is_refused_by_name(void **state) {
    rig *r = *state;
    static const char *const cases[][2] = {
        {"{'properties': {'a': {'items': {'uniqueItems': true}}}}", "\"uniqueItems\" at #/properties/a/items"},
        {"{'anyOf': [{}, {'if': {}}]}", "\"if\" at #/anyOf/1"},
        {"{'not': {'type': 'null'}}", "\"not\""},
        {"{'oneOf': [{'type': 'integer'}, {'type': 'number'}]}", "\"oneOf\""},
        {"{'format': 'colour'}", "\"colour\""},
        {"{'pattern': '(a)\\\\1'}", "\\1 cannot be enforced"},
        {"{'pattern': 'a(?=b)'}", "lookahead"},
        {"{'multipleOf': 12345}", "\"multipleOf\""},
        {"{'$ref': 'other.json'}", "\"$ref\""},
        {"{'minProperties': 2}", "\"minProperties\""},
        {"{'const': [1], 'maxItems': 0}", "\"maxItems\""},
        {"{'pattern': '((a{99}){99}){99}'}", "repeats too often"},
        {"{'pattern': 'a.{30}$'}", "too complex"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++)
        expect_error(compile(r, cases[i][0]), HG_UNSUPPORTED, &r->err, cases[i][1]);
}

static void a_broken_or_hopeless_schema_is_invalid(void **state) {
    rig *r = *state;
    static const char *const cases[][2] = {
        {"{'type': 'text'}", "\"type\" at #"},
        {"{'maxLength': -1}", "\"maxLength\""},
        {"{'properties': {'a': 1}}", "#/properties/a"},
        {"{'$ref': '#/$defs/a'}", "leads to nothing"},
        {"{'pattern': '[a'}", "\"]\" is missing"},
        {"{'type': 'integer', 'minimum': 0.1, 'maximum': 0.9}", "no value fits"},
        {"{'type': 'string', 'pattern': '^(aa)*$', 'minLength': 3, 'maxLength': 3}", "no value fits"},
        {"{'type': 'object', 'properties': {'a': {'$ref': '#'}}, 'required': ['a']}", "no value fits"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++)
        expect_error(compile(r, cases[i][0]), HG_INVALID, &r->err, cases[i][1]);
}

/* Each bracket could be either alternative, and the states that are met would take far more than the budget. */
static void deep_ambiguity_is_followed_in_bounded_memory(void **state) {
    rig *r = *state;
    enum { DEPTH = 1500 };
    expect_ok(compile(r, "{'type': 'array', 'anyOf': [{'items': {'$ref': '#'}, 'maxItems': 1}, {'items': {'$ref': "
                         "'#'}, 'minItems': 1}]}"),
              &r->err);
    char text[2 * DEPTH];
    memset(text, '[', DEPTH);
    memset(text + DEPTH, ']', DEPTH);
    r->budget.limit_bytes = 12 << 20;
    assert_true(fits(r, (hg_span){text, sizeof text}));
    assert_false(fits(r, (hg_span){text, sizeof text - 1}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(only_json_objects_fit_no_schema, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_mask_leaves_just_the_tokens_that_can_be_taken, set_up, tear_down),
        cmocka_unit_test_setup_teardown(what_cannot_be_enforced_is_refused_by_name, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_broken_or_hopeless_schema_is_invalid, set_up, tear_down),
        cmocka_unit_test_setup_teardown(deep_ambiguity_is_followed_in_bounded_memory, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
