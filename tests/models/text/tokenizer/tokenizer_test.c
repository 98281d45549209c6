/* Tiny tokenizers, whose answers can be worked out by hand. tests/interop compares real ones with `tokenizers`. */
#include <pthread.h>

#include "models/text/tokenizer/characters.h"
#include "tests/check.h"
#include "tests/models/allocation/failing.h"

#define IDS(...) (const int32_t[]){__VA_ARGS__}, HG_COUNT(((const int32_t[]){__VA_ARGS__}))
#define BROKEN "\xef\xbf\xbd"

enum { BYTE_LEVEL, BYTE_FALLBACK, WORDPIECE, UNIGRAM, KINDS };
static const char *const paths[KINDS] = {SAMPLES "byte_level.json", SAMPLES "byte_fallback.json",
                                         SAMPLES "wordpiece.json", SAMPLES "unigram.json"};

typedef struct {
    hg_tokenizer *tokenizers[KINDS];
    hg_arena arena;
    hg_error err;
} rig;

static int set_up(void **state) {
    rig *r = *state = calloc(1, sizeof *r);
    for (int kind = 0; r && kind < KINDS; kind++)
        expect_ok(hg_tokenizer_load(paths[kind], NULL, &r->tokenizers[kind], &r->err), &r->err);
    return !r;
}

static int tear_down(void **state) {
    rig *r = *state;
    for (int kind = 0; kind < KINDS; kind++) hg_tokenizer_destroy(r->tokenizers[kind]);
    hg_arena_fini(&r->arena);
    free(r);
    return 0;
}

static hg_encode_request plain(const char *text) {
    return (hg_encode_request){.text = hg_span_of(text), .omits_template = true};
}

static hg_encoding encode(rig *r, int kind, hg_encode_request request) {
    hg_encoding encoding;
    expect_ok(hg_tokenizer_encode(r->tokenizers[kind], &request, &r->arena, &encoding, &r->err), &r->err);
    return encoding;
}

static void expect_ids(hg_encoding encoding, const int32_t *ids, size_t count) {
    assert_int_equal(encoding.count, count);
    for (size_t i = 0; i < count; i++) assert_int_equal(encoding.ids[i], ids[i]);
}

static void expect_span(hg_span span, const char *wanted) {
    assert_int_equal(span.bytes, strlen(wanted));
    assert_memory_equal(span.data, wanted, span.bytes);
}

/* `wanted` has a '|' after the piece of each token. */
static void expect_pieces(rig *r, hg_token_stream stream, const int32_t *ids, size_t count, const char *wanted) {
    hg_text out = {.arena = &r->arena, .err = &r->err};
    for (size_t i = 0; i < count; i++) {
        expect_ok(hg_token_stream_push(&stream, ids[i], &out), &r->err);
        hg_text_print(&out, "|");
    }
    expect_ok(hg_token_stream_finish(&stream, &out), &r->err);
    expect_span(hg_text_span(&out), wanted);
}

static void merges_go_by_rank_then_from_the_left(void **state) {
    expect_ids(encode(*state, BYTE_LEVEL, plain("abc aaa")), IDS(0, 4, 3, 6, 0));
    expect_ids(encode(*state, BYTE_LEVEL, plain("e\xcc\x81 a")), IDS(8, 9, 7));
    expect_ids(encode(*state, BYTE_FALLBACK, plain("a €xya")), IDS(7, 5, 2, 3, 4, 0, 6));
}

static void wordpiece_takes_the_longest_or_gives_up(void **state) {
    expect_ids(encode(*state, WORDPIECE, plain("ABbc.É\tabx")), IDS(4, 5, 6, 7, 8, 0));
    expect_ids(encode(*state, WORDPIECE, plain("acccccccc accccccc")), IDS(0, 3, 6, 6, 6, 6, 6, 6, 6));
}

static void unigram_takes_the_best_sum(void **state) {
    expect_ids(encode(*state, UNIGRAM, plain("Ab a xyb")), IDS(1, 5, 4, 1, 0, 3));
}

static void added_tokens_heed_their_flags(void **state) {
    expect_ids(encode(*state, BYTE_LEVEL, plain("a  <m> a<end> a")), IDS(0, 13, 0, 12, 7));
    expect_ids(encode(*state, WORDPIECE, plain("a[CLS] [CLS]")), IDS(3, 0, 0, 0, 1));
    hg_encode_request request = plain("a<end><m>");
    request.ignores_special = true;
    expect_ids(encode(*state, BYTE_LEVEL, request), IDS(0, 13));
}

static void only_truncation_that_is_asked_for_applies(void **state) {
    rig *r = *state;
    hg_encode_request request = {.text = hg_span_of("a ab e ."), .pair = hg_span_of("e a")};
    hg_encoding encoding = encode(r, WORDPIECE, request);
    expect_ids(encoding, IDS(1, 3, 4, 8, 7, 2, 8, 3, 2));
    assert_memory_equal(encoding.type_ids, "\0\0\0\0\0\0\1\1\1", encoding.count);
    request.truncate_to = 6;
    encoding = encode(r, WORDPIECE, request);
    expect_ids(encoding, IDS(1, 3, 4, 2, 8, 2));
    assert_int_equal(encoding.truncated_count, 3);
    request.truncates_start = true;
    expect_ids(encode(r, WORDPIECE, request), IDS(1, 8, 7, 2, 3, 2));
    request.truncate_to = 2;
    expect_error(hg_tokenizer_encode(r->tokenizers[WORDPIECE], &request, &r->arena, &encoding, &r->err), HG_INVALID,
                 &r->err, "adds 3");
}

static void broken_utf8_is_refused_with_its_offset(void **state) {
    rig *r = *state;
    static const char *const texts[] = {"é\x80", "ab\xe2\x82", "ab\xc0\xaf", "ab\xed\xa0\x80", "ab\xf4\x90\x80\x80"};
    for (size_t i = 0; i < 2 * HG_COUNT(texts); i++) {
        hg_encode_request request = plain("");
        *(i % 2 ? &request.pair : &request.text) = hg_span_of(texts[i / 2]);
        hg_encoding encoding;
        expect_error(hg_tokenizer_encode(r->tokenizers[UNIGRAM], &request, &r->arena, &encoding, &r->err), HG_INVALID,
                     &r->err, i % 2 ? "second text: not UTF-8 at byte 2" : "not UTF-8 at byte 2");
    }
}

static void a_stream_gives_whole_characters(void **state) {
    rig *r = *state;
    hg_token_stream stream = {.tokenizer = r->tokenizers[BYTE_LEVEL]};
    expect_pieces(r, stream, IDS(7, 8, 9, 12), " a||é|<end>|");
    expect_pieces(r, stream, IDS(10, 11, 0, 9, 8), "||" BROKEN "a|" BROKEN "||" BROKEN);
    stream = (hg_token_stream){.tokenizer = r->tokenizers[BYTE_FALLBACK], .skips_special = true};
    expect_pieces(r, stream, IDS(1, 5, 7, 2, 3, 4, 2, 3, 7), "|| a|||€|||" BROKEN BROKEN " a|");
}

static void only_the_start_of_a_text_loses_its_space(void **state) {
    rig *r = *state;
    static const int32_t words[KINDS] = {[BYTE_FALLBACK] = 7, [WORDPIECE] = 3, [UNIGRAM] = 4};
    for (int kind = BYTE_FALLBACK; kind < KINDS; kind++) {
        hg_token_stream stream = {.tokenizer = r->tokenizers[kind]};
        expect_pieces(r, stream, IDS(words[kind], words[kind]), "a| a|");
        stream.is_continuation = true;
        expect_pieces(r, stream, IDS(words[kind]), " a|");
    }
}

static void tokens_can_be_looked_up(void **state) {
    rig *r = *state;
    const hg_tokenizer *tokenizer = r->tokenizers[BYTE_LEVEL];
    assert_int_equal(hg_tokenizer_size(tokenizer), 14);
    assert_int_equal(hg_tokenizer_find(tokenizer, hg_span_of("<end>")), 12);
    assert_int_equal(hg_tokenizer_find(tokenizer, hg_span_of("Ġa")), 7);
    assert_int_equal(hg_tokenizer_find(tokenizer, hg_span_of("<en")), -1);
    assert_true(hg_tokenizer_is_special(tokenizer, 12) && !hg_tokenizer_is_special(tokenizer, 13));
    expect_span(hg_tokenizer_bytes(tokenizer, 8), "\xc3");
    expect_span(hg_tokenizer_bytes(r->tokenizers[BYTE_FALLBACK], 3), "\x82");
    expect_span(hg_tokenizer_bytes(r->tokenizers[WORDPIECE], 5), "b");
    assert_null(hg_tokenizer_bytes(tokenizer, -1).data);
    hg_text out = {.arena = &r->arena, .err = &r->err};
    expect_error(hg_tokenizer_decode(tokenizer, IDS(0, 14), false, &out), HG_INVALID, &r->err, "id 14");
}

#define BPE(fields) "{\"model\":{\"vocab\":{\"a\":0},\"merges\":[]" fields "}}"
#define WITH(key, value) "{\"" key "\":" value ",\"model\":{\"vocab\":{\"a\":0},\"merges\":[]}}"
#define SPLIT(regex) WITH("pre_tokenizer", "{\"type\":\"Split\",\"pattern\":{\"Regex\":\"" regex "\"}}")

static void a_load_error_names_its_cause(void **state) {
    rig *r = *state;
    static const struct {
        const char *json;
        hg_status status;
        const char *words;
    } cases[] = {
        {"{\"model\":", HG_INVALID, "broken JSON"},
        {"[]", HG_INVALID, "no tokenizer.json"},
        {WITH("version", "\"2.0\""), HG_UNSUPPORTED, "2.0"},
        {BPE(",\"type\":\"WordLevel\""), HG_UNSUPPORTED, "model: WordLevel"},
        {BPE(",\"dropout\":0.1"), HG_UNSUPPORTED, "dropout"},
        {BPE(",\"end_of_word_suffix\":\"</w>\""), HG_UNSUPPORTED, "end_of_word_suffix"},
        {BPE(",\"unk_token\":\"?\""), HG_INVALID, "unk_token \"?\""},
        {BPE(",\"fuse_unk\":1"), HG_INVALID, "\"fuse_unk\" must be true or false"},
        {"{\"model\":{\"vocab\":{\"a\":0},\"merges\":[\"a a\"]}}", HG_INVALID, "merge 1"},
        {"{\"model\":{\"vocab\":{\"a\":0,\"b\":0},\"merges\":[]}}", HG_INVALID, "two tokens have the id 0"},
        {"{\"model\":{\"vocab\":{\"a\":-1},\"merges\":[]}}", HG_INVALID, "the token \"a\""},
        {"{\"model\":{\"vocab\":[[\"a\",NaN]],\"unk_id\":0}}", HG_INVALID, "not finite"},
        {"{\"model\":{\"vocab\":[[\"a\",0]],\"unk_id\":1}}", HG_INVALID, "unk_id"},
        {WITH("normalizer", "{\"type\":\"Nmt\"}"), HG_UNSUPPORTED, "normalizer: Nmt"},
        {WITH("normalizer", "{\"type\":\"Precompiled\",\"precompiled_charsmap\":\"/wAAAAAA\"}"), HG_INVALID, "short"},
        {WITH("pre_tokenizer", "{\"type\":\"UnicodeScripts\"}"), HG_UNSUPPORTED, "pre_tokenizer: UnicodeScripts"},
        {WITH("decoder", "{\"type\":\"CTC\"}"), HG_UNSUPPORTED, "decoder: CTC"},
        {WITH("decoder", "{\"type\":\"Strip\"}"), HG_UNSUPPORTED, "Strip: not supported at this place"},
        {WITH("post_processor", "{\"type\":\"BertProcessing\",\"cls\":[\"x\",1]}"), HG_INVALID, "from 0 to 0"},
        {SPLIT("a\\\\h"), HG_UNSUPPORTED, "\\h at byte 1"},
        {SPLIT("[a[b]]"), HG_UNSUPPORTED, "[ at byte 2"},
        {SPLIT("a{1,2}+"), HG_UNSUPPORTED, "}+"},
        {SPLIT("(a"), HG_INVALID, "parenthesis"},
    };
    hg_tokenizer *tokenizer;
    for (size_t i = 0; i < HG_COUNT(cases); i++)
        expect_error(hg_tokenizer_parse(hg_span_of(cases[i].json), NULL, &tokenizer, &r->err), cases[i].status, &r->err,
                     cases[i].words);
    expect_error(hg_tokenizer_load(SAMPLES "absent.json", NULL, &tokenizer, &r->err), HG_NOT_FOUND, &r->err, "absent");
}

static hg_span repeat(rig *r, const char *unit, size_t times) {
    hg_text text = {.arena = &r->arena, .err = &r->err};
    while (times--) hg_text_add(&text, unit, strlen(unit));
    return hg_text_span(&text);
}

/* Quadratic work on any of these would outlast the test's time limit. */
static void a_megabyte_with_no_break_is_encoded(void **state) {
    enum { N = 1 << 20 };
    static const struct {
        int kind;
        const char *unit;
        size_t times, id_count;
    } cases[] = {
        {BYTE_LEVEL, "a", N, N / 2}, {BYTE_LEVEL, " ", N, N}, {BYTE_LEVEL, "\xcc\x81\xcc\xa3", N / 4, 0},
        {BYTE_FALLBACK, "a", N, N},  {WORDPIECE, "a", N, 1},  {UNIGRAM, "ab", N / 2, N / 2 + 1},
        {UNIGRAM, "x", N, 2},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        const hg_encode_request request = {repeat(*state, cases[i].unit, cases[i].times), .omits_template = true};
        assert_int_equal(encode(*state, cases[i].kind, request).count, cases[i].id_count);
        hg_encode_request limited = request;
        limited.gives_up_above = cases[i].id_count;
        assert_false(encode(*state, cases[i].kind, limited).has_given_up);
    }
}

/* The budget is far too small to encode either text. */
static void a_text_past_the_limit_is_given_up_early(void **state) {
    rig *r = *state;
    const hg_span texts[] = {repeat(r, "a", 1 << 20), repeat(r, "a ", 1 << 19)};
    for (size_t i = 0; i < HG_COUNT(texts); i++) {
        hg_arena arena = {.budget = &(hg_memory_budget){.limit_bytes = 5 << 20}};
        hg_encoding encoding;
        hg_encode_request request = {.text = texts[i], .gives_up_above = 100};
        expect_ok(hg_tokenizer_encode(r->tokenizers[BYTE_LEVEL], &request, &arena, &encoding, &r->err), &r->err);
        assert_true(encoding.has_given_up);
        request.gives_up_above = 0;
        assert_int_equal(hg_tokenizer_encode(r->tokenizers[BYTE_LEVEL], &request, &arena, &encoding, &r->err),
                         HG_NO_MEMORY);
        hg_arena_fini(&arena);
    }
}

static hg_status use_once(const char *path, hg_span text, hg_memory_budget *budget, hg_error *err) {
    hg_tokenizer *tokenizer;
    HG_TRY(hg_tokenizer_load(path, budget, &tokenizer, err));
    hg_arena arena = {.budget = budget};
    hg_encoding encoding;
    hg_text out = {.arena = &arena, .err = err};
    hg_status status = hg_tokenizer_encode(tokenizer, &(hg_encode_request){.text = text}, &arena, &encoding, err);
    if (status == HG_OK) status = hg_tokenizer_decode(tokenizer, encoding.ids, encoding.count, true, &out);
    hg_arena_fini(&arena);
    hg_tokenizer_destroy(tokenizer);
    return status;
}

static void any_allocation_may_fail(void **state) {
    rig *r = *state;
    const hg_span text = repeat(r, "ab é <m>a € ", 60);
    for (int kind = 0; kind < KINDS; kind++) {
        long refusals = 0;
        for (long nth = 1, has_failed = true; has_failed; nth++) {
            hg_memory_budget budget = {.limit_bytes = 1 << 20};
            fail_allocation(nth);
            const hg_status status = use_once(paths[kind], text, &budget, &r->err);
            has_failed = stop_failing();
            if (status != HG_NO_MEMORY || !has_failed) expect_ok(status, &r->err);
            refusals += status == HG_NO_MEMORY;
            assert_int_equal(hg_memory_used_bytes(&budget), 0);
        }
        assert_true(refusals > 50);
    }
    expect_error(use_once(paths[UNIGRAM], repeat(r, "a", 100000), &(hg_memory_budget){.limit_bytes = 1 << 20}, &r->err),
                 HG_NO_MEMORY, &r->err, "");
}

/* Returns NULL unless every answer is right. */
static void *encode_often(void *tokenizer) {
    bool is_right = true;
    for (int i = 0; is_right && i < 5000; i++) {
        const hg_encode_request request = plain("abc aaa");
        hg_arena arena = {0};
        hg_error err;
        hg_encoding encoding;
        is_right = hg_tokenizer_encode(tokenizer, &request, &arena, &encoding, &err) == HG_OK && encoding.count == 5 &&
                   memcmp(encoding.ids, (const int32_t[]){0, 4, 3, 6, 0}, 5 * sizeof(int32_t)) == 0;
        hg_arena_fini(&arena);
    }
    return is_right ? tokenizer : NULL;
}

static void threads_share_a_tokenizer(void **state) {
    rig *r = *state;
    pthread_t threads[4];
    for (size_t i = 0; i < HG_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, encode_often, r->tokenizers[BYTE_LEVEL]), 0);
    for (size_t i = 0; i < HG_COUNT(threads); i++) {
        void *result;
        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_non_null(result);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merges_go_by_rank_then_from_the_left),
        cmocka_unit_test(wordpiece_takes_the_longest_or_gives_up),
        cmocka_unit_test(unigram_takes_the_best_sum),
        cmocka_unit_test(added_tokens_heed_their_flags),
        cmocka_unit_test(only_truncation_that_is_asked_for_applies),
        cmocka_unit_test(broken_utf8_is_refused_with_its_offset),
        cmocka_unit_test(a_stream_gives_whole_characters),
        cmocka_unit_test(only_the_start_of_a_text_loses_its_space),
        cmocka_unit_test(tokens_can_be_looked_up),
        cmocka_unit_test(a_load_error_names_its_cause),
        cmocka_unit_test(a_megabyte_with_no_break_is_encoded),
        cmocka_unit_test(a_text_past_the_limit_is_given_up_early),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(threads_share_a_tokenizer),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
