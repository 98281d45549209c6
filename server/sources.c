#include "server/sources.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/repository/files.h"
#include "server/repository/folder.h"
#include "server/repository/links.h"

static bool names_a_model(const char *text) { return strncmp(text, "hf:", 3) == 0 || access(text, F_OK) == 0; }

static hg_status parse_argument(hg_sources *sources, const char *argument, hg_error *err) {
    HG_TRY(hg_sources_append(sources, (hg_source){.location = argument}, err));
    hg_source *source = &sources->items[sources->count - 1];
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

static bool is_folder(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

/* What to take of a repository: with no name, all. */
typedef struct {
    const char *name, *config_json;
    bool follows_links;
} selection;

/* Adds the source with an empty config, and so reads nothing of it. */
static hg_status add_plain(hg_sources *sources, hg_source source, const char *folder, hg_error *err) {
    hg_model_config *config = hg_arena_bytes(&sources->arena, sizeof *config, err);
    if (!config) return HG_NO_MEMORY;
    *config = hg_model_config_default(folder, &sources->arena);
    source.config = config;
    return hg_sources_append(sources, source, err);
}

static hg_status add_entry(hg_sources *sources, const char *repository, const char *entry, selection wanted,
                           hg_error *err) {
    if (wanted.name && strncmp(entry, wanted.name, strlen(wanted.name)) != 0) return HG_OK;
    const char *path = hg_repository_path(&sources->arena, repository, entry, err), *suffix = strrchr(entry, '.');
    if (!path) return HG_NO_MEMORY;
    const bool is_file = !is_folder(path);
    if (is_file && (!suffix || strcasecmp(suffix, ".onnx") != 0)) return HG_OK;
    const char *name = hg_arena_text(&sources->arena, entry, is_file ? (size_t)(suffix - entry) : strlen(entry), err);
    if (!name) return HG_NO_MEMORY;
    if (wanted.name && strcmp(name, wanted.name) != 0) return HG_OK;
    hg_source source = {name, .location = path};
    hg_error fault;
    if (!wanted.follows_links && hg_repository_check_links(repository, path, &fault) != HG_OK) {
        source.refusal = hg_arena_text(&sources->arena, fault.text, strlen(fault.text), err);
        return source.refusal ? add_plain(sources, source, is_file ? repository : path, err) : HG_NO_MEMORY;
    }
    if (!is_file) return hg_folder_add_sources(sources, path, name, wanted.config_json, err);
    if (wanted.config_json)
        return hg_fail(err, HG_INVALID, "model \"%s\" is a lone file; only a folder can have a config", name);
    return add_plain(sources, source, repository, err);
}

static int may_be_model(const struct dirent *entry) {
    return entry->d_name[0] != '.' && strcmp(entry->d_name, "lost+found") != 0 &&
           strcmp(entry->d_name, "__MACOSX") != 0;
}

static bool has_versions(const char *folder, const char *below) {
    hg_arena arena = {0};
    hg_error err;
    hg_folder_versions versions;
    const char *path = hg_repository_path(&arena, folder, below, &err);
    const bool has_any = path && hg_folder_list_versions(path, &arena, &versions, &err) == HG_OK && versions.count;
    hg_arena_fini(&arena);
    return has_any;
}

bool hg_is_repository(const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing) return false;
    const struct dirent *entry;
    while ((entry = readdir(listing)) && !(may_be_model(entry) && has_versions(folder, entry->d_name))) continue;
    const bool is_found = entry != NULL;
    closedir(listing);
    return is_found;
}

/* A wanted name is only ever compared with those that the folder lists, so none can lead out of it. */
static hg_status add_repository(hg_sources *sources, const char *repository, selection wanted, hg_error *err) {
    const char *config = hg_repository_path(&sources->arena, repository, "config.pbtxt", err);
    if (!config) return HG_NO_MEMORY;
    /* Its versions would be served as models named 1, 2 and so on. */
    if (access(config, F_OK) == 0 && has_versions(repository, "."))
        return hg_fail(err, HG_INVALID, "%s is one model's folder; give --model-repository the folder above it",
                       repository);
    if (strstr(repository, "://"))
        return hg_fail(err, HG_INVALID, "the model repository %s is a URL; copy or mount it, and give the folder",
                       repository);
    struct dirent **entries;
    int entry_count = scandir(repository, &entries, may_be_model, alphasort);
    if (entry_count < 0) return hg_fail(err, HG_IO, "the model repository %s: %s", repository, strerror(errno));
    hg_status status = HG_OK;
    for (int i = 0; i < entry_count; i++) {
        if (status == HG_OK) status = add_entry(sources, repository, entries[i]->d_name, wanted, err);
        free(entries[i]);
    }
    free(entries);
    return status;
}

hg_status hg_sources_list(hg_sources *sources, const hg_source_options *options, hg_error *err) {
    *sources = (hg_sources){0};
    for (size_t i = 0; i < options->model_count; i++) HG_TRY(parse_argument(sources, options->models[i], err));
    for (size_t i = 0; i < options->repository_count; i++) {
        const size_t count_before = sources->count;
        HG_TRY(add_repository(sources, options->repositories[i], (selection){.follows_links = options->follows_links},
                              err));
        if (sources->count == count_before && !options->may_be_empty)
            return hg_fail(err, HG_NOT_FOUND, "the model repository %s holds no model; expected NAME/1/model.onnx",
                           options->repositories[i]);
    }
    return HG_OK;
}

hg_status hg_sources_find(hg_sources *sources, const hg_source_options *options, const char *name,
                          const char *config_json, hg_error *err) {
    *sources = (hg_sources){0};
    if (strchr(name, '/') || strcmp(name, "..") == 0)
        return hg_fail(err, HG_INVALID, "\"%.200s\" is a path: expected the name of a model in the repository", name);
    for (size_t i = 0; i < options->repository_count; i++)
        HG_TRY(add_repository(sources, options->repositories[i], (selection){name, config_json, options->follows_links},
                              err));
    if (!sources->count) return hg_fail(err, HG_NOT_FOUND, "no model repository has a model \"%.200s\"", name);
    const hg_source *first = sources->items, *last = first + sources->count - 1;
    if (first->name == last->name) return HG_OK;
    return hg_fail(err, HG_INVALID, "%s and %s are both named '%s'", first->location, last->location, name);
}
