/* The linker sends each call of these functions to its wrapper. */
#include "tests/models/allocation/failing.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/arena.h"

static long requests_left;

void fail_allocation(long nth) { requests_left = nth; }

bool stop_failing(void) {
    bool has_failed = requests_left == 0;
    requests_left = 0;
    return has_failed;
}

static bool fails(hg_error *err) {
    if (requests_left == 0 || --requests_left > 0) return false;
    if (err) hg_error_set(err, "out of memory");
    errno = ENOMEM;
    return true;
}

// NOLINTBEGIN(clang-diagnostic-reserved-*): the linker's names
void *__real_malloc(size_t bytes);
void *__wrap_malloc(size_t bytes) { return fails(NULL) ? NULL : __real_malloc(bytes); }

void *__real_calloc(size_t count, size_t bytes);
void *__wrap_calloc(size_t count, size_t bytes) { return fails(NULL) ? NULL : __real_calloc(count, bytes); }

void *__real_realloc(void *old, size_t bytes);
void *__wrap_realloc(void *old, size_t bytes) { return fails(NULL) ? NULL : __real_realloc(old, bytes); }

void *__real_aligned_alloc(size_t alignment, size_t bytes);
void *__wrap_aligned_alloc(size_t alignment, size_t bytes) {
    return fails(NULL) ? NULL : __real_aligned_alloc(alignment, bytes);
}

__typeof__(mmap) __real_mmap;
void *__wrap_mmap(void *at, size_t bytes, int protection, int flags, int file, off_t offset) {
    return fails(NULL) ? MAP_FAILED : __real_mmap(at, bytes, protection, flags, file, offset);
}

__typeof__(hg_memory_reserve) __real_hg_memory_reserve;
hg_status __wrap_hg_memory_reserve(hg_memory_budget *budget, size_t bytes, hg_error *err) {
    return fails(err) ? HG_NO_MEMORY : __real_hg_memory_reserve(budget, bytes, err);
}

__typeof__(hg_arena_array) __real_hg_arena_array;
void *__wrap_hg_arena_array(hg_arena *arena, size_t count, size_t item_bytes, hg_error *err) {
    return fails(err) ? NULL : __real_hg_arena_array(arena, count, item_bytes, err);
}

__typeof__(hg_arena_bytes) __real_hg_arena_bytes;
void *__wrap_hg_arena_bytes(hg_arena *arena, size_t bytes, hg_error *err) {
    return fails(err) ? NULL : __real_hg_arena_bytes(arena, bytes, err);
}

__typeof__(hg_arena_text) __real_hg_arena_text;
char *__wrap_hg_arena_text(hg_arena *arena, const char *text, size_t length, hg_error *err) {
    return fails(err) ? NULL : __real_hg_arena_text(arena, text, length, err);
}
// NOLINTEND(clang-diagnostic-reserved-*)
