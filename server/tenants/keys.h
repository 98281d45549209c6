/* API keys. A key is 192 random bits, so one quick hash keeps it safe, and only that is ever stored. */
#pragma once

#include "base/status.h"

#define HG_KEY_HASH_PREFIX "sha256:"

typedef struct {
    uint8_t bytes[32];
} hg_key_hash;

/* A key, or a hash as the config file has it. */
typedef struct {
    char text[sizeof HG_KEY_HASH_PREFIX + 2 * sizeof(hg_key_hash)];
} hg_key_text;

HG_MUST_CHECK hg_status hg_key_make(hg_key_text *out, hg_error *err);
hg_key_hash hg_key_hash_of(const char *key);

hg_key_text hg_key_hash_format(const hg_key_hash *hash);
/* The message never repeats the text, which may be a key. */
HG_MUST_CHECK hg_status hg_key_hash_parse(const char *text, hg_key_hash *out, hg_error *err);
