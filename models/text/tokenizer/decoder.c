/* The file's "decoder". Only orders of steps that can be streamed are taken: those that see one token alone, then the
 * step to bytes, then taking spaces from the start of the whole. So each token's bytes can be worked out at load. */
#include <ctype.h>
#include <stdlib.h>

#include "models/text/tokenizer/parts.h"

static hg_status enter_phase(hg_decoder *decoder, hg_decoding_phase earliest, hg_decoding_phase latest,
                             hg_decoding_phase next, hg_error *err) {
    if (decoder->phase < earliest || decoder->phase > latest)
        return hg_fail(err, HG_UNSUPPORTED, "not supported at this place in the sequence");
    decoder->phase = next;
    return HG_OK;
}

static hg_status expect_tokens(hg_decoder *decoder, hg_decoding_phase next, hg_error *err) {
    return enter_phase(decoder, HG_DECODING_TOKENS, HG_DECODING_TOKENS, next, err);
}

static hg_status read_replace(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    HG_TRY(expect_tokens(&tokenizer->decoder, HG_DECODING_TOKENS, err));
    return hg_text_stages_add_replace(&tokenizer->decoder.stages, component, &tokenizer->arena, err);
}

static hg_text_stage replacing(hg_span from, const char *to) {
    return (hg_text_stage){.rewrite = hg_rewrite_replace, .pattern.literal = from, .text = hg_span_of(to)};
}

static hg_status read_metaspace(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    hg_metaspace settings;
    HG_TRY(expect_tokens(&tokenizer->decoder, HG_DECODING_TOKENS, err));
    HG_TRY(hg_metaspace_read(&settings, component, &tokenizer->arena, err));
    hg_text_stage drop = replacing(settings.replacement, "");
    drop.scope = HG_ON_FIRST_PIECE;
    if (settings.prepends) HG_TRY(hg_text_stages_add(&tokenizer->decoder.stages, drop, err));
    return hg_text_stages_add(&tokenizer->decoder.stages, replacing(settings.replacement, " "), err);
}

static hg_status read_wordpiece(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    static const char *const tidyings[][2] = {
        {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},    {" n't", "n't"},
        {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
    };
    hg_text_stages *stages = &tokenizer->decoder.stages;
    hg_text_stage join = {.rewrite = hg_rewrite_join_word, .scope = HG_ON_LATER_PIECES};
    bool tidies = true;
    HG_TRY(expect_tokens(&tokenizer->decoder, HG_DECODING_TOKENS, err));
    HG_TRY(hg_json_string(component, "prefix", &tokenizer->arena, &join.text, err));
    HG_TRY(hg_json_flag(component, "cleanup", &tidies, err));
    HG_TRY(hg_text_stages_add(stages, join, err));
    for (size_t i = 0; tidies && i < HG_COUNT(tidyings); i++)
        HG_TRY(hg_text_stages_add(stages, replacing(hg_span_of(tidyings[i][0]), tidyings[i][1]), err));
    return HG_OK;
}

static hg_status read_byte_level(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    (void)component;
    tokenizer->decoder.is_byte_level = true;
    return expect_tokens(&tokenizer->decoder, HG_DECODING_TEXT, err);
}

static hg_status read_byte_fallback(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    (void)component;
    tokenizer->decoder.has_byte_fallback = true;
    return expect_tokens(&tokenizer->decoder, HG_DECODING_BYTES, err);
}

static hg_status read_fuse(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    (void)component;
    return enter_phase(&tokenizer->decoder, HG_DECODING_TOKENS, HG_DECODING_TEXT, HG_DECODING_TEXT, err);
}

static hg_status read_strip(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err) {
    hg_decoder *decoder = &tokenizer->decoder;
    int32_t from_end;
    HG_TRY(enter_phase(decoder, HG_DECODING_TEXT, HG_DECODING_TEXT, HG_DECODING_DONE, err));
    HG_TRY(hg_json_string(component, "content", &tokenizer->arena, &decoder->stripped, err));
    HG_TRY(hg_json_whole(hg_json_get(component, "start"), "\"start\"", INT32_MAX, &decoder->strip_count, err));
    HG_TRY(hg_json_whole(hg_json_get(component, "stop"), "\"stop\"", INT32_MAX, &from_end, err));
    return from_end ? hg_fail(err, HG_UNSUPPORTED, "a \"stop\" other than 0 is not supported") : HG_OK;
}

/* A token with any character that stands for no byte, as an added one may have, is taken as it is. */
static hg_span unspell_bytes(hg_span spelling, char *bytes) {
    size_t count = 0;
    for (size_t at = 0; at < spelling.bytes;) {
        const int byte = hg_byte_of_character(hg_character_next(spelling, &at));
        if (byte < 0) return spelling;
        bytes[count++] = (char)byte;
    }
    return (hg_span){bytes, count};
}

static hg_span unspell_fallback(hg_span spelling, char *byte) {
    if (spelling.bytes != strlen("<0x00>") || !hg_span_starts(spelling, hg_span_of("<0x")) ||
        !isxdigit((uint8_t)spelling.data[3]) || !isxdigit((uint8_t)spelling.data[4]) || spelling.data[5] != '>')
        return spelling;
    *byte = (char)strtol((const char[]){spelling.data[3], spelling.data[4], '\0'}, NULL, 16);
    return (hg_span){byte, 1};
}

hg_status hg_decoder_spell(const hg_decoder *decoder, const hg_token *token, bool is_first, hg_text_work *work,
                           hg_span *out) {
    hg_text_piece piece = {.text = hg_token_spelling(token)};
    for (int i = 0; i < decoder->stages.count; i++) {
        piece.is_first = is_first;
        HG_TRY(hg_text_stages_rewrite(&decoder->stages, i, &piece, work));
    }
    char *bytes = hg_text_work_scratch(work, piece.text.bytes);
    if (!bytes) return HG_NO_MEMORY;
    *out = piece.text;
    if (decoder->is_byte_level) *out = unspell_bytes(piece.text, bytes);
    if (decoder->has_byte_fallback) *out = unspell_fallback(piece.text, bytes);
    return HG_OK;
}

static hg_status spell_all(hg_tokenizer *tokenizer, hg_text_work *work) {
    hg_text all = {.arena = &work->arena, .err = work->err};
    hg_token *const end = tokenizer->tokens + tokenizer->size;
    for (hg_token *token = tokenizer->tokens; token < end; token++) {
        hg_span bytes;
        if (!token->spelling) continue;
        HG_TRY(hg_decoder_spell(&tokenizer->decoder, token, false, work, &bytes));
        hg_text_add(&all, bytes.data, bytes.bytes);
        token->decoded_bytes = bytes.bytes;
    }
    HG_TRY(hg_text_status(&all));
    if (all.bytes > UINT32_MAX) return hg_fail(work->err, HG_UNSUPPORTED, "the tokens decode to over 4 GiB");
    const char *kept = hg_arena_text(&tokenizer->arena, all.data, all.bytes, work->err);
    if (!kept) return HG_NO_MEMORY;
    for (hg_token *token = tokenizer->tokens; token < end; kept += token++->decoded_bytes)
        if (token->spelling) token->decoded = kept;
    return HG_OK;
}

hg_status hg_decoder_read(hg_tokenizer *tokenizer, const hg_json *section, hg_text_work *work) {
    static const hg_component_kind kinds[] = {
        {"Replace", read_replace},
        {"Metaspace", read_metaspace},
        {"WordPiece", read_wordpiece},
        {"ByteLevel", read_byte_level},
        {"ByteFallback", read_byte_fallback},
        {"Fuse", read_fuse},
        {"Strip", read_strip},
        {0},
    };
    const hg_text_stage space_between = {
        .rewrite = hg_rewrite_prepend, .scope = HG_ON_LATER_PIECES, .text = hg_span_of(" ")};
    if (!section) HG_TRY(hg_text_stages_add(&tokenizer->decoder.stages, space_between, work->err));
    HG_TRY(hg_component_read(tokenizer, section, "decoders", kinds, work->err));
    return spell_all(tokenizer, work);
}
