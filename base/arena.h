/* Memory with one lifetime: many allocations, freed together. One thread at a time. */
#pragma once

#include "base/memory_budget.h"

/* Ready when zeroed; set `budget` before the first allocation to have it charged. */
typedef struct {
    hg_memory_budget *budget;
    struct hg_arena_block *blocks;
    size_t held_bytes;
} hg_arena;

/* One that uses up `memory` before it asks for any. That is 16-byte aligned, and has at least 64 bytes. */
hg_arena hg_arena_over(void *memory, size_t bytes);

/* Zeroed and 16-byte aligned. Not NULL for a count of zero. NULL on overflow or over budget, which means
 * HG_NO_MEMORY, with the cause in `err`. */
void *hg_arena_array(hg_arena *arena, size_t count, size_t item_bytes, hg_error *err);
/* The same, but not zeroed: for tensors that are about to be written whole. */
void *hg_arena_bytes(hg_arena *arena, size_t bytes, hg_error *err);
/* A terminated copy of `length` bytes. */
char *hg_arena_text(hg_arena *arena, const char *text, size_t length, hg_error *err);
/* Frees everything. The arena can be used again. */
void hg_arena_fini(hg_arena *arena);
