#include "models/checkpoint/config.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const json_t *hg_config_find(const hg_builder *b, const char *key) {
    const char *dot = strchr(key, '.');
    const json_t *value =
        json_object_get(dot ? json_object_getn(b->config, key, dot - key) : b->config, dot ? dot + 1 : key);
    return json_is_null(value) ? NULL : value;
}

static void complain(hg_builder *b, hg_status status, const char *key, const char *words) {
    const json_t *value = hg_config_find(b, key);
    if (!value) {
        hg_build_fail(b, HG_INVALID, "config.json lacks %s", key);
    } else if (json_is_number(value)) {
        hg_build_fail(b, status, "config.json: %s is %.10g, %s", key, json_number_value(value), words);
    } else {
        char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
        hg_build_fail(b, status, "config.json: %s is %.100s, %s", key, text ? text : "a value", words);
        free(text);
    }
}

void hg_config_refuse(hg_builder *b, const char *key) { complain(b, HG_UNSUPPORTED, key, "which is not supported"); }

static bool is_whole(const json_t *value, int64_t least, int64_t most) {
    double number = json_number_value(value);
    return json_is_number(value) && number >= (double)least && number <= (double)most &&
           number == (double)(int64_t)number;
}

int64_t hg_config_integer(hg_builder *b, const char *key, int64_t fallback, int64_t least, int64_t most) {
    const json_t *value = hg_config_find(b, key);
    if (!value && fallback != HG_REQUIRED) return fallback;
    if (is_whole(value, least, most)) return (int64_t)json_number_value(value);
    char words[100];
    snprintf(words, sizeof words, "but should be a whole number from %" PRId64 " to %" PRId64, least, most);
    complain(b, HG_INVALID, key, words);
    return least;
}

int64_t hg_config_divisor(hg_builder *b, const char *key, int64_t fallback, int64_t whole) {
    int64_t count = hg_config_size(b, key, fallback);
    if (whole % count == 0) return count;
    char words[100];
    snprintf(words, sizeof words, "which does not divide %" PRId64, whole);
    complain(b, HG_INVALID, key, words);
    return 1;
}

int64_t hg_config_count(hg_builder *b, const char *key, int64_t most) {
    int64_t count = (int64_t)json_array_size(hg_config_find(b, key));
    if (count >= 1 && count <= most) return count;
    char words[100];
    snprintf(words, sizeof words, "but should list 1 to %" PRId64 " numbers", most);
    complain(b, HG_INVALID, key, words);
    return 0;
}

int64_t hg_config_item(hg_builder *b, const char *key, int64_t index, int64_t most) {
    const json_t *value = json_array_get(hg_config_find(b, key), index);
    if (is_whole(value, 1, most)) return (int64_t)json_number_value(value);
    char words[100];
    snprintf(words, sizeof words, "but its item %" PRId64 " should be a whole number from 1 to %" PRId64, index, most);
    complain(b, HG_INVALID, key, words);
    return 1;
}

double hg_config_real(hg_builder *b, const char *key, double fallback) {
    const json_t *value = hg_config_find(b, key);
    if (!value && fallback != HG_REQUIRED) return fallback;
    double number = json_number_value(value);
    if (json_is_number(value) && number >= 0 && number <= FLT_MAX) return number;
    complain(b, HG_INVALID, key, "but should be a number that is not negative");
    return 1;
}

bool hg_config_flag(hg_builder *b, const char *key, bool fallback) {
    const json_t *value = hg_config_find(b, key);
    if (value && !json_is_boolean(value)) complain(b, HG_INVALID, key, "but should be true or false");
    return json_is_boolean(value) ? json_is_true(value) : fallback;
}

const char *hg_config_text(hg_builder *b, const char *key, const char *fallback) {
    const json_t *value = hg_config_find(b, key);
    if (value && !json_is_string(value)) complain(b, HG_INVALID, key, "but should be a string");
    return json_is_string(value) ? json_string_value(value) : fallback;
}
