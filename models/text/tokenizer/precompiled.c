/* SentencePiece's character map: a count of bytes, a double-array trie of that size in the layout of Darts-clone, and
 * the terminated replacements. It is applied as `tokenizers` does, which is not quite as SentencePiece does: a short
 * grapheme is replaced whole by the shortest key that starts it, and any other a character at a time. */
#include <openssl/evp.h>

#include "models/text/tokenizer/stage.h"

enum { SHORT_GRAPHEME_BYTES = 5 };

hg_status hg_precompiled_read(hg_text_stage *stage, const hg_json *component, hg_arena *arena, hg_error *err) {
    const hg_json *encoded;
    HG_TRY(hg_json_need(component, "precompiled_charsmap", HG_JSON_STRING, &encoded, err));
    uint32_t *map = hg_arena_array(arena, encoded->size / 4 * 3 + sizeof *map, 1, err);
    if (!map) return HG_NO_MEMORY;
    /* Padding decodes to NULs, which do no harm after the last replacement. */
    const int bytes = EVP_DecodeBlock((uint8_t *)map, (const uint8_t *)encoded->text, (int)encoded->size);
    if (bytes < 0) return hg_fail(err, HG_INVALID, "\"precompiled_charsmap\" is not base64");
    const size_t trie_end = sizeof *map + map[0];
    if (map[0] < sizeof *map || trie_end > (size_t)bytes)
        return hg_fail(err, HG_INVALID, "\"precompiled_charsmap\" is cut short");
    *stage = (hg_text_stage){.rewrite = hg_rewrite_precompiled,
                             .units = map + 1,
                             .unit_count = map[0] / sizeof *map,
                             .text = {(const char *)map + trie_end, bytes - trie_end}};
    return hg_span_check(stage->text, err);
}

static uint32_t offset_of(uint32_t unit) { return unit >> 10 << (unit & 0x200 ? 8 : 0); }

/* NULL if there is none, or if the map points outside itself. */
static const char *replacement_of(const hg_text_stage *stage, hg_span key) {
    uint32_t node = offset_of(stage->units[0]);
    for (size_t at = 0; at < key.bytes && key.data[at]; at++) {
        node ^= (uint8_t)key.data[at];
        if (node >= stage->unit_count) return NULL;
        const uint32_t unit = stage->units[node];
        if ((unit & 0x800000ff) != (uint8_t)key.data[at]) return NULL;
        node ^= offset_of(unit);
        if (!(unit & 0x100)) continue;
        const size_t start = node < stage->unit_count ? stage->units[node] & 0x7fffffff : SIZE_MAX;
        const bool is_sound = start < stage->text.bytes && !hg_byte_continues(stage->text.data[start]);
        return is_sound ? stage->text.data + start : NULL;
    }
    return NULL;
}

static void add_grapheme(const hg_text_stage *stage, hg_span grapheme, hg_text *out) {
    const char *whole = grapheme.bytes <= SHORT_GRAPHEME_BYTES ? replacement_of(stage, grapheme) : NULL;
    if (whole || grapheme.bytes == 1) {
        hg_text_add(out, whole ? whole : grapheme.data, whole ? strlen(whole) : 1);
        return;
    }
    for (size_t start = 0, end = 0; start < grapheme.bytes; start = end) {
        hg_character_next(grapheme, &end);
        const char *found = replacement_of(stage, hg_span_cut(grapheme, start, end));
        hg_text_add(out, found ? found : grapheme.data + start, found ? strlen(found) : end - start);
    }
}

hg_status hg_rewrite_precompiled(const hg_text_stage *stage, hg_text_piece *piece, hg_text *out, hg_text_work *work) {
    (void)work;
    const hg_span text = piece->text;
    if (!text.bytes) return HG_OK;
    size_t start = 0, at = 0;
    for (int32_t previous = hg_character_next(text, &at), state = 0; at < text.bytes;) {
        const size_t boundary = at;
        const int32_t character = hg_character_next(text, &at);
        const bool is_plain = (previous | character) < 0x80 && previous != '\r';
        if (is_plain || utf8proc_grapheme_break_stateful(previous, character, &state)) {
            add_grapheme(stage, hg_span_cut(text, start, boundary), out);
            start = boundary;
            state = 0;
        }
        previous = character;
    }
    add_grapheme(stage, hg_span_from(text, start), out);
    piece->text = hg_text_span(out);
    return HG_OK;
}
