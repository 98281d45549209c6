/* refs/REVISION lists the commits that a revision has meant, newest first. A commit joins it only once a model is
 * whole, so an update that fails leaves the old one to start from. */
#include "models/hub/repository.h"

#include <stdlib.h>

#include "models/hub/paths.h"
#include "models/hub/snapshot.h"

/* How long the hub may keep a model that is cached from starting. */
enum { CACHED_PATIENCE_SECONDS = 3, MAX_HISTORY = 16 };

typedef char commit_text[HG_HUB_COMMIT_DIGITS + 1];

typedef struct {
    char repository[PATH_MAX], revision[PATH_MAX]; /* the revision is percent-encoded */
    const char *file;
    char folder[PATH_MAX], ref_path[PATH_MAX];
    size_t history_count;
    commit_text history[MAX_HISTORY];
    hg_hub_observer observer;
} model_request;

static size_t name_length(const char *text) {
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.");
    return *text == '.' || length > NAME_MAX ? 0 : length;
}

static hg_status parse_source(const char *source, model_request *request, hg_error *err) {
    size_t owner = name_length(source), name = owner && source[owner] == '/' ? name_length(source + owner + 1) : 0;
    size_t repository = name ? owner + 1 + name : 0;
    const char *rest = source + repository;
    char revision[PATH_MAX] = "main";
    if (*rest == '@') {
        size_t length = strcspn(++rest, ":");
        HG_TRY(hg_path_format(revision, err, "%.*s", (int)length, rest));
        rest += length;
    }
    request->file = *rest == ':' && rest[1] ? rest + 1 : NULL;
    if (!name || !*revision || *revision == '.' || (*rest && !request->file))
        return hg_fail(err, HG_INVALID, "a model on the hub is written hf:OWNER/NAME[@REVISION][:FILE]");
    HG_TRY(hg_path_format(request->repository, err, "%.*s", (int)repository, source));
    return hg_hub_escape(revision, "", request->revision, err);
}

static hg_status find_folder(model_request *request, hg_error *err) {
    static const struct {
        const char *variable, *below;
    } roots[] = {{"HELMGEMM_CACHE", ""}, {"XDG_CACHE_HOME", "/helmgemm"}, {"HOME", "/.cache/helmgemm"}};
    for (size_t i = 0; i < HG_COUNT(roots); i++) {
        const char *root = getenv(roots[i].variable);
        if (!root || !*root) continue;
        HG_TRY(hg_path_format(request->folder, err, "%s%s/hub-v1/%s", root, roots[i].below, request->repository));
        return hg_path_format(request->ref_path, err, "%s/refs/%s", request->folder, request->revision);
    }
    return hg_fail(err, HG_INVALID, "there is no folder to download to: set HELMGEMM_CACHE or HOME");
}

static bool is_offline(void) {
    static const char *const truths[] = {"1", "on", "yes", "true"};
    const char *value = getenv("HF_HUB_OFFLINE");
    for (size_t i = 0; value && i < HG_COUNT(truths); i++)
        if (strcasecmp(value, truths[i]) == 0) return true;
    return false;
}

static bool is_pinned(const model_request *request) { return hg_hub_is_hex(request->revision, HG_HUB_COMMIT_DIGITS); }

static void read_history(model_request *request) {
    if (is_pinned(request)) {
        memcpy(request->history[request->history_count++], request->revision, sizeof(commit_text));
        return;
    }
    FILE *file = fopen(request->ref_path, "re");
    if (!file) return;
    for (size_t i = 0; i < MAX_HISTORY && fscanf(file, "%40s", request->history[i]) == 1; i++) {
        if (!hg_hub_is_hex(request->history[i], HG_HUB_COMMIT_DIGITS)) break;
        request->history_count++;
    }
    fclose(file);
}

static hg_status write_history(const model_request *request, const char *commit, hg_error *err) {
    if (request->history_count && strcmp(request->history[0], commit) == 0) return HG_OK;
    char text[(MAX_HISTORY + 1) * sizeof(commit_text) + 1], *end = stpcpy(stpcpy(text, commit), "\n");
    for (size_t i = 0; i < request->history_count; i++) end = stpcpy(stpcpy(end, request->history[i]), "\n");
    return hg_path_replace(request->ref_path, text, err);
}

static hg_status fetch_commit(const model_request *request, const char *commit, hg_hub_client *client,
                              hg_model_location *out, hg_error *err) {
    hg_hub_snapshot snapshot = {request->repository, request->folder, commit, client, request->observer};
    return hg_hub_snapshot_fetch(&snapshot, request->file, out, err);
}

/* Gives the commit, or NULL. */
static const char *find_cached(const model_request *request, hg_model_location *out, hg_error *err) {
    hg_error_set(err, "it is not in the cache");
    for (size_t i = 0; i < request->history_count; i++)
        if (fetch_commit(request, request->history[i], NULL, out, err) == HG_OK) return request->history[i];
    return NULL;
}

static hg_status ask_commit(const model_request *request, hg_hub_client *client, commit_text out, hg_error *err) {
    char url[PATH_MAX];
    json_t *reply = NULL;
    const char *commit = request->revision;
    if (!is_pinned(request)) {
        HG_TRY(hg_path_format(url, err, "%s/api/models/%s/revision/%s", client->endpoint, request->repository,
                              request->revision));
        HG_TRY(hg_hub_get_json(client, url, &reply, err));
        commit = json_string_value(json_object_get(reply, "sha"));
    }
    bool is_commit = hg_hub_is_hex(commit, HG_HUB_COMMIT_DIGITS);
    if (is_commit) memcpy(out, commit, sizeof(commit_text));
    json_decref(reply);
    return is_commit ? HG_OK : hg_fail(err, HG_IO, "the hub's reply names no commit");
}

static hg_status update(const model_request *request, hg_hub_client *client, const char *cached, hg_model_location *out,
                        hg_error *err) {
    hg_hub_client asker = *client;
    if (cached) {
        asker.attempts = 1;
        asker.stall_seconds = hg_min(asker.stall_seconds, CACHED_PATIENCE_SECONDS);
    }
    commit_text commit;
    HG_TRY(ask_commit(request, &asker, commit, err));
    if (cached && strcmp(commit, cached) == 0) return HG_OK;
    hg_model_location found = *out;
    HG_TRY(fetch_commit(request, commit, client, &found, err));
    HG_TRY(write_history(request, commit, err));
    *out = found;
    return HG_OK;
}

hg_status hg_hub_fetch_model(const char *source, hg_hub_observer observer, hg_model_location *out, hg_error *err) {
    model_request request = {.observer = observer};
    HG_TRY(parse_source(source, &request, err));
    HG_TRY(find_folder(&request, err));
    snprintf(out->name, sizeof out->name, "%.255s", hg_path_last_part(request.repository));
    snprintf(out->repository, sizeof out->repository, "%.255s", request.repository);
    read_history(&request);
    const char *cached = find_cached(&request, out, err);
    if (is_offline()) return cached ? HG_OK : hg_context(err, HG_NOT_FOUND, "HF_HUB_OFFLINE is set");

    hg_hub_client client;
    hg_status status = hg_hub_client_init(&client, err);
    if (status == HG_OK) status = update(&request, &client, cached, out, err);
    hg_hub_client_fini(&client);
    if (status == HG_OK || !cached) return status;
    hg_error_set(&out->warning, "using the cached commit %.12s: %s", cached, err->text);
    return HG_OK;
}
