/* The file's "post_processor", as a template for one text and one for two; and truncation to fit them. */
#include "models/text/tokenizer/parts.h"

static hg_status add_slot(hg_template *template, int32_t id, int32_t type_id, hg_error *err) {
    if (template->count == HG_MAX_SLOTS)
        return hg_fail(err, HG_UNSUPPORTED, "a template of over %d parts is not supported", HG_MAX_SLOTS);
    template->slots[template->count++] = (struct hg_slot){id, type_id};
    return HG_OK;
}

static hg_status read_id(const hg_tokenizer *tokenizer, const hg_json *value, int32_t *id, hg_error *err) {
    HG_TRY(hg_json_whole(value, "a token's id", tokenizer->size - 1, id, err));
    return tokenizer->tokens[*id].spelling ? HG_OK : hg_fail(err, HG_INVALID, "no token has the id %d", *id);
}

static hg_status read_part(const hg_tokenizer *tokenizer, const hg_json *component, const hg_json *part,
                           hg_template *template, hg_error *err) {
    const hg_json *text = hg_json_get(part, "Sequence"), *fields = text, *name, *ids;
    int32_t type_id, id;
    if (!text) HG_TRY(hg_json_need(part, "SpecialToken", HG_JSON_OBJECT, &fields, err));
    HG_TRY(hg_json_need(fields, "id", HG_JSON_STRING, &name, err));
    HG_TRY(hg_json_whole(hg_json_get(fields, "type_id"), "\"type_id\"", UINT8_MAX, &type_id, err));
    if (text && hg_json_is(name, "A")) return add_slot(template, HG_SLOT_TEXT, type_id, err);
    if (text && hg_json_is(name, "B") && template == &tokenizer->pair)
        return add_slot(template, HG_SLOT_PAIR, type_id, err);
    const hg_json *special = text ? NULL : hg_json_get(hg_json_get(component, "special_tokens"), name->text);
    if (!special) return hg_fail(err, HG_INVALID, "a template names \"%s\", which it does not have", name->text);
    HG_TRY(hg_json_need(special, "ids", HG_JSON_ARRAY, &ids, err));
    for (const hg_json *each = ids->first; each; each = each->next) {
        HG_TRY(read_id(tokenizer, each, &id, err));
        HG_TRY(add_slot(template, id, type_id, err));
    }
    return HG_OK;
}

static hg_status claim_templates(hg_tokenizer *tokenizer, hg_error *err) {
    if (tokenizer->has_template) return hg_fail(err, HG_UNSUPPORTED, "a second template is not supported");
    tokenizer->has_template = true;
    tokenizer->single.count = tokenizer->pair.count = 0;
    return HG_OK;
}

static hg_status read_templates(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    HG_TRY(claim_templates(tokenizer, err));
    for (int is_pair = 0; is_pair < 2; is_pair++) {
        const hg_json *parts;
        HG_TRY(hg_json_need(component, is_pair ? "pair" : "single", HG_JSON_ARRAY, &parts, err));
        for (const hg_json *part = parts->first; part; part = part->next)
            HG_TRY(read_part(tokenizer, component, part, is_pair ? &tokenizer->pair : &tokenizer->single, err));
    }
    return HG_OK;
}

static hg_status read_marker(const hg_tokenizer *tokenizer, const hg_json *component, const char *key, int32_t *id,
                             hg_error *err) {
    const hg_json *marker = hg_json_get(component, key);
    if (!hg_json_is_pair(marker, HG_JSON_NUMBER))
        return hg_fail(err, HG_INVALID, "\"%s\" must be a token and its id", key);
    return read_id(tokenizer, marker->first->next, id, err);
}

static hg_status read_bert_or_roberta(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    int32_t cls, sep;
    HG_TRY(claim_templates(tokenizer, err));
    HG_TRY(read_marker(tokenizer, component, "cls", &cls, err));
    HG_TRY(read_marker(tokenizer, component, "sep", &sep, err));
    tokenizer->single = tokenizer->pair = (hg_template){{{cls, 0}, {HG_SLOT_TEXT, 0}, {sep, 0}}, 3};
    const bool is_bert = hg_json_is(hg_json_get(component, "type"), "BertProcessing");
    if (!is_bert) HG_TRY(add_slot(&tokenizer->pair, sep, 0, err));
    HG_TRY(add_slot(&tokenizer->pair, HG_SLOT_PAIR, is_bert, err));
    return add_slot(&tokenizer->pair, sep, is_bert, err);
}

/* It only trims offsets, which we do not give. */
static hg_status read_byte_level(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    (void)tokenizer, (void)component, (void)err;
    return HG_OK;
}

hg_status hg_post_processor_read(hg_tokenizer *tokenizer, const hg_json *section, hg_text_work *work) {
    static const hg_component_kind kinds[] = {
        {"TemplateProcessing", read_templates},
        {"BertProcessing", read_bert_or_roberta},
        {"RobertaProcessing", read_bert_or_roberta},
        {"ByteLevel", read_byte_level},
        {0},
    };
    tokenizer->single = (hg_template){{{HG_SLOT_TEXT, 0}}, 1};
    tokenizer->pair = (hg_template){{{HG_SLOT_TEXT, 0}, {HG_SLOT_PAIR, 1}}, 2};
    return hg_component_read(tokenizer, section, "processors", kinds, work->err);
}

/* The shorter text keeps half the room at most, unless the longer one needs no more. */
static void share_room(size_t kept[2], size_t room) {
    if (kept[0] + kept[1] <= room) return;
    const int shorter = kept[0] > kept[1];
    if (kept[shorter] > room / 2) kept[shorter] = room / 2;
    kept[!shorter] = room - kept[shorter];
}

static size_t count_slots(const hg_template *template, const hg_encode_request *request, const size_t kept[2]) {
    size_t count = 0;
    for (const struct hg_slot *slot = template->slots; slot < template->slots + template->count; slot++)
        count += slot->id < 0 ? kept[slot->id == HG_SLOT_PAIR] : !request->omits_template;
    return count;
}

hg_status hg_template_fill(const hg_tokenizer *tokenizer, const hg_encode_request *request, const int32_t *ids,
                           const size_t counts[2], hg_arena *arena, hg_encoding *out, hg_error *err) {
    const hg_template *template = request->pair.data ? &tokenizer->pair : &tokenizer->single;
    size_t kept[2] = {counts[0], counts[1]};
    if (request->truncate_to) {
        const size_t added = count_slots(template, request, (size_t[2]){0, 0});
        if (added > request->truncate_to)
            return hg_fail(err, HG_INVALID, "cannot truncate to %zu tokens, as the tokenizer adds %zu of its own",
                           request->truncate_to, added);
        share_room(kept, request->truncate_to - added);
    }
    const size_t count = count_slots(template, request, kept);
    if (request->truncate_to && count > request->truncate_to)
        return hg_fail(err, HG_UNSUPPORTED, "cannot truncate a text that the tokenizer's template repeats");
    int32_t *filled = hg_arena_bytes(arena, count * (sizeof *out->ids + sizeof *out->type_ids), err);
    if (!filled) return HG_NO_MEMORY;
    *out = (hg_encoding){filled, (uint8_t *)(filled + count), 0, count_slots(template, request, counts) - count, false};
    for (const struct hg_slot *slot = template->slots; slot < template->slots + template->count; slot++) {
        const int which = slot->id == HG_SLOT_PAIR;
        const size_t length = slot->id < 0 ? kept[which] : !request->omits_template;
        if (!length) continue;
        const size_t start = (which ? counts[0] : 0) + (request->truncates_start ? counts[which] - kept[which] : 0);
        memcpy(out->ids + out->count, slot->id < 0 ? ids + start : &slot->id, length * sizeof *ids);
        memset(out->type_ids + out->count, slot->type_id, length);
        out->count += length;
    }
    return HG_OK;
}
