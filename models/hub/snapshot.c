#include "models/hub/snapshot.h"

#include <stdlib.h>
#include <unistd.h>

#include "models/checkpoint/reader.h"
#include "models/hub/choose.h"
#include "models/hub/paths.h"
#include "models/onnx/reader.h"

/* A commit's listing, as the hub's tree API gave it. */
typedef struct {
    hg_hub_files files;
    const hg_hub_snapshot *snapshot;
    char folder[PATH_MAX]; /* where its files are linked */
    json_t *document;
    hg_arena arena;
    const json_t **entries;
} file_tree;

bool hg_hub_is_hex(const char *text, size_t digits) {
    return text && strspn(text, "0123456789abcdef") == digits && !text[digits];
}

static hg_status load_listing(const hg_hub_snapshot *snapshot, json_t **out, hg_error *err) {
    char path[PATH_MAX], url[PATH_MAX];
    HG_TRY(hg_path_format(path, err, "%s/listings/%s.json", snapshot->folder, snapshot->commit));
    if (!snapshot->client) {
        *out = json_load_file(path, 0, NULL);
        return *out ? HG_OK : hg_fail(err, HG_NOT_FOUND, "it is not in the cache");
    }
    HG_TRY(hg_path_format(url, err, "%s/api/models/%s/tree/%s?recursive=true", snapshot->client->endpoint,
                          snapshot->repository, snapshot->commit));
    HG_TRY(hg_hub_get_json(snapshot->client, url, out, err));
    if (!json_is_array(*out)) return hg_fail(err, HG_IO, "the hub's list of files is not an array");
    char *text = json_dumps(*out, JSON_COMPACT);
    hg_status status = text ? hg_path_replace(path, text, err) : hg_fail(err, HG_NO_MEMORY, "out of memory");
    free(text);
    return status;
}

/* The hub's paths become ours, so they must stay below the folder that they are joined to. */
static bool is_plain_path(const char *path) {
    for (const char *part = path;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length) return false;
        part += length;
        if (!*part) return true;
    }
}

static hg_status load_tree(file_tree *tree, hg_error *err) {
    HG_TRY(load_listing(tree->snapshot, &tree->document, err));
    size_t count = json_array_size(tree->document);
    const char **paths = hg_arena_array(&tree->arena, count, sizeof *paths, err);
    tree->entries = hg_arena_array(&tree->arena, count, sizeof *tree->entries, err);
    if (!paths || !tree->entries) return HG_NO_MEMORY;
    tree->files.paths = paths;
    for (size_t i = 0; i < count; i++) {
        json_t *entry = json_array_get(tree->document, i);
        const char *type, *path;
        if (json_unpack(entry, "{s:s, s:s}", "type", &type, "path", &path) != 0 || !is_plain_path(path))
            return hg_fail(err, HG_IO, "entry %zu of the hub's list of files has no type or no safe path", i);
        if (strcmp(type, "file") != 0) continue;
        paths[tree->files.count] = path;
        tree->entries[tree->files.count++] = entry;
    }
    return HG_OK;
}

static hg_status describe_blob(const file_tree *tree, size_t index, hg_hub_blob *blob, hg_error *err) {
    const hg_hub_snapshot *snapshot = tree->snapshot;
    const json_t *entry = tree->entries[index], *lfs = json_object_get(entry, "lfs");
    const json_t *size = json_object_get(entry, "size");
    *blob = (hg_hub_blob){.name = tree->files.paths[index],
                          .hash = json_string_value(json_object_get(json_is_object(lfs) ? lfs : entry, "oid")),
                          .bytes = json_integer_value(size)};
    if (!hg_hub_is_hex(blob->hash, json_is_object(lfs) ? 64 : 40) || !json_is_integer(size) || blob->bytes > INT64_MAX)
        return hg_fail(err, HG_IO, "the hub lists no hash or size for it; if the model is gated, set HF_TOKEN");
    char name[PATH_MAX];
    HG_TRY(hg_hub_escape(blob->name, "/", name, err));
    if (snapshot->client)
        HG_TRY(hg_path_format(blob->url, err, "%s/%s/resolve/%s/%s", snapshot->client->endpoint, snapshot->repository,
                              snapshot->commit, name));
    return hg_path_format(blob->path, err, "%s/blobs/%s", snapshot->folder, blob->hash);
}

/* Relative, so that the cache can be moved. */
static hg_status link_blob(const hg_hub_blob *blob, const char *path, hg_error *err) {
    char target[PATH_MAX], climb[PATH_MAX] = "../../", *end = climb + strlen(climb);
    for (const char *slash = blob->name; (slash = strchr(slash + 1, '/'));) end = stpcpy(end, "../");
    HG_TRY(hg_path_format(target, err, "%sblobs/%s", climb, blob->hash));
    if (access(path, F_OK) == 0) return HG_OK;
    HG_TRY(hg_path_make_parents(path, err));
    return symlink(target, path) == 0 || errno == EEXIST ? HG_OK : hg_path_fail(err, "create", path);
}

static hg_status fetch_file(const file_tree *tree, size_t index, hg_error *err) {
    char path[PATH_MAX];
    const hg_hub_snapshot *snapshot = tree->snapshot;
    HG_TRY(hg_path_format(path, err, "%s/%s", tree->folder, tree->files.paths[index]));
    hg_hub_blob blob;
    hg_status status = describe_blob(tree, index, &blob, err);
    if (status == HG_OK) status = hg_hub_blob_fetch(&blob, snapshot->client, snapshot->observer, err);
    if (status == HG_OK) status = link_blob(&blob, path, err);
    return status == HG_OK ? HG_OK : hg_context(err, status, "%s", blob.name);
}

/* `location` is relative to the model's file. */
static hg_status fetch_beside(const file_tree *tree, const char *model, const char *location, hg_error *err) {
    while (strncmp(location, "./", 2) == 0) location += 2;
    char name[PATH_MAX];
    HG_TRY(hg_path_format(name, err, "%.*s%s", (int)(hg_path_last_part(model) - model), model, location));
    size_t index = hg_hub_find(&tree->files, name);
    if (index < tree->files.count) return fetch_file(tree, index, err);
    return hg_fail(err, HG_NOT_FOUND, "%.150s needs %.150s, which the repository lacks", model, name);
}

/* Fetches no more than it takes to tell. */
static hg_status check_checkpoint(const file_tree *tree, const char *model, hg_error *err) {
    char folder[PATH_MAX];
    HG_TRY(hg_path_format(folder, err, "%s/%.*s", tree->folder, (int)(hg_path_last_part(model) - model), model));
    HG_TRY(fetch_beside(tree, model, HG_CHECKPOINT_CONFIG, err));
    hg_status status = fetch_beside(tree, model, "modules.json", err);
    return status == HG_OK || status == HG_NOT_FOUND ? hg_checkpoint_check(folder, err) : status;
}

static hg_status check_config(const hg_hub_files *files, hg_error *err) {
    return check_checkpoint((const file_tree *)files, HG_CHECKPOINT_WEIGHTS, err);
}

static hg_status fetch_companions(const file_tree *tree, const char *model, hg_model_location *out, hg_error *err) {
    size_t length = hg_hub_companion_folder(&tree->files, model);
    for (size_t i = 0; i < tree->files.count; i++) {
        const char *path = tree->files.paths[i];
        if (strncmp(path, model, length) == 0 && hg_hub_is_companion(path + length)) HG_TRY(fetch_file(tree, i, err));
    }
    return hg_path_format(out->folder, err, "%.*s", (int)(strlen(tree->folder) + length), out->path);
}

/* An ONNX file's external data, or an index's shards. */
static hg_status fetch_parts(file_tree *tree, const char *model, const hg_model_location *at, hg_error *err) {
    const char **parts;
    size_t count = 0;
    hg_status status = HG_OK;
    if (!hg_checkpoint_is(at->path))
        status = hg_onnx_external_files(at->path, &tree->arena, &parts, &count, err);
    else if (strcmp(strrchr(model, '.'), ".json") == 0)
        status = hg_checkpoint_shards(at->folder, hg_path_last_part(model), &tree->arena, &parts, &count, err);
    if (status != HG_OK) return hg_context(err, status, "%s", model);
    for (size_t i = 0; i < count; i++) HG_TRY(fetch_beside(tree, model, parts[i], err));
    return HG_OK;
}

static hg_status fetch_model(file_tree *tree, const char *file, hg_model_location *out, hg_error *err) {
    size_t chosen;
    HG_TRY(hg_path_format(tree->folder, err, "%s/snapshots/%s", tree->snapshot->folder, tree->snapshot->commit));
    HG_TRY(load_tree(tree, err));
    HG_TRY(hg_hub_choose(&tree->files, file, &chosen, err));
    const char *model = tree->files.paths[chosen];
    HG_TRY(hg_path_format(out->path, err, "%s/%s", tree->folder, model));
    if (file && hg_checkpoint_is(out->path)) HG_TRY(check_checkpoint(tree, model, err));
    HG_TRY(fetch_companions(tree, model, out, err));
    HG_TRY(fetch_file(tree, chosen, err));
    HG_TRY(fetch_parts(tree, model, out, err));
    const size_t decoder = file ? tree->files.count : hg_hub_exported_decoder(&tree->files, chosen);
    if (decoder == tree->files.count) return HG_OK;
    HG_TRY(hg_path_format(out->path, err, "%s/%s", tree->folder, tree->files.paths[decoder]));
    HG_TRY(fetch_file(tree, decoder, err));
    HG_TRY(fetch_parts(tree, tree->files.paths[decoder], out, err));
    *strrchr(out->path, '/') = 0;
    return HG_OK;
}

hg_status hg_hub_snapshot_fetch(const hg_hub_snapshot *snapshot, const char *file, hg_model_location *out,
                                hg_error *err) {
    file_tree tree = {.files.check_config = check_config, .snapshot = snapshot};
    hg_model_location found = *out;
    hg_status status = fetch_model(&tree, file, &found, err);
    if (status == HG_OK) *out = found;
    json_decref(tree.document);
    hg_arena_fini(&tree.arena);
    return status;
}
