/* A folder of files that lasts for one test: `cmocka_unit_test_setup_teardown(test, scratch_create, scratch_remove)`
 * hands the test its path as `*state`. */
#pragma once

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "tests/check.h"

typedef struct {
    char text[PATH_MAX];
} scratch_path;

static inline int scratch_create(void **state) {
    char *folder = strdup(P_tmpdir "/helmgemm-test-XXXXXX");
    *state = folder;
    return folder && mkdtemp(folder) ? 0 : -1;
}

static inline int scratch_remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static inline int scratch_remove(void **state) {
    int result = nftw((char *)*state, scratch_remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

static inline scratch_path scratch_join(const char *folder, const char *name) {
    scratch_path path;
    assert_true(snprintf(path.text, sizeof path.text, "%s/%s", folder, name) < (int)sizeof path.text);
    return path;
}

/* Makes the folders on the way. A file that is there keeps its inode. */
static inline void scratch_write(const char *folder, const char *name, const char *text) {
    scratch_path path = scratch_join(folder, name);
    for (char *slash = path.text + strlen(folder); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path.text, 0700);
    }
    FILE *file = fopen(path.text, "we");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_create, scratch_remove)
