/* Messages as they gather context on their way up. */
#include "tests/check.h"

static void context_goes_before_the_cause(void **state) {
    (void)state;
    hg_error err;
    assert_int_equal(hg_fail(&err, HG_INVALID, "%d channels, 100%% wrong", 64), HG_INVALID);
    assert_int_equal(hg_context(&err, HG_IO, "node %s", "%s%n"), HG_IO);
    assert_string_equal(err.text, "node %s%n: 64 channels, 100% wrong");
}

static void a_long_name_leaves_room_for_the_cause(void **state) {
    (void)state;
    char name[2000] = {0};
    memset(name, 'n', sizeof name - 1);
    hg_error err;
    hg_error_set(&err, "weights expect 32");
    hg_error_prefix(&err, "node %s", name);
    hg_error_prefix(&err, "model %s", name);
    assert_non_null(strstr(err.text, ": weights expect 32"));
    hg_error_set(&err, "%s", name);
    hg_error_prefix(&err, "%s", name);
    assert_int_equal(strlen(err.text), sizeof err.text - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(context_goes_before_the_cause),
        cmocka_unit_test(a_long_name_leaves_room_for_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
