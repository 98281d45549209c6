/* The options of config.json. One that is absent or null gives its fallback. One of the wrong kind fails the build,
 * and gives a harmless value. A key "a.b" is b within the object a. */
#pragma once

#include "models/checkpoint/builder.h"

/* As a fallback: the option must be there. */
enum { HG_REQUIRED = -1 };
enum { HG_MAX_CONFIG_SIZE = 1 << 24, HG_MAX_CONFIG_LAYERS = 1024 };

/* NULL if it is absent or null. */
const json_t *hg_config_find(const hg_builder *b, const char *key);

/* A whole number from `least` to `most`. */
int64_t hg_config_integer(hg_builder *b, const char *key, int64_t fallback, int64_t least, int64_t most);
static inline int64_t hg_config_size(hg_builder *b, const char *key, int64_t fallback) {
    return hg_config_integer(b, key, fallback, 1, HG_MAX_CONFIG_SIZE);
}
static inline int64_t hg_config_layers(hg_builder *b, const char *key) {
    return hg_config_integer(b, key, HG_REQUIRED, 1, HG_MAX_CONFIG_LAYERS);
}
/* A count that divides `whole`. */
int64_t hg_config_divisor(hg_builder *b, const char *key, int64_t fallback, int64_t whole);
/* The length of a list that is not empty, and one of its sizes. Both must be there. */
int64_t hg_config_count(hg_builder *b, const char *key, int64_t most);
int64_t hg_config_item(hg_builder *b, const char *key, int64_t index, int64_t most);
/* Not negative, and within the range of f32. */
double hg_config_real(hg_builder *b, const char *key, double fallback);
bool hg_config_flag(hg_builder *b, const char *key, bool fallback);
const char *hg_config_text(hg_builder *b, const char *key, const char *fallback);

/* Fails the build, naming the option and its value. */
void hg_config_refuse(hg_builder *b, const char *key);
