/* tiny_module.c is built three times: with the program's digest, with another, and with none. */
#include "base/module.h"

#include "tests/scratch.h"

static hg_status load(const char *path, void **entry, hg_error *err) {
    setenv("HELMGEMM_TEST_MODULE", path, 1);
    return hg_module_load(&(hg_module){"none.so", "HELMGEMM_TEST_MODULE", "nothing is", "answer"}, entry, err);
}

static void only_a_module_from_the_same_sources_loads(void **state) {
    (void)state;
    void *entry;
    hg_error err;
    expect_ok(load(FOLDER "/libmodule_same.so", &entry, &err), &err);
    assert_int_equal(*(const int *)entry, 42);
    expect_error(load(FOLDER "/libmodule_other.so", &entry, &err), HG_UNSUPPORTED, &err,
                 "libmodule_other.so was built from other sources than this program (0123456789abcdef, not ");
    expect_error(load(FOLDER "/libmodule_none.so", &entry, &err), HG_UNSUPPORTED, &err, "program (unknown, not ");
}

/* Gives 0 if the build's script and sha256sum agree on these files. */
static int compare_digests(const char *files) {
    char command[1024];
    snprintf(command, sizeof command,
             "cd '" SOURCES "' && sha256sum %s | tr -s ' ' | sha256sum | cut -c -16 | grep -q -f - '" DIGEST ".c'",
             files);
    return system(command);
}

static void the_digest_is_of_the_sources_as_they_are(void **state) {
    (void)state;
    assert_int_equal(compare_digests("$(cat '" DIGEST ".txt')"), 0);
    assert_int_not_equal(compare_digests("$(grep -vx gemm/step.h '" DIGEST ".txt')"), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_a_module_from_the_same_sources_loads),
                                       cmocka_unit_test(the_digest_is_of_the_sources_as_they_are)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
