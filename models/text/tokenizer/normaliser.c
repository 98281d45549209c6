/* The file's "normalizer", as stages. */
#include "models/text/tokenizer/parts.h"

static hg_status add_if(bool is_wanted, hg_rewrite *rewrite, hg_tokenizer *tokenizer, hg_error *err) {
    return is_wanted ? hg_text_stages_add(&tokenizer->stages, (hg_text_stage){.rewrite = rewrite}, err) : HG_OK;
}

static hg_status read_form(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    const char *name = hg_json_get(component, "type")->text;
    const hg_text_stage stage = {
        .rewrite = hg_rewrite_unicode_form, .is_compatible = strchr(name, 'K'), .composes = strchr(name, 'C')};
    return hg_text_stages_add(&tokenizer->stages, stage, err);
}

static hg_status read_lowercase(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    (void)component;
    return add_if(true, hg_rewrite_lowercase, tokenizer, err);
}

static hg_status read_strip_accents(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    (void)component;
    return add_if(true, hg_rewrite_drop_marks, tokenizer, err);
}

static hg_status read_strip(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    bool left = true, right = true;
    HG_TRY(hg_json_flag(component, "strip_left", &left, err));
    HG_TRY(hg_json_flag(component, "strip_right", &right, err));
    HG_TRY(add_if(left, hg_rewrite_strip_start, tokenizer, err));
    return add_if(right, hg_rewrite_strip_end, tokenizer, err);
}

static hg_status read_prepend(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    hg_text_stage stage = {.rewrite = hg_rewrite_prepend};
    HG_TRY(hg_json_string(component, "prepend", &tokenizer->arena, &stage.text, err));
    return hg_text_stages_add(&tokenizer->stages, stage, err);
}

static hg_status read_replace(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    return hg_text_stages_add_replace(&tokenizer->stages, component, &tokenizer->arena, err);
}

static hg_status read_bert(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    bool cleans = true, spaces_ideographs = true, lowers = true;
    HG_TRY(hg_json_flag(component, "clean_text", &cleans, err));
    HG_TRY(hg_json_flag(component, "handle_chinese_chars", &spaces_ideographs, err));
    HG_TRY(hg_json_flag(component, "lowercase", &lowers, err));
    bool drops_accents = lowers;
    HG_TRY(hg_json_flag(component, "strip_accents", &drops_accents, err));
    HG_TRY(add_if(cleans, hg_rewrite_clean, tokenizer, err));
    HG_TRY(add_if(spaces_ideographs, hg_rewrite_space_ideographs, tokenizer, err));
    HG_TRY(add_if(drops_accents, hg_rewrite_unicode_form, tokenizer, err));
    HG_TRY(add_if(drops_accents, hg_rewrite_drop_accents, tokenizer, err));
    return add_if(lowers, hg_rewrite_lowercase, tokenizer, err);
}

static hg_status read_precompiled(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    hg_text_stage stage;
    HG_TRY(hg_precompiled_read(&stage, component, &tokenizer->arena, err));
    return hg_text_stages_add(&tokenizer->stages, stage, err);
}

hg_status hg_normaliser_read(hg_tokenizer *tokenizer, const hg_json *section, hg_text_work *work) {
    static const hg_component_kind kinds[] = {
        {"NFC", read_form},
        {"NFD", read_form},
        {"NFKC", read_form},
        {"NFKD", read_form},
        {"Lowercase", read_lowercase},
        {"StripAccents", read_strip_accents},
        {"Strip", read_strip},
        {"Prepend", read_prepend},
        {"Replace", read_replace},
        {"BertNormalizer", read_bert},
        {"Precompiled", read_precompiled},
        {0},
    };
    HG_TRY(hg_component_read(tokenizer, section, "normalizers", kinds, work->err));
    tokenizer->normaliser_count = tokenizer->stages.count;
    return HG_OK;
}

hg_status hg_normalise(const hg_tokenizer *tokenizer, hg_text_piece *piece, hg_text_work *work) {
    for (int i = 0; i < tokenizer->normaliser_count; i++)
        HG_TRY(hg_text_stages_rewrite(&tokenizer->stages, i, piece, work));
    return HG_OK;
}

hg_status hg_tokenizer_lower_case(hg_tokenizer *tokenizer, hg_error *err) {
    hg_text_stage *stages = tokenizer->stages.items;
    for (int i = 0; i < tokenizer->normaliser_count; i++)
        if (stages[i].rewrite == hg_rewrite_lowercase) return HG_OK;
    HG_TRY(add_if(true, hg_rewrite_lowercase, tokenizer, err));
    memmove(stages + 1, stages, (tokenizer->stages.count - 1) * sizeof *stages);
    stages[0] = (hg_text_stage){.rewrite = hg_rewrite_lowercase};
    tokenizer->normaliser_count++;
    return HG_OK;
}
