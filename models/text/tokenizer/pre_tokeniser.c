/* The file's "pre_tokenizer", as stages. */
#include "models/text/tokenizer/parts.h"

/* The split that ByteLevel stands for: GPT-2's. */
static const char byte_level_words[] =
    "'(?:[stmd]|re|ve|ll)| ?(?:\\p{L}+|\\p{N}+|[^\\s\\p{L}\\p{N}]+)|\\s+(?!\\S)|\\s+";

static hg_status split_on(hg_character_class *is_member, hg_split_behaviour behaviour, hg_tokenizer *tokenizer,
                          hg_error *err) {
    return hg_text_stages_add(&tokenizer->stages,
                              (hg_text_stage){.pattern.is_member = is_member, .behaviour = behaviour}, err);
}

static hg_status read_behaviour(const hg_json *component, hg_split_behaviour *out, hg_error *err) {
    static const char *const names[] = {[HG_MATCH_REMOVED] = "Removed",
                                        [HG_MATCH_ISOLATED] = "Isolated",
                                        [HG_MATCH_JOINS_PREVIOUS] = "MergedWithPrevious",
                                        [HG_MATCH_JOINS_NEXT] = "MergedWithNext",
                                        [HG_MATCH_JOINS_MATCHES] = "Contiguous"};
    const hg_json *name = hg_json_get(component, "behavior");
    *out = HG_MATCH_ISOLATED;
    if (!name) return HG_OK;
    for (*out = 0; *out < HG_COUNT(names); ++*out)
        if (hg_json_is(name, names[*out])) return HG_OK;
    return hg_fail(err, HG_UNSUPPORTED, "the behavior \"%s\" is not supported", name->text);
}

static hg_status read_split(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    hg_text_stage stage = {0};
    HG_TRY(read_behaviour(component, &stage.behaviour, err));
    HG_TRY(hg_json_flag(component, "invert", &stage.is_inverted, err));
    HG_TRY(hg_pattern_read(&stage.pattern, component, &tokenizer->arena, err));
    return hg_text_stages_add(&tokenizer->stages, stage, err);
}

static hg_status read_byte_level(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    bool adds_space = true, splits = true;
    HG_TRY(hg_json_flag(component, "add_prefix_space", &adds_space, err));
    HG_TRY(hg_json_flag(component, "use_regex", &splits, err));
    const hg_text_stage prefix = {.rewrite = hg_rewrite_ensure_prefix, .text = hg_span_of(" ")};
    if (adds_space) HG_TRY(hg_text_stages_add(&tokenizer->stages, prefix, err));
    if (splits) {
        hg_text_stage split = {.behaviour = HG_MATCH_ISOLATED};
        HG_TRY(hg_pattern_compile(&split.pattern, hg_span_of(byte_level_words), &tokenizer->arena, err));
        HG_TRY(hg_text_stages_add(&tokenizer->stages, split, err));
    }
    return hg_text_stages_add(&tokenizer->stages, (hg_text_stage){.rewrite = hg_rewrite_spell_bytes}, err);
}

static hg_status read_metaspace(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    hg_metaspace settings;
    HG_TRY(hg_metaspace_read(&settings, component, &tokenizer->arena, err));
    const hg_span mark = settings.replacement;
    const hg_text_stage replace = {.rewrite = hg_rewrite_replace, .pattern.literal = hg_span_of(" "), .text = mark};
    const hg_text_stage prefix = {.rewrite = hg_rewrite_ensure_prefix,
                                  .text = mark,
                                  .scope = settings.prepends_only_first ? HG_ON_FIRST_PIECE : HG_ON_EVERY_PIECE};
    const hg_text_stage split = {.pattern.literal = mark, .behaviour = HG_MATCH_JOINS_NEXT};
    HG_TRY(hg_text_stages_add(&tokenizer->stages, replace, err));
    if (settings.prepends) HG_TRY(hg_text_stages_add(&tokenizer->stages, prefix, err));
    return settings.splits ? hg_text_stages_add(&tokenizer->stages, split, err) : HG_OK;
}

static hg_status read_digits(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    bool is_individual = false;
    HG_TRY(hg_json_flag(component, "individual_digits", &is_individual, err));
    return split_on(hg_is_number, is_individual ? HG_MATCH_ISOLATED : HG_MATCH_JOINS_MATCHES, tokenizer, err);
}

static hg_status read_punctuation(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    hg_split_behaviour behaviour;
    HG_TRY(read_behaviour(component, &behaviour, err));
    return split_on(hg_is_punctuation, behaviour, tokenizer, err);
}

static hg_status read_whitespace_split(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    (void)component;
    return split_on(hg_is_space, HG_MATCH_REMOVED, tokenizer, err);
}

static hg_status read_whitespace(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    HG_TRY(read_whitespace_split(tokenizer, component, err));
    return split_on(hg_is_word, HG_MATCH_JOINS_MATCHES, tokenizer, err);
}

static hg_status read_bert(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    HG_TRY(read_whitespace_split(tokenizer, component, err));
    return split_on(hg_is_punctuation, HG_MATCH_ISOLATED, tokenizer, err);
}

hg_status hg_pre_tokeniser_read(hg_tokenizer *tokenizer, const hg_json *section, hg_text_work *work) {
    static const hg_component_kind kinds[] = {
        {"Split", read_split},           {"ByteLevel", read_byte_level},    {"Metaspace", read_metaspace},
        {"Digits", read_digits},         {"Punctuation", read_punctuation}, {"WhitespaceSplit", read_whitespace_split},
        {"Whitespace", read_whitespace}, {"BertPreTokenizer", read_bert},   {0},
    };
    return hg_component_read(tokenizer, section, "pretokenizers", kinds, work->err);
}
