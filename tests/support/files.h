/* Whole files as bytes. Every failure aborts. */
#pragma once

#include <stddef.h>

void test_file_write(const char *path, const void *data, size_t bytes);
/* The caller frees the bytes, which a zero follows. `bytes` may be NULL. */
char *test_file_read(const char *path, size_t *bytes);
