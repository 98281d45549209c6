#include "server/planning/archive.h"

#include <math.h>
#include <stdio.h>

#include "policy/plan_file.h"
#include "server/log.h"

static const char books[] = "plans", latest[] = "latest plans", outlines[] = "planned model", costs[] = "cost table";

static hg_shelf_label label_of(const char *kind, const char *key) {
    return (hg_shelf_label){kind, key, HG_PLAN_FILE_VERSION};
}

static hg_fingerprint_text outline_of(const hg_model *model) {
    hg_fingerprint outline = {0};
    size_t count;
    const hg_layer *layers = hg_model_layers(model, &count);
    for (size_t i = 0; i < count; i++) {
        hg_fingerprint_add(&outline, layers[i].name, strlen(layers[i].name));
        hg_fingerprint_add(&outline, &layers[i].weight_count, sizeof layers[i].weight_count);
    }
    return hg_fingerprint_format(&outline);
}

static hg_fingerprint_text name_of(const hg_book_key *key, bool is_whole) {
    hg_fingerprint name = key->model;
    hg_fingerprint_add(&name, key->hardware.text, strlen(key->hardware.text));
    hg_fingerprint_add(&name, &(int64_t){hg_max(key->batch, 1)}, sizeof(int64_t));
    if (is_whole) {
        hg_fingerprint_add(&name, &key->samples, sizeof key->samples);
        hg_fingerprint_add(&name, (double[]){key->measure, key->objective, key->max_ns}, 3 * sizeof(double));
    }
    return hg_fingerprint_format(&name);
}

bool hg_archive_may_hold(hg_shelf *shelf, const hg_model *model) {
    hg_arena scratch = {0};
    hg_error err;
    const void *data;
    size_t bytes;
    const hg_status status =
        hg_shelf_get(shelf, label_of(outlines, outline_of(model).text), &scratch, &data, &bytes, &err);
    hg_arena_fini(&scratch);
    return status != HG_NOT_FOUND;
}

static hg_status load_named(hg_shelf *shelf, const char *name, const hg_model *model, const hg_device_list *devices,
                            hg_book *book, hg_error *err) {
    hg_arena scratch = {.budget = book->arena.budget};
    const hg_book_key key = book->key;
    const void *data;
    size_t bytes;
    hg_status status = hg_shelf_get(shelf, label_of(books, name), &scratch, &data, &bytes, err);
    if (status == HG_OK) status = hg_plan_file_read((hg_span){data, bytes}, model, devices, book, err);
    hg_arena_fini(&scratch);
    if (status == HG_OK) return HG_OK;
    hg_book_fini(book);
    *book = (hg_book){.arena.budget = scratch.budget, .key = key};
    if (status != HG_INVALID && status != HG_UNSUPPORTED) return status;
    hg_log(HG_LOG_WARNING, "stored plans are passed over: %s", err->text);
    return HG_NOT_FOUND;
}

hg_status hg_archive_load(hg_shelf *shelf, const hg_model *model, const hg_device_list *devices, hg_book *book,
                          hg_error *err) {
    return load_named(shelf, name_of(&book->key, true).text, model, devices, book, err);
}

hg_status hg_archive_load_latest(hg_shelf *shelf, const hg_model *model, const hg_device_list *devices, hg_book *book,
                                 hg_error *err) {
    hg_arena scratch = {0};
    const void *name;
    size_t bytes;
    hg_status status =
        hg_shelf_get(shelf, label_of(latest, name_of(&book->key, false).text), &scratch, &name, &bytes, err);
    if (status == HG_OK) status = load_named(shelf, name, model, devices, book, err);
    hg_arena_fini(&scratch);
    return status;
}

hg_status hg_archive_save(hg_shelf *shelf, const hg_model *model, const hg_device_list *devices, const hg_book *book,
                          hg_error *err) {
    const hg_fingerprint_text name = name_of(&book->key, true);
    hg_arena scratch = {.budget = book->arena.budget};
    hg_span text;
    hg_status status = hg_plan_file_write(book, model, devices, &scratch, &text, err);
    if (status == HG_OK) status = hg_shelf_put(shelf, label_of(books, name.text), text.data, text.bytes, err);
    hg_arena_fini(&scratch);
    HG_TRY(status);
    HG_TRY(hg_shelf_put(shelf, label_of(outlines, outline_of(model).text), "", 0, err));
    for (size_t i = 0; i < book->plan_count; i++)
        if (isfinite(book->plans[i].bound))
            return hg_shelf_put(shelf, label_of(latest, name_of(&book->key, false).text), name.text, strlen(name.text),
                                err);
    return HG_OK;
}

hg_status hg_archive_load_tables(hg_shelf *shelf, const hg_device_list *devices, hg_arena *arena,
                                 hg_cost_table *tables[HG_MAX_DEVICES], hg_error *err) {
    for (size_t i = 0; i < devices->count; i++) {
        tables[i] = hg_arena_bytes(arena, sizeof *tables[i], err);
        if (!tables[i]) return HG_NO_MEMORY;
        const void *json;
        size_t bytes;
        const hg_status status =
            !shelf ? HG_NOT_FOUND
                   : hg_shelf_get(shelf, label_of(costs, hg_hardware_key_of(devices->devices[i]).text), arena, &json,
                                  &bytes, err);
        if (status != HG_NOT_FOUND) HG_TRY(status);
        if (status != HG_OK || hg_cost_table_read(tables[i], json, bytes, err) != HG_OK)
            hg_cost_table_init(tables[i], devices->devices[i]);
    }
    return HG_OK;
}

hg_status hg_archive_save_tables(hg_shelf *shelf, hg_cost_table *const *tables, size_t count, hg_error *err) {
    hg_arena scratch = {0};
    hg_status status = HG_OK;
    for (size_t i = 0; i < count && status == HG_OK; i++) {
        if (!tables[i] || !tables[i]->kinds) continue;
        const char *json;
        size_t bytes;
        status = hg_cost_table_write(tables[i], &scratch, &json, &bytes, err);
        if (status == HG_OK) status = hg_shelf_put(shelf, label_of(costs, tables[i]->key.text), json, bytes, err);
    }
    hg_arena_fini(&scratch);
    return status;
}
