/* Puts a fuzzer's input where the reader can open it: in the current folder. */
#pragma once

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>

#include "tests/fuzz/require.h"
#include "tests/support/files.h"

#define FUZZ_MODEL_PATH "fuzzed.onnx"

/* It is dated long ago, since the reader waits for a file that is still fresh. */
static inline void fuzz_write_file(const char *path, const uint8_t *data, size_t bytes) {
    remove(path);
    test_file_write(path, data, bytes);
    utimensat(AT_FDCWD, path, (struct timespec[2]){{1, 0}, {1, 0}}, 0);
}

static inline void fuzz_write_model(const uint8_t *data, size_t bytes) {
    fuzz_write_file(FUZZ_MODEL_PATH, data, bytes);
}
