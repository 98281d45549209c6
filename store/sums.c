#include "store/sums.h"

#include <string.h>

#include "base/mix.h"

enum { KEY_PARAMETERS = 3 + HG_SUMS_NAMES };

/* Gives its length, which zeros make a multiple of eight bytes. */
static size_t pack(const hg_sums_key *key, hg_sums_packed_key *packed) {
    packed->minute_s = key->minute_s;
    packed->run = key->run;
    packed->meter = key->meter;
    char *end = packed->names;
    for (size_t i = 0; i < HG_SUMS_NAMES; i++) {
        end = mempcpy(end, key->names[i], strnlen(key->names[i], HG_ROW_MAX_TEXT_BYTES));
        *end++ = '\0';
    }
    size_t bytes = end - (char *)packed;
    while (bytes % sizeof(uint64_t)) ((char *)packed)[bytes++] = '\0';
    return bytes;
}

static uint64_t hash_of(const char *data, size_t bytes) {
    uint64_t hash = 0, word;
    for (size_t at = 0; at < bytes; at += sizeof word) {
        memcpy(&word, data + at, sizeof word);
        hash = hg_mix_bits(hash + word);
    }
    return hash;
}

void hg_sums_make_room(hg_sums *buffer, size_t key_count) {
    if (buffer->key_count + key_count > HG_SUMS_MAX_KEYS) hg_sums_flush(buffer);
}

void hg_sums_add(hg_sums *buffer, const hg_sums_key *key, const int64_t *terms) {
    hg_sums_make_room(buffer, 1);
    hg_sums_packed_key *packed = &buffer->keys[buffer->key_count];
    size_t bytes = pack(key, packed), index = 0;
    uint64_t hash = buffer->hashes[buffer->key_count] = hash_of((const char *)packed, bytes);
    while (buffer->hashes[index] != hash || memcmp(&buffer->keys[index], packed, bytes) != 0) index++;
    if (index == buffer->key_count) memset(buffer->sums[buffer->key_count++], 0, sizeof *buffer->sums);
    for (size_t i = 0; i < buffer->sum_count; i++) buffer->sums[index][i] += terms[i];
}

void hg_sums_flush(hg_sums *buffer) {
    for (size_t index = 0; index < buffer->key_count; index++) {
        const hg_sums_packed_key *key = &buffer->keys[index];
        const char *names[HG_SUMS_NAMES] = {key->names};
        for (size_t i = 1; i < HG_SUMS_NAMES; i++) names[i] = strchr(names[i - 1], '\0') + 1;
        sqlite3_stmt *upsert = hg_sql_bind(buffer->sql, buffer->upsert, "iiitttt", key->minute_s, key->run, key->meter,
                                           names[0], names[1], names[2], names[3]);
        for (size_t i = 0; upsert && i < buffer->sum_count; i++)
            sqlite3_bind_int64(upsert, KEY_PARAMETERS + 1 + (int)i, buffer->sums[index][i]);
        hg_sql_value(buffer->sql, upsert);
    }
    buffer->key_count = 0;
}
