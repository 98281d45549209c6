/* The rewrites that need no table. */
#include "models/text/tokenizer/stage.h"

hg_status hg_rewrite_replace(const hg_text_stage *stage, hg_text_piece *piece, hg_text *out, hg_text_work *work) {
    const hg_span text = piece->text;
    hg_match match = {0};
    if (text.bytes) HG_TRY(hg_pattern_next(&stage->pattern, text, &work->matcher, &match));
    if (!match.is_found) return HG_OK;
    if (match.start == 0 && match.end > 0) {
        /* `tokenizers` places a replacement at the last character that it replaces. */
        size_t last = match.end;
        hg_character_previous(text, &last);
        if (last > 0 || !stage->text.bytes) piece->is_first = false;
    }
    size_t done = 0;
    while (match.is_found) {
        hg_text_add(out, text.data + done, match.start - done);
        hg_text_add(out, stage->text.data, stage->text.bytes);
        done = match.end;
        HG_TRY(hg_pattern_next(&stage->pattern, text, &work->matcher, &match));
    }
    hg_text_add(out, text.data + done, text.bytes - done);
    piece->text = hg_text_span(out);
    return HG_OK;
}

static hg_status prepend(hg_span prefix, hg_text_piece *piece, hg_text *out) {
    hg_text_add(out, prefix.data, prefix.bytes);
    hg_text_add(out, piece->text.data, piece->text.bytes);
    piece->text = hg_text_span(out);
    return HG_OK;
}

hg_status hg_rewrite_prepend(const hg_text_stage *stage, hg_text_piece *piece, hg_text *out, hg_text_work *work) {
    (void)work;
    return piece->text.bytes ? prepend(stage->text, piece, out) : HG_OK;
}

hg_status hg_rewrite_ensure_prefix(const hg_text_stage *stage, hg_text_piece *piece, hg_text *out, hg_text_work *work) {
    return hg_span_starts(piece->text, stage->text) ? HG_OK : hg_rewrite_prepend(stage, piece, out, work);
}

hg_status hg_rewrite_join_word(const hg_text_stage *stage, hg_text_piece *piece, hg_text *out, hg_text_work *work) {
    (void)work;
    if (!hg_span_starts(piece->text, stage->text)) return prepend(hg_span_of(" "), piece, out);
    piece->text = hg_span_from(piece->text, stage->text.bytes);
    return HG_OK;
}

hg_status hg_rewrite_strip_start(const hg_text_stage *stage, hg_text_piece *piece, hg_text *out, hg_text_work *work) {
    (void)stage, (void)out, (void)work;
    const size_t start = hg_span_skip_space(piece->text, 0);
    *piece = (hg_text_piece){hg_span_from(piece->text, start), piece->is_first && start == 0};
    return HG_OK;
}

hg_status hg_rewrite_strip_end(const hg_text_stage *stage, hg_text_piece *piece, hg_text *out, hg_text_work *work) {
    (void)stage, (void)out, (void)work;
    piece->text.bytes = hg_span_skip_space_back(piece->text, piece->text.bytes);
    return HG_OK;
}

/* Writes at most twice the character's bytes, and returns their end. */
typedef char *character_map(char *to, int32_t character);

static HG_INLINE hg_status map_characters(character_map *map, hg_text_piece *piece, hg_text *out) {
    const hg_span text = piece->text;
    char *to = hg_text_reserve(out, 2 * text.bytes);
    if (!to) return HG_NO_MEMORY;
    const char *start = to;
    for (size_t at = 0; at < text.bytes;) {
        to = map(to, hg_character_next(text, &at));
        if (to == start) piece->is_first = false;
    }
    piece->text = (hg_span){start, to - start};
    return HG_OK;
}

static char *lower(char *to, int32_t character) {
    if (character < 0x80) return hg_character_put(to, character | (character >= 'A' && character <= 'Z') << 5);
    /* The one character whose lower case is two. */
    if (character == 0x130) return hg_character_put(hg_character_put(to, 'i'), 0x307);
    return hg_character_put(to, utf8proc_tolower(character));
}

static char *drop_mark(char *to, int32_t character) {
    return hg_is_mark(character) ? to : hg_character_put(to, character);
}

static char *drop_accent(char *to, int32_t character) {
    const bool is_accent = character >= 0x80 && utf8proc_category(character) == UTF8PROC_CATEGORY_MN;
    return is_accent ? to : hg_character_put(to, character);
}

static char *clean(char *to, int32_t character) {
    if (character >= ' ' && character <= '~') return hg_character_put(to, character);
    const bool is_control = utf8proc_category(character) >= UTF8PROC_CATEGORY_CC;
    if (character == 0xfffd || (is_control && character != '\t' && character != '\n' && character != '\r')) return to;
    return hg_character_put(to, hg_is_space(character) ? ' ' : character);
}

static char *space_ideograph(char *to, int32_t character) {
    /* Extension E starts at U+2B820, but `tokenizers` starts it at U+2B920. */
    static const int32_t blocks[][2] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},  {0x20000, 0x2a6df},
                                        {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f}};
    for (size_t i = 0; i < HG_COUNT(blocks) && character >= blocks[i][0]; i++)
        if (character <= blocks[i][1])
            return hg_character_put(hg_character_put(hg_character_put(to, ' '), character), ' ');
    return hg_character_put(to, character);
}

hg_status hg_rewrite_lowercase(const hg_text_stage *stage, hg_text_piece *piece, hg_text *out, hg_text_work *work) {
    (void)stage, (void)work;
    return map_characters(lower, piece, out);
}

hg_status hg_rewrite_drop_marks(const hg_text_stage *stage, hg_text_piece *piece, hg_text *out, hg_text_work *work) {
    (void)stage, (void)work;
    return map_characters(drop_mark, piece, out);
}

hg_status hg_rewrite_drop_accents(const hg_text_stage *stage, hg_text_piece *piece, hg_text *out, hg_text_work *work) {
    (void)stage, (void)work;
    return map_characters(drop_accent, piece, out);
}

hg_status hg_rewrite_clean(const hg_text_stage *stage, hg_text_piece *piece, hg_text *out, hg_text_work *work) {
    (void)stage, (void)work;
    return map_characters(clean, piece, out);
}

hg_status hg_rewrite_space_ideographs(const hg_text_stage *stage, hg_text_piece *piece, hg_text *out,
                                      hg_text_work *work) {
    (void)stage, (void)work;
    return map_characters(space_ideograph, piece, out);
}

hg_status hg_rewrite_spell_bytes(const hg_text_stage *stage, hg_text_piece *piece, hg_text *out, hg_text_work *work) {
    (void)stage, (void)work;
    const hg_span text = piece->text;
    char *start = hg_text_reserve(out, 2 * text.bytes), *to = start;
    if (!start) return HG_NO_MEMORY;
    for (size_t at = 0; at < text.bytes; at++) to = hg_character_put(to, hg_character_of_byte(text.data[at]));
    piece->text = (hg_span){start, to - start};
    return HG_OK;
}
