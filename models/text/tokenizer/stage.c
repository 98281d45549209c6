#include "models/text/tokenizer/stage.h"

void hg_text_work_init(hg_text_work *work, hg_memory_budget *budget, hg_error *err) {
    work->arena = (hg_arena){.budget = budget};
    work->err = err;
    work->matcher = (hg_pattern_matcher){.arena = &work->arena, .err = err};
    work->scratch = (hg_text){.arena = &work->arena, .err = err};
    for (int i = 0; i < HG_MAX_STAGES; i++) work->outputs[i] = work->scratch;
}

hg_status hg_text_stages_add(hg_text_stages *stages, hg_text_stage stage, hg_error *err) {
    if (stages->count == HG_MAX_STAGES) {
        hg_pattern_fini(&stage.pattern);
        return hg_fail(err, HG_UNSUPPORTED, "more than %d steps are not supported", HG_MAX_STAGES);
    }
    stages->items[stages->count++] = stage;
    return HG_OK;
}

hg_status hg_text_stages_add_replace(hg_text_stages *stages, const hg_json *component, hg_arena *arena, hg_error *err) {
    hg_text_stage stage = {.rewrite = hg_rewrite_replace};
    HG_TRY(hg_json_string(component, "content", arena, &stage.text, err));
    HG_TRY(hg_pattern_read(&stage.pattern, component, arena, err));
    return hg_text_stages_add(stages, stage, err);
}

void hg_text_stages_fini(hg_text_stages *stages) {
    while (stages->count) hg_pattern_fini(&stages->items[--stages->count].pattern);
}

hg_status hg_text_stages_rewrite(const hg_text_stages *stages, int index, hg_text_piece *piece, hg_text_work *work) {
    const hg_text_stage *stage = &stages->items[index];
    if (stage->scope == (piece->is_first ? HG_ON_LATER_PIECES : HG_ON_FIRST_PIECE)) return HG_OK;
    hg_text *out = &work->outputs[index];
    out->bytes = 0;
    HG_TRY(stage->rewrite(stage, piece, out, work));
    return hg_text_status(out);
}

hg_status hg_pattern_read(hg_pattern *pattern, const hg_json *component, hg_arena *arena, hg_error *err) {
    const hg_json *choice, *source;
    HG_TRY(hg_json_need(component, "pattern", HG_JSON_OBJECT, &choice, err));
    if (hg_json_get(choice, "Regex")) {
        HG_TRY(hg_json_need(choice, "Regex", HG_JSON_STRING, &source, err));
        return hg_pattern_compile(pattern, hg_json_span(source), arena, err);
    }
    HG_TRY(hg_json_string(choice, "String", arena, &pattern->literal, err));
    return pattern->literal.bytes ? HG_OK : hg_pattern_compile(pattern, pattern->literal, arena, err);
}

hg_status hg_metaspace_read(hg_metaspace *out, const hg_json *component, hg_arena *arena, hg_error *err) {
    *out = (hg_metaspace){.prepends = true, .splits = true};
    HG_TRY(hg_json_string(component, "replacement", arena, &out->replacement, err));
    if (!out->replacement.bytes) return hg_fail(err, HG_INVALID, "\"replacement\" is empty");
    HG_TRY(hg_json_flag(component, "add_prefix_space", &out->prepends, err));
    HG_TRY(hg_json_flag(component, "split", &out->splits, err));
    const hg_json *scheme = hg_json_get(component, "prepend_scheme");
    if (hg_json_is(scheme, "never"))
        out->prepends = false;
    else if (hg_json_is(scheme, "first"))
        out->prepends_only_first = true;
    else if (scheme && !hg_json_is(scheme, "always"))
        return hg_fail(err, HG_UNSUPPORTED, "the prepend_scheme \"%s\" is not supported", scheme->text);
    return HG_OK;
}
