/* Finding a folder's templates and special tokens, in the order that `transformers` looks for them. */
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "models/text/chat/parts.h"
#include "models/weight_file.h"

/* Each may be NULL. */
typedef struct {
    const char *folder;
    json_t *config, *token_map, *legacy;
} settings;

/* A token is spelt as a string, or as an object with its `content`. */
static json_t *spelling_of(json_t *token) {
    if (json_is_object(token)) token = json_object_get(token, "content");
    return json_string_length(token) ? token : NULL;
}

static bool add_special_tokens(json_t *variables, json_t *file) {
    static const char *const names[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
    int failures = 0;
    for (size_t i = 0; i < HG_COUNT(names); i++) {
        json_t *spelling = spelling_of(json_object_get(file, names[i]));
        if (spelling) failures |= json_object_set(variables, names[i], spelling);
    }
    const char *name;
    json_t *token, *others = json_object_get(file, "additional_special_tokens");
    json_object_foreach(json_object_get(file, "extra_special_tokens"), name, token) {
        if (spelling_of(token)) failures |= json_object_set(variables, name, spelling_of(token));
    }
    if (!json_array_size(others)) return !failures;
    json_t *list = json_array();
    for (size_t i = 0; i < json_array_size(others); i++)
        if ((token = spelling_of(json_array_get(others, i)))) failures |= json_array_append(list, token);
    return !(failures | json_object_set_new(variables, "additional_special_tokens", list));
}

static hg_status read_file(hg_chat *chat, const char *path, hg_chat_template *out, hg_error *err) {
    hg_weight_file *files = NULL, *file;
    HG_TRY(hg_weight_file_open(&files, path, &file, err));
    hg_arena scratch = {.budget = chat->arena.budget};
    hg_span source = {NULL, hg_min(hg_weight_file_bytes(file), HG_JINJA_MOST_BYTES + sizeof "\xef\xbb\xbf")};
    char *text = hg_arena_bytes(&scratch, source.bytes, err);
    hg_status status = text ? hg_weight_file_read(file, 0, source.bytes, text, err) : HG_NO_MEMORY;
    source.data = text;
    if (status == HG_OK && hg_span_starts(source, hg_span_of("\xef\xbb\xbf"))) source = hg_span_from(source, 3);
    if (status == HG_OK) status = hg_chat_template_read(chat, source, out, err);
    hg_arena_fini(&scratch);
    hg_weight_files_close(files);
    return status;
}

/* From a string, which is the default, or a list of names and templates, or an object of them. */
static const json_t *find_named(const json_t *templates, const char *name) {
    if (json_is_string(templates)) return strcmp(name, "default") == 0 ? templates : NULL;
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *entry = json_array_get(templates, i);
        if (hg_string_is(json_object_get(entry, "name"), name)) return json_object_get(entry, "template");
    }
    return json_object_get(templates, name);
}

static bool find_file(const settings *files, const char *name, char path[PATH_MAX]) {
    return snprintf(path, PATH_MAX, "%s/%s", files->folder, name) < PATH_MAX && access(path, F_OK) == 0;
}

/* Leaves `out` as it is if there is no such template. */
static hg_status read_template(hg_chat *chat, const settings *files, const char *name, const char *file_name,
                               hg_chat_template *out, hg_error *err) {
    char path[PATH_MAX];
    if (find_file(files, file_name, path)) {
        const hg_status status = read_file(chat, path, out, err);
        return status == HG_OK ? HG_OK : hg_context(err, status, "%s", path);
    }
    if (find_file(files, "chat_template.jinja", path)) return HG_OK;
    const json_t *templates = hg_json_member(files->config, "chat_template");
    const char *holder = templates ? "tokenizer_config.json" : "chat_template.json";
    const json_t *source = find_named(templates ? templates : json_object_get(files->legacy, "chat_template"), name);
    if (!source) return HG_OK;
    const hg_status status = json_is_string(source) ? hg_chat_template_read(chat, hg_string_span(source), out, err)
                                                    : hg_fail(err, HG_INVALID, "it is not a string");
    return status == HG_OK ? HG_OK : hg_context(err, status, "%s/%s: chat_template", files->folder, holder);
}

static hg_status read_folder(hg_chat *chat, settings *files, hg_error *err) {
    HG_TRY(hg_json_file_load(files->folder, "tokenizer_config.json", &files->config, err));
    HG_TRY(hg_json_file_load(files->folder, "chat_template.json", &files->legacy, err));
    if (!json_object_get(files->config, "added_tokens_decoder"))
        HG_TRY(hg_json_file_load(files->folder, "special_tokens_map.json", &files->token_map, err));
    chat->special_tokens = json_object();
    if (!chat->special_tokens || !add_special_tokens(chat->special_tokens, files->config) ||
        !add_special_tokens(chat->special_tokens, files->token_map))
        return hg_chat_no_memory(err);
    HG_TRY(read_template(chat, files, "default", "chat_template.jinja", &chat->plain, err));
    chat->with_tools = chat->plain;
    HG_TRY(read_template(chat, files, "tool_use", "additional_chat_templates/tool_use.jinja", &chat->with_tools, err));
    if (!chat->plain.jinja) chat->plain = chat->with_tools;
    return HG_OK;
}

hg_status hg_chat_load(const char *folder, const hg_tokenizer *tokenizer, hg_memory_budget *budget, hg_chat **out,
                       hg_error *err) {
    *out = NULL;
    hg_arena arena = {.budget = budget};
    hg_chat *chat = hg_arena_array(&arena, 1, sizeof *chat, err);
    if (!chat) return HG_NO_MEMORY;
    chat->arena = arena;
    chat->tokenizer = tokenizer;
    settings files = {.folder = folder};
    const hg_status status = read_folder(chat, &files, err);
    json_decref(files.config);
    json_decref(files.token_map);
    json_decref(files.legacy);
    if (status == HG_OK && chat->plain.jinja)
        *out = chat;
    else
        hg_chat_destroy(chat);
    return status;
}

void hg_chat_destroy(hg_chat *chat) {
    if (!chat) return;
    json_decref(chat->special_tokens);
    hg_arena arena = chat->arena; /* which holds the chat itself */
    hg_arena_fini(&arena);
}

static bool is_marker_of(const hg_chat_template *template, hg_span token) {
    const hg_think_format *thinking = template->thinking;
    const hg_call_format *calls = template->calls;
    if (thinking && (hg_span_is(token, thinking->open) || hg_span_is(token, thinking->close))) return true;
    return calls && (hg_span_is(token, calls->open) || hg_span_is(token, calls->close) ||
                     hg_span_is(token, HG_MARKER_ARGUMENTS) || hg_span_is(token, HG_MARKER_CALL_ID));
}

bool hg_chat_is_marker(const hg_chat *chat, int32_t id) {
    const hg_span token = hg_tokenizer_bytes(chat->tokenizer, id);
    return token.bytes && (is_marker_of(&chat->plain, token) || is_marker_of(&chat->with_tools, token));
}
