/* A small JSON file of settings, such as a model's config.json. */
#pragma once

#include <jansson.h>

#include "base/status.h"

/* Reads FOLDER/NAME, and leaves `*out` NULL if there is no such file. Whole numbers come as reals, since Python writes
 * some that no integer holds, and its NaN and Infinity as null. The caller lets go of the result with json_decref. */
HG_MUST_CHECK hg_status hg_json_file_load(const char *folder, const char *name, json_t **out, hg_error *err);

/* The member, or NULL if it is absent or null, or if `object` is NULL. */
static inline json_t *hg_json_member(const json_t *object, const char *key) {
    json_t *member = json_object_get(object, key);
    return json_is_null(member) ? NULL : member;
}
