/* Loading a tokenizer, and looking up its tokens. */
#include "models/text/tokenizer/parts.h"
#include "models/weight_file.h"

enum { MAX_FILE_BYTES = 1 << 30 };

static hg_status check_size(uint64_t bytes, hg_error *err) {
    return bytes <= MAX_FILE_BYTES ? HG_OK : hg_fail(err, HG_UNSUPPORTED, "a tokenizer of over 1 GiB is not supported");
}

static hg_status read_sections(hg_tokenizer *tokenizer, hg_span json, hg_text_work *work) {
    static const struct {
        const char *key;
        hg_section_reader *read;
    } sections[] = {
        {"normalizer", hg_normaliser_read},
        {"pre_tokenizer", hg_pre_tokeniser_read},
        {"model", hg_word_model_read},
        {"added_tokens", hg_added_tokens_read},
        {"post_processor", hg_post_processor_read},
        {"decoder", hg_decoder_read},
    };
    const hg_json *document, *model;
    HG_TRY(check_size(json.bytes, work->err));
    HG_TRY(hg_json_parse(json, &work->arena, &document, work->err));
    if (hg_json_need(document, "model", HG_JSON_OBJECT, &model, work->err) != HG_OK)
        return hg_context(work->err, HG_INVALID, "this is no tokenizer.json");
    const hg_json *version = hg_json_get(document, "version");
    if (version && !hg_json_is(version, "1.0"))
        return hg_fail(work->err, HG_UNSUPPORTED, "version \"%s\" is not supported", version->text);
    for (size_t i = 0; i < HG_COUNT(sections); i++) {
        hg_status status = sections[i].read(tokenizer, hg_json_get(document, sections[i].key), work);
        if (status != HG_OK) return hg_context(work->err, status, "%s", sections[i].key);
    }
    return HG_OK;
}

hg_status hg_tokenizer_parse(hg_span json, hg_memory_budget *budget, hg_tokenizer **out, hg_error *err) {
    *out = NULL;
    hg_arena arena = {.budget = budget};
    hg_tokenizer *tokenizer = hg_arena_array(&arena, 1, sizeof *tokenizer, err);
    if (!tokenizer) return HG_NO_MEMORY;
    tokenizer->arena = arena;
    hg_text_work work;
    hg_text_work_init(&work, budget, err);
    hg_status status = read_sections(tokenizer, json, &work);
    hg_arena_fini(&work.arena);
    if (status == HG_OK)
        *out = tokenizer;
    else
        hg_tokenizer_destroy(tokenizer);
    return status;
}

static hg_status parse_file(const hg_weight_file *file, hg_arena *scratch, hg_tokenizer **out, hg_error *err) {
    const uint64_t bytes = hg_weight_file_bytes(file);
    HG_TRY(check_size(bytes, err));
    char *json = hg_arena_bytes(scratch, bytes, err);
    if (!json) return HG_NO_MEMORY;
    HG_TRY(hg_weight_file_read(file, 0, bytes, json, err));
    return hg_tokenizer_parse((hg_span){json, bytes}, scratch->budget, out, err);
}

hg_status hg_tokenizer_load(const char *path, hg_memory_budget *budget, hg_tokenizer **out, hg_error *err) {
    *out = NULL;
    hg_weight_file *files = NULL, *file;
    hg_arena scratch = {.budget = budget};
    hg_status status = hg_weight_file_open(&files, path, &file, err);
    if (status == HG_OK) {
        status = parse_file(file, &scratch, out, err);
        if (status != HG_OK) hg_error_prefix(err, "%s", path);
    }
    hg_arena_fini(&scratch);
    hg_weight_files_close(files);
    return status;
}

void hg_tokenizer_destroy(hg_tokenizer *tokenizer) {
    if (!tokenizer) return;
    hg_text_stages_fini(&tokenizer->stages);
    hg_text_stages_fini(&tokenizer->decoder.stages);
    hg_arena arena = tokenizer->arena; /* which holds the tokenizer itself */
    hg_arena_fini(&arena);
}

int32_t hg_tokenizer_size(const hg_tokenizer *tokenizer) { return tokenizer->size; }

int32_t hg_tokenizer_find(const hg_tokenizer *tokenizer, hg_span spelling) {
    const int32_t id = hg_trie_find(&tokenizer->added, spelling);
    return id >= 0 ? id : hg_trie_find(&tokenizer->model.vocabulary, spelling);
}

bool hg_tokenizer_is_special(const hg_tokenizer *tokenizer, int32_t id) {
    return id >= 0 && id < tokenizer->size && tokenizer->tokens[id].is_special;
}

hg_span hg_tokenizer_bytes(const hg_tokenizer *tokenizer, int32_t id) {
    if (id < 0 || id >= tokenizer->size) return (hg_span){0};
    return (hg_span){tokenizer->tokens[id].decoded, tokenizer->tokens[id].decoded_bytes};
}
