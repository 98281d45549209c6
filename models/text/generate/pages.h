/* Deals out the pages of a decoder's cache. A full page is published under a digest of all the tokens up to its end,
 * and other sequences may then share it. It stays to be found after its last user has left, until its room is needed.
 *
 * Idle pages are given up before the cache grows, except for an allowance. That starts small, and rises by each page
 * that is asked for after it was given up: so prompts hold memory only where keeping them pays. */
#pragma once

#include "base/arena.h"
#include "models/text/forward.h"

typedef struct {
    unsigned char bytes[32];
} hg_digest;

/* What stands before the first page of every sequence that may share pages. */
hg_digest hg_digest_scope(const char *scope);
hg_digest hg_digest_page(const hg_digest *before, const int32_t tokens[HG_PAGE_TOKENS]);

enum { HG_NO_PAGE = -1 };

typedef struct hg_pages hg_pages;

/* It resizes `forward`, which has room for `capacity` pages. The result lives in `arena`. */
HG_MUST_CHECK hg_status hg_pages_create(hg_forward *forward, size_t capacity, hg_arena *arena, hg_pages **out,
                                        hg_error *err);
/* Forgets every page and gives their memory back. None is in use. */
void hg_pages_clear(hg_pages *pages);
/* From now on there are only so many, up to the capacity. None from there on is in use. */
void hg_pages_limit(hg_pages *pages, size_t limit);

/* How many have memory. */
size_t hg_pages_count(const hg_pages *pages);
/* How many have a user. */
size_t hg_pages_used(const hg_pages *pages);
/* How many could be taken, if the memory budget allows. */
size_t hg_pages_available(const hg_pages *pages);

/* A page to write. HG_NO_MEMORY if all are in use. */
HG_MUST_CHECK hg_status hg_pages_take(hg_pages *pages, int32_t *out, hg_error *err);
/* Becomes a user of the published page, if there is one, and otherwise gives HG_NO_PAGE. */
int32_t hg_pages_share(hg_pages *pages, const hg_digest *digest);
/* For a page that is computed although it could have been shared, had it been there. */
void hg_pages_note_miss(hg_pages *pages, const hg_digest *digest);
void hg_pages_publish(hg_pages *pages, int32_t index, const hg_digest *digest);
/* Of pages left together, those left first are given up first. */
void hg_pages_leave(hg_pages *pages, int32_t index);
