/* Each release has a folder here, of files that it wrote. */
#pragma once

#include <glob.h>

#include "tests/scratch.h"

/* There is at least one. Free it with globfree. */
static inline glob_t stored_files(const char *name) {
    glob_t found;
    assert_int_equal(glob(scratch_join(RELEASES "/*", name).text, 0, NULL, &found), 0);
    return found;
}
