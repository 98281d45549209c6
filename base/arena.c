#include "base/arena.h"

#include <stdalign.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALIGNMENT = 16, FIRST_BLOCK_BYTES = 2 << 10, LARGEST_SHARED_BYTES = 256 << 10 };
enum { HUGE_PAGE_BYTES = 2 << 20, ALWAYS_MAPPED_BYTES = 32 << 20 };

typedef struct hg_arena_block {
    struct hg_arena_block *next;
    size_t used_bytes, capacity_bytes;
    bool is_lent;
    alignas(ALIGNMENT) char data[];
} block;

static block *add_block(hg_arena *arena, size_t bytes, hg_error *err) {
    size_t shared_bytes = hg_min(hg_max(arena->held_bytes, FIRST_BLOCK_BYTES), LARGEST_SHARED_BYTES);
    bool is_private = bytes > shared_bytes / 2;
    size_t capacity = is_private ? bytes : shared_bytes;
    if (hg_memory_reserve(arena->budget, capacity, err) != HG_OK) return NULL;
    block *added = malloc(sizeof *added + capacity);
    if (!added) {
        hg_memory_release(arena->budget, capacity);
        hg_error_set(err, "out of memory for %zu bytes", capacity);
        return NULL;
    }
    /* The allocator maps such a block afresh, and faulting it in by small pages takes longer than filling it. */
    if (capacity >= ALWAYS_MAPPED_BYTES)
        madvise(added->data + -(uintptr_t)added->data % HUGE_PAGE_BYTES, capacity - HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    /* A private block goes second, so that the first one's free space is still used. */
    block **link = is_private && arena->blocks ? &arena->blocks->next : &arena->blocks;
    *added = (block){.next = *link, .capacity_bytes = capacity};
    *link = added;
    arena->held_bytes += capacity;
    return added;
}

hg_arena hg_arena_over(void *memory, size_t bytes) {
    block *lent = memory;
    *lent = (block){.capacity_bytes = bytes - sizeof *lent, .is_lent = true};
    return (hg_arena){.blocks = lent};
}

void *hg_arena_bytes(hg_arena *arena, size_t bytes, hg_error *err) {
    if (bytes > PTRDIFF_MAX / 2) {
        hg_error_set(err, "%zu bytes is more than any memory holds", bytes);
        return NULL;
    }
    bytes = hg_round_up(bytes, ALIGNMENT);
    block *from = arena->blocks;
    if (!from || bytes > from->capacity_bytes - from->used_bytes) from = add_block(arena, bytes, err);
    if (!from) return NULL;
    from->used_bytes += bytes;
    return from->data + from->used_bytes - bytes;
}

void *hg_arena_array(hg_arena *arena, size_t count, size_t item_bytes, hg_error *err) {
    size_t bytes;
    if (__builtin_mul_overflow(count, item_bytes, &bytes)) bytes = SIZE_MAX;
    void *items = hg_arena_bytes(arena, bytes, err);
    return items ? memset(items, 0, bytes) : NULL;
}

char *hg_arena_text(hg_arena *arena, const char *text, size_t length, hg_error *err) {
    char *copy = hg_arena_array(arena, length + 1, 1, err);
    return copy && length ? memcpy(copy, text, length) : copy;
}

void hg_arena_fini(hg_arena *arena) {
    while (arena->blocks) {
        block *next = arena->blocks->next;
        if (!arena->blocks->is_lent) free(arena->blocks);
        arena->blocks = next;
    }
    hg_memory_release(arena->budget, arena->held_bytes);
    arena->held_bytes = 0;
}
