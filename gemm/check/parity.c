#include "gemm/check/parity.h"

#include <string.h>
#include <zlib.h>

#include "base/compiler.h"

enum { BLOCK_BYTES = 4096, BLOCKS_PER_PARITY = 64 };

/* The guard is the parity blocks, and then the CRCs. Block i counts in parity block i % parities. */
typedef struct {
    int64_t bytes, blocks, parities, crcs_offset;
} layout;

static layout lay_out(size_t bytes) {
    layout l = {.bytes = (int64_t)bytes, .blocks = hg_divide_up((int64_t)bytes, BLOCK_BYTES)};
    l.parities = hg_divide_up(l.blocks, BLOCKS_PER_PARITY);
    l.crcs_offset = hg_min(l.parities * BLOCK_BYTES, l.bytes);
    return l;
}

static int64_t block_bytes(const layout *l, int64_t block) {
    return hg_min(BLOCK_BYTES, l->bytes - block * BLOCK_BYTES);
}

static uint32_t crc_of(const char *bytes, int64_t count) { return (uint32_t)crc32(0, (const Bytef *)bytes, count); }

static void add_bytes(char *sum, const char *bytes, int64_t count) {
    for (int64_t at = 0; at < count; at += sizeof(uint64_t)) {
        uint64_t a, b;
        memcpy(&a, sum + at, sizeof a), memcpy(&b, bytes + at, sizeof b);
        a ^= b;
        memcpy(sum + at, &a, sizeof a);
    }
}

size_t hg_parity_bytes(size_t bytes) {
    const layout l = lay_out(bytes);
    return l.crcs_offset + l.blocks * sizeof(uint32_t);
}

void hg_parity_write(const void *data, size_t bytes, void *guard) {
    const layout l = lay_out(bytes);
    char *parities = memset(guard, 0, l.crcs_offset);
    uint32_t *crcs = (uint32_t *)(parities + l.crcs_offset);
    for (int64_t i = 0; i < l.blocks; i++) {
        const char *block = (const char *)data + i * BLOCK_BYTES;
        crcs[i] = crc_of(block, block_bytes(&l, i));
        add_bytes(parities + i % l.parities * BLOCK_BYTES, block, block_bytes(&l, i));
    }
}

static void rebuild(const layout *l, const char *data, const char *parities, int64_t block, char *to) {
    const int64_t count = block_bytes(l, block), first = block % l->parities;
    memcpy(to, parities + first * BLOCK_BYTES, count);
    for (int64_t i = first; i < l->blocks; i += l->parities)
        if (i != block) add_bytes(to, data + i * BLOCK_BYTES, hg_min(count, block_bytes(l, i)));
}

hg_damage hg_parity_mend(void *data, size_t bytes, void *guard) {
    const layout l = lay_out(bytes);
    uint32_t *crcs = (uint32_t *)((char *)guard + l.crcs_offset);
    hg_damage damage = HG_BYTES_INTACT;
    for (int64_t i = 0; i < l.blocks; i++) {
        char *block = (char *)data + i * BLOCK_BYTES, rebuilt[BLOCK_BYTES];
        const int64_t count = block_bytes(&l, i);
        if (crc_of(block, count) == crcs[i]) continue;
        rebuild(&l, data, guard, i, rebuilt);
        if (crc_of(rebuilt, count) == crcs[i])
            memcpy(block, rebuilt, count);
        else if (memcmp(rebuilt, block, count) == 0)
            crcs[i] = crc_of(block, count);
        else
            return HG_BYTES_LOST;
        damage = HG_BYTES_MENDED;
    }
    return damage;
}
