/* Fails requests for memory in turn, from loading an export to its answers. There must be HG_NO_MEMORY or the right
 * answers, and everything must be given back. */
#include "tests/models/allocation/failing.h"
#include "tests/models/passes/export.h"
#include "tests/models/passes/spellings.h"
#include "tests/support/tensor_text.h"

static hg_status answer(exported *e, const char *path, hg_tensor answers[2]) {
    HG_TRY(export_open(e, path, HG_PRECISION_F32));
    return export_answers(e, (int64_t[]){6, 1}, answers);
}

static void sweep(const char *folder, const export_text *text) {
    /* There are thousands of requests, and most are like their neighbours. */
    enum { STRIDE = 13 };
    const scratch_path path = export_write(folder, text);
    exported reference, e;
    hg_tensor expected[2], answers[2];
    expect_ok(answer(&reference, path.text, expected), &reference.err);
    long nth = 1;
    for (bool has_failed = true; has_failed; nth += STRIDE) {
        fail_allocation(nth);
        const hg_status status = answer(&e, path.text, answers);
        has_failed = stop_failing();
        if (status == HG_OK ? test_tensor_error(&answers[0], &expected[0]) != 0
                            : status != HG_NO_MEMORY || !strstr(e.err.text, "memory"))
            fail_msg("%s, request %ld: status %d, \"%s\"", text->name, nth, status, e.err.text);
        export_close(&e);
    }
    assert_true(nth > 1000);
    export_close(&reference);
}

static void a_recognised_decoder(void **state) {
    sweep(*state, &(export_text){"grouped", EMBED LENGTHS TABLES(48), .attend = GROUPED(", do_rotary=1", "q#, k#, v#"),
                                 .layer_count = 1});
}

static void a_decoder_that_uses_its_own_inputs(void **state) {
    sweep(*state, &(export_text){"ALiBi", EMBED ALIBI, .layer = QUANTISED, .layer_count = 1});
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(a_recognised_decoder),
                                       scratch_test(a_decoder_that_uses_its_own_inputs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
