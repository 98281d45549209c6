#include "models/hub/snapshot.h"

#include <stdlib.h>
#include <unistd.h>

#include "models/hub/choose.h"
#include "models/hub/paths.h"
#include "models/onnx/reader.h"

/* A commit's listing, as the hub's tree API gave it. */
typedef struct {
    const hg_hub_snapshot *snapshot;
    json_t *document;
    hg_arena arena;
    size_t count;
    const char **paths;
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
    tree->paths = hg_arena_array(&tree->arena, count, sizeof *tree->paths, err);
    tree->entries = hg_arena_array(&tree->arena, count, sizeof *tree->entries, err);
    if (!tree->paths || !tree->entries) return HG_NO_MEMORY;
    for (size_t i = 0; i < count; i++) {
        json_t *entry = json_array_get(tree->document, i);
        const char *type, *path;
        if (json_unpack(entry, "{s:s, s:s}", "type", &type, "path", &path) != 0 || !is_plain_path(path))
            return hg_fail(err, HG_IO, "entry %zu of the hub's list of files has no type or no safe path", i);
        if (strcmp(type, "file") != 0) continue;
        tree->paths[tree->count] = path;
        tree->entries[tree->count++] = entry;
    }
    return HG_OK;
}

static hg_status describe_blob(const file_tree *tree, size_t index, hg_hub_blob *blob, hg_error *err) {
    const hg_hub_snapshot *snapshot = tree->snapshot;
    const json_t *entry = tree->entries[index], *lfs = json_object_get(entry, "lfs");
    const json_t *size = json_object_get(entry, "size");
    *blob = (hg_hub_blob){.name = tree->paths[index],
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

static hg_status fetch_file(const file_tree *tree, size_t index, char path[PATH_MAX], hg_error *err) {
    const hg_hub_snapshot *snapshot = tree->snapshot;
    HG_TRY(hg_path_format(path, err, "%s/snapshots/%s/%s", snapshot->folder, snapshot->commit, tree->paths[index]));
    hg_hub_blob blob;
    hg_status status = describe_blob(tree, index, &blob, err);
    if (status == HG_OK) status = hg_hub_blob_fetch(&blob, snapshot->client, snapshot->observer, err);
    if (status == HG_OK) status = link_blob(&blob, path, err);
    return status == HG_OK ? HG_OK : hg_context(err, status, "%s", blob.name);
}

static hg_status fetch_external(const file_tree *tree, const char *model, const char *location, hg_error *err) {
    while (strncmp(location, "./", 2) == 0) location += 2;
    char name[PATH_MAX], path[PATH_MAX];
    HG_TRY(hg_path_format(name, err, "%.*s%s", (int)(hg_path_last_part(model) - model), model, location));
    for (size_t i = 0; i < tree->count; i++)
        if (strcmp(tree->paths[i], name) == 0) return fetch_file(tree, i, path, err);
    return hg_fail(err, HG_NOT_FOUND, "%.150s keeps data in %.150s, which the repository lacks", model, name);
}

static hg_status fetch_model(file_tree *tree, const char *file, char path[PATH_MAX], hg_error *err) {
    size_t chosen, count;
    HG_TRY(load_tree(tree, err));
    HG_TRY(hg_hub_choose(tree->paths, tree->count, file, &chosen, err));
    HG_TRY(fetch_file(tree, chosen, path, err));
    const char **locations;
    hg_status status = hg_onnx_external_files(path, &tree->arena, &locations, &count, err);
    if (status != HG_OK) return hg_context(err, status, "%s", tree->paths[chosen]);
    for (size_t i = 0; i < count; i++) HG_TRY(fetch_external(tree, tree->paths[chosen], locations[i], err));
    return HG_OK;
}

hg_status hg_hub_snapshot_fetch(const hg_hub_snapshot *snapshot, const char *file, char path[PATH_MAX], hg_error *err) {
    file_tree tree = {.snapshot = snapshot};
    hg_status status = fetch_model(&tree, file, path, err);
    json_decref(tree.document);
    hg_arena_fini(&tree.arena);
    return status;
}
