/* The newer interface allocates and takes locks for each hash, which was 3% of a tiny request's time. */
#define OPENSSL_API_COMPAT 10101

#include "server/tenants/keys.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

#include "base/random.h"

#define KEY_PREFIX "hg-"

enum { KEY_BYTES = 24 };

static hg_key_text in_hex(const char *prefix, const uint8_t *bytes, size_t count) {
    hg_key_text out;
    char *end = stpcpy(out.text, prefix);
    for (size_t i = 0; i < count; i++) end += snprintf(end, 3, "%02x", bytes[i]);
    return out;
}

hg_status hg_key_make(hg_key_text *out, hg_error *err) {
    uint8_t bits[KEY_BYTES];
    HG_TRY(hg_random_bytes(bits, sizeof bits, err));
    *out = in_hex(KEY_PREFIX, bits, sizeof bits);
    return HG_OK;
}

hg_key_hash hg_key_hash_of(const char *key) {
    hg_key_hash hash;
    SHA256_CTX state;
    SHA256_Init(&state);
    SHA256_Update(&state, key, strlen(key));
    SHA256_Final(hash.bytes, &state);
    return hash;
}

hg_key_text hg_key_hash_format(const hg_key_hash *hash) {
    return in_hex(HG_KEY_HASH_PREFIX, hash->bytes, sizeof hash->bytes);
}

hg_status hg_key_hash_parse(const char *text, hg_key_hash *out, hg_error *err) {
    const size_t prefix_bytes = strlen(HG_KEY_HASH_PREFIX);
    size_t bytes = 0;
    if (strncmp(text, HG_KEY_HASH_PREFIX, prefix_bytes) == 0 &&
        OPENSSL_hexstr2buf_ex(out->bytes, sizeof out->bytes, &bytes, text + prefix_bytes, '\0') &&
        bytes == sizeof out->bytes)
        return HG_OK;
    return hg_fail(err, HG_INVALID,
                   "expected " HG_KEY_HASH_PREFIX " and 64 hex digits, as `helmgemm key new` prints them; a key "
                   "itself does not belong in the file");
}
