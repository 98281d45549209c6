#include "models/vision/labels.h"

#include <stdio.h>

#include "base/wire/json_file.h"

static hg_status copy_names(const json_t *table, hg_arena *arena, hg_labels *out, hg_error *err) {
    size_t count = json_object_size(table);
    const char **names = hg_arena_array(arena, count, sizeof *names, err);
    if (!names) return HG_NO_MEMORY;
    for (size_t id = 0; id < count; id++) {
        char key[24];
        snprintf(key, sizeof key, "%zu", id);
        const json_t *name = json_object_get(table, key);
        if (!json_is_string(name)) continue;
        names[id] = hg_arena_text(arena, json_string_value(name), json_string_length(name), err);
        if (!names[id]) return HG_NO_MEMORY;
    }
    *out = (hg_labels){names, count};
    return HG_OK;
}

hg_status hg_labels_load(const char *folder, hg_arena *arena, hg_labels *out, hg_error *err) {
    *out = (hg_labels){0};
    json_t *config;
    HG_TRY(hg_json_file_load(folder, "config.json", &config, err));
    hg_status status = config ? copy_names(json_object_get(config, "id2label"), arena, out, err) : HG_OK;
    json_decref(config);
    return status;
}
