#include "store/tally.h"

#include <string.h>

#include "base/mix.h"

enum { KEY_PARAMETERS = 3 + HG_TALLY_NAMES };

/* Gives its length, which zeros make a multiple of eight bytes. */
static size_t pack(const hg_tally_key *key, hg_tally_packed_key *packed) {
    packed->minute_s = key->minute_s;
    packed->run = key->run;
    packed->meter = key->meter;
    char *end = packed->names;
    for (size_t i = 0; i < HG_TALLY_NAMES; i++) {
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

void hg_tally_add(hg_tally *tally, const hg_tally_key *key, const int64_t *terms) {
    if (tally->key_count == HG_TALLY_MAX_KEYS) hg_tally_flush(tally);
    hg_tally_packed_key *packed = &tally->keys[tally->key_count];
    size_t bytes = pack(key, packed), index = 0;
    uint64_t hash = tally->hashes[tally->key_count] = hash_of((const char *)packed, bytes);
    while (tally->hashes[index] != hash || memcmp(&tally->keys[index], packed, bytes) != 0) index++;
    if (index == tally->key_count) memset(tally->sums[tally->key_count++], 0, sizeof *tally->sums);
    for (size_t i = 0; i < tally->sum_count; i++) tally->sums[index][i] += terms[i];
}

void hg_tally_flush(hg_tally *tally) {
    for (size_t index = 0; index < tally->key_count; index++) {
        const hg_tally_packed_key *key = &tally->keys[index];
        const char *names[HG_TALLY_NAMES] = {key->names};
        for (size_t i = 1; i < HG_TALLY_NAMES; i++) names[i] = strchr(names[i - 1], '\0') + 1;
        sqlite3_stmt *upsert = hg_sql_bind(tally->sql, tally->upsert, "iiitttt", key->minute_s, key->run, key->meter,
                                           names[0], names[1], names[2], names[3]);
        for (size_t i = 0; upsert && i < tally->sum_count; i++)
            sqlite3_bind_int64(upsert, KEY_PARAMETERS + 1 + (int)i, tally->sums[index][i]);
        hg_sql_value(tally->sql, upsert);
    }
    tally->key_count = 0;
}
