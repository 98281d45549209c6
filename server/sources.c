#include "server/sources.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool names_a_model(const char *text) { return strncmp(text, "hf:", 3) == 0 || access(text, F_OK) == 0; }

static hg_status parse_argument(hg_sources *sources, const char *argument, hg_error *err) {
    hg_source *source = &sources->items[sources->count++];
    source->location = argument;
    if (!*argument) return hg_fail(err, HG_INVALID, "one of the models is an empty word");
    /* A path or an hf: address may hold '=' too. */
    size_t name_length = strcspn(argument, "=");
    if (!argument[name_length] || names_a_model(argument)) return HG_OK;
    if (memchr(argument, '/', name_length)) {
        if (!names_a_model(argument + name_length + 1)) return HG_OK;
        return hg_fail(err, HG_INVALID, "'%.100s': a model's name cannot hold '/'", argument);
    }
    if (name_length == 0 || name_length > HG_MAX_NAME_BYTES || !argument[name_length + 1])
        return hg_fail(err, HG_INVALID, "'%.100s' should be NAME=MODEL, with a name of 1 to %d bytes", argument,
                       HG_MAX_NAME_BYTES);
    source->location = argument + name_length + 1;
    source->name = hg_arena_text(&sources->arena, argument, name_length, err);
    return source->name ? HG_OK : HG_NO_MEMORY;
}

static char *join_path(hg_arena *arena, const char *folder, const char *name, hg_error *err) {
    size_t bytes = strlen(folder) + strlen(name) + sizeof "/";
    char *path = hg_arena_bytes(arena, bytes, err);
    if (path) snprintf(path, bytes, "%s/%s", folder, name);
    return path;
}

static bool is_folder(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

/* The name of the subfolder with the highest number, or "". */
static void find_newest_version(const char *folder, char version[HG_MAX_VERSION_DIGITS + 1]) {
    version[0] = '\0';
    DIR *listing = opendir(folder);
    if (!listing) return; /* locating the model says why */
    for (const struct dirent *entry; (entry = readdir(listing));) {
        size_t digits = strspn(entry->d_name, "0123456789");
        struct stat about;
        if (entry->d_name[digits] || digits > HG_MAX_VERSION_DIGITS) continue;
        if (fstatat(dirfd(listing), entry->d_name, &about, 0) != 0 || !S_ISDIR(about.st_mode)) continue;
        if (!version[0] || strtoll(entry->d_name, NULL, 10) > strtoll(version, NULL, 10))
            memcpy(version, entry->d_name, digits + 1);
    }
    closedir(listing);
}

static hg_status add_entry(hg_sources *sources, const char *repository, const char *entry, hg_error *err) {
    hg_arena *arena = &sources->arena;
    hg_source source = {.location = join_path(arena, repository, entry, err)};
    if (!source.location) return HG_NO_MEMORY;
    size_t name_length = strlen(entry);
    if (is_folder(source.location)) {
        char version[HG_MAX_VERSION_DIGITS + 1];
        find_newest_version(source.location, version);
        if (version[0]) {
            source.location = join_path(arena, source.location, version, err);
            if (!source.location) return HG_NO_MEMORY;
            source.version = strrchr(source.location, '/') + 1;
        }
    } else {
        const char *suffix = strrchr(entry, '.');
        if (!suffix || strcasecmp(suffix, ".onnx") != 0) return HG_OK;
        name_length = suffix - entry;
    }
    source.name = hg_arena_text(arena, entry, name_length, err);
    if (!source.name) return HG_NO_MEMORY;
    sources->items[sources->count++] = source;
    return HG_OK;
}

static int may_be_model(const struct dirent *entry) {
    return entry->d_name[0] != '.' && strcmp(entry->d_name, "lost+found") != 0 &&
           strcmp(entry->d_name, "__MACOSX") != 0;
}

bool hg_is_repository(const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing) return false;
    char version[HG_MAX_VERSION_DIGITS + 1] = "", path[PATH_MAX];
    for (const struct dirent *entry; !version[0] && (entry = readdir(listing));)
        if (may_be_model(entry) && snprintf(path, sizeof path, "%s/%s", folder, entry->d_name) < (int)sizeof path)
            find_newest_version(path, version);
    closedir(listing);
    return version[0];
}

static hg_status make_room(hg_sources *sources, size_t more, hg_error *err) {
    hg_source *items = hg_arena_array(&sources->arena, sources->count + more, sizeof *items, err);
    if (!items) return HG_NO_MEMORY;
    if (sources->count) memcpy(items, sources->items, sources->count * sizeof *items);
    sources->items = items;
    return HG_OK;
}

static hg_status add_repository(hg_sources *sources, const char *repository, hg_error *err) {
    const char *config = join_path(&sources->arena, repository, "config.pbtxt", err);
    if (!config) return HG_NO_MEMORY;
    /* Its versions would be served as models named 1, 2 and so on. */
    char version[HG_MAX_VERSION_DIGITS + 1];
    find_newest_version(repository, version);
    if (version[0] && access(config, F_OK) == 0)
        return hg_fail(err, HG_INVALID, "%s is one model's folder; give --model-repository the folder above it",
                       repository);
    struct dirent **entries;
    int entry_count = scandir(repository, &entries, may_be_model, alphasort);
    if (entry_count < 0) return hg_fail(err, HG_IO, "the model repository %s: %s", repository, strerror(errno));
    size_t count_before = sources->count;
    hg_status status = make_room(sources, entry_count, err);
    for (int i = 0; i < entry_count; i++) {
        if (status == HG_OK) status = add_entry(sources, repository, entries[i]->d_name, err);
        free(entries[i]);
    }
    free(entries);
    if (status != HG_OK || sources->count > count_before) return status;
    return hg_fail(err, HG_NOT_FOUND, "the model repository %s holds no model; expected NAME/1/model.onnx", repository);
}

hg_status hg_sources_list(hg_sources *sources, const hg_source_options *options, hg_error *err) {
    *sources = (hg_sources){0};
    HG_TRY(make_room(sources, options->model_count, err));
    for (size_t i = 0; i < options->model_count; i++) HG_TRY(parse_argument(sources, options->models[i], err));
    for (size_t i = 0; i < options->repository_count; i++)
        HG_TRY(add_repository(sources, options->repositories[i], err));
    return HG_OK;
}
