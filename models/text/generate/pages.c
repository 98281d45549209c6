#include "models/text/generate/pages.h"

#include <openssl/sha.h>
#include <string.h>

enum { FIRST_IDLE_ALLOWANCE = 1024 / HG_PAGE_TOKENS };

typedef struct page {
    hg_digest digest;
    int32_t user_count;
    bool is_published;
    struct page *older, *newer; /* in the ring of idle pages, or of free ones */
    struct page *next_in_bucket;
} page;

typedef struct {
    page *first;
    uint64_t given_up; /* the key of the last page here that was */
} bucket;

struct hg_pages {
    hg_forward *forward;
    size_t capacity, limit, count, used_count, idle_count, idle_allowance;
    page *all, idle, free;
    bucket *buckets;
};

hg_digest hg_digest_scope(const char *scope) {
    hg_digest digest;
    SHA256((const unsigned char *)scope, scope ? strlen(scope) + 1 : 0, digest.bytes);
    /* Or a scope could be spelt as another scope's page. */
    for (size_t i = 0; i < sizeof digest.bytes; i++) digest.bytes[i] ^= 0xff;
    return digest;
}

hg_digest hg_digest_page(const hg_digest *before, const int32_t tokens[HG_PAGE_TOKENS]) {
    unsigned char input[sizeof *before + HG_PAGE_TOKENS * sizeof *tokens];
    memcpy(input, before, sizeof *before);
    memcpy(input + sizeof *before, tokens, HG_PAGE_TOKENS * sizeof *tokens);
    hg_digest digest;
    SHA256(input, sizeof input, digest.bytes);
    return digest;
}

static uint64_t key_of(const hg_digest *digest) {
    uint64_t key;
    memcpy(&key, digest->bytes, sizeof key);
    return key;
}

static bucket *bucket_of(const hg_pages *pages, const hg_digest *digest) {
    return &pages->buckets[key_of(digest) % pages->capacity];
}

/* The link that leads to the page, or else the bucket's last. */
static page **find(const hg_pages *pages, const hg_digest *digest) {
    page **link = &bucket_of(pages, digest)->first;
    while (*link && memcmp(&(*link)->digest, digest, sizeof *digest) != 0) link = &(*link)->next_in_bucket;
    return link;
}

static void ring_add(page *ring, page *added) {
    added->newer = ring;
    added->older = ring->older;
    ring->older->newer = added;
    ring->older = added;
}

static page *ring_remove(page *removed) {
    removed->older->newer = removed->newer;
    removed->newer->older = removed->older;
    return removed;
}

/* Takes a page that nobody uses out of its ring. */
static page *give_up(hg_pages *pages, page *unused) {
    if (!ring_remove(unused)->is_published) return unused;
    pages->idle_count--;
    *find(pages, &unused->digest) = unused->next_in_bucket;
    bucket_of(pages, &unused->digest)->given_up = key_of(&unused->digest);
    return unused;
}

hg_status hg_pages_create(hg_forward *forward, size_t capacity, hg_arena *arena, hg_pages **out, hg_error *err) {
    hg_pages *pages = *out = hg_arena_array(arena, 1, sizeof *pages, err);
    if (!pages) return HG_NO_MEMORY;
    pages->forward = forward;
    pages->capacity = pages->limit = capacity;
    pages->idle.older = pages->idle.newer = &pages->idle;
    pages->free.older = pages->free.newer = &pages->free;
    pages->idle_allowance = FIRST_IDLE_ALLOWANCE;
    pages->all = hg_arena_bytes(arena, capacity * sizeof *pages->all, err);
    pages->buckets = hg_arena_array(arena, capacity, sizeof *pages->buckets, err);
    return pages->all && pages->buckets ? HG_OK : HG_NO_MEMORY;
}

static void shrink(hg_pages *pages, size_t count) {
    hg_error unused;
    if (count >= pages->count || hg_forward_resize(pages->forward, count, &unused) != HG_OK) return;
    while (pages->count > count) give_up(pages, &pages->all[--pages->count]);
}

void hg_pages_clear(hg_pages *pages) {
    shrink(pages, 0);
    pages->idle_allowance = FIRST_IDLE_ALLOWANCE;
}

void hg_pages_limit(hg_pages *pages, size_t limit) { shrink(pages, pages->limit = limit); }

size_t hg_pages_count(const hg_pages *pages) { return pages->count; }

size_t hg_pages_used(const hg_pages *pages) { return pages->used_count; }

size_t hg_pages_available(const hg_pages *pages) { return pages->limit - pages->used_count; }

static hg_status grow(hg_pages *pages, page **out, hg_error *err) {
    if (pages->count == pages->limit) return hg_fail(err, HG_NO_MEMORY, "the cache of keys and values is full");
    HG_TRY(hg_forward_resize(pages->forward, pages->count + 1, err));
    *out = &pages->all[pages->count++];
    return HG_OK;
}

hg_status hg_pages_take(hg_pages *pages, int32_t *out, hg_error *err) {
    page *taken;
    if (pages->free.newer != &pages->free) {
        taken = ring_remove(pages->free.newer);
    } else if (pages->idle_count > pages->idle_allowance || grow(pages, &taken, err) != HG_OK) {
        if (!pages->idle_count) return HG_NO_MEMORY;
        taken = give_up(pages, pages->idle.newer);
    }
    *taken = (page){.user_count = 1};
    pages->used_count++;
    *out = (int32_t)(taken - pages->all);
    return HG_OK;
}

int32_t hg_pages_share(hg_pages *pages, const hg_digest *digest) {
    page *found = *find(pages, digest);
    if (!found) return HG_NO_PAGE;
    if (found->user_count++ == 0) {
        ring_remove(found);
        pages->idle_count--;
        pages->used_count++;
    }
    return (int32_t)(found - pages->all);
}

void hg_pages_note_miss(hg_pages *pages, const hg_digest *digest) {
    bucket *place = bucket_of(pages, digest);
    if (place->given_up != key_of(digest)) return;
    place->given_up = 0;
    pages->idle_allowance++;
}

void hg_pages_publish(hg_pages *pages, int32_t index, const hg_digest *digest) {
    page **link = find(pages, digest), *published = &pages->all[index];
    if (*link) return;
    published->digest = *digest;
    published->is_published = true;
    *link = published;
}

void hg_pages_leave(hg_pages *pages, int32_t index) {
    page *left = &pages->all[index];
    if (--left->user_count) return;
    pages->used_count--;
    pages->idle_count += left->is_published;
    ring_add(left->is_published ? &pages->idle : &pages->free, left);
}
