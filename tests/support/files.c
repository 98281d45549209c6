#include "tests/support/files.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static void require(bool has_worked, const char *path) {
    if (has_worked) return;
    perror(path);
    abort();
}

void test_file_write(const char *path, const void *data, size_t bytes) {
    FILE *file = fopen(path, "wb");
    require(file && (bytes == 0 || fwrite(data, bytes, 1, file) == 1) && fclose(file) == 0, path);
}

char *test_file_read(const char *path, size_t *bytes) {
    struct stat facts;
    FILE *file = fopen(path, "rb");
    require(file && fstat(fileno(file), &facts) == 0, path);
    char *data = calloc(facts.st_size + 1, 1);
    require(data && fread(data, 1, facts.st_size, file) == (size_t)facts.st_size && fclose(file) == 0, path);
    if (bytes) *bytes = facts.st_size;
    return data;
}
