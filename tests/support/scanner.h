/* The words of the texts that tests describe tensors and models in. Every mistake aborts, showing its place. */
#pragma once

#include "base/arena.h"
#include "base/tensor.h"

typedef struct {
    const char *at;
    hg_arena *arena;
    uint64_t random_state;
} test_scanner;

_Noreturn void test_scan_fail(const test_scanner *scan, const char *wanted);
void *test_scan_allocate(test_scanner *scan, size_t count, size_t item_bytes);
/* The next character that is not a space. */
char test_scan_peek(test_scanner *scan);
bool test_scan_accept(test_scanner *scan, char symbol);
void test_scan_expect(test_scanner *scan, char symbol);
char *test_scan_name(test_scanner *scan);
/* Takes a type's name only if one is next. */
bool test_scan_type(test_scanner *scan, hg_type *out);
int64_t test_scan_integer(test_scanner *scan);

bool test_scan_has_tensor(test_scanner *scan);
hg_tensor test_scan_tensor(test_scanner *scan);
