/* NFD, NFKD, NFC and NFKC. utf8proc decomposes and composes, but marks are put in order here, as its own sort takes
 * quadratic time on a long run of them. */
#include "models/text/tokenizer/stage.h"

enum {
    MOST_PARTS = 18, /* of one character, U+FDFA */
    CLASSES = 256,
    /* utf8proc 2.8 takes this vowel for "no final consonant" and drops it after a syllable. Nothing composes with it,
     * so a run can end before it. */
    HANGUL_O_YAE = 0x11a7,
};

static int class_of(int32_t character) { return utf8proc_get_property(character)->combining_class; }

static void sort_marks(int32_t *marks, size_t count, int32_t *spare) {
    size_t starts[CLASSES + 1] = {0};
    for (size_t i = 0; i < count; i++) starts[class_of(marks[i]) + 1]++;
    for (int rank = 1; rank < CLASSES; rank++) starts[rank] += starts[rank - 1];
    for (size_t i = 0; i < count; i++) spare[starts[class_of(marks[i])]++] = marks[i];
    memcpy(marks, spare, count * sizeof *marks);
}

static void order_marks(int32_t *characters, size_t count, int32_t *spare) {
    for (size_t start = 0, end; start < count; start = end + 1) {
        bool is_ordered = true;
        int previous = 0, current;
        for (end = start; end < count && (current = class_of(characters[end])); end++, previous = current)
            is_ordered &= previous <= current;
        if (!is_ordered) sort_marks(characters + start, end - start, spare);
    }
}

/* Normalises from `*at` up to the next character that cannot combine with what is before it. */
static hg_status add_run(const hg_text_stage *stage, hg_span text, size_t *at, hg_text *out, hg_text_work *work) {
    const utf8proc_option_t options = UTF8PROC_DECOMPOSE | (stage->is_compatible ? UTF8PROC_COMPAT : 0);
    hg_text *parts = &work->scratch;
    parts->bytes = 0;
    for (size_t next = *at; next < text.bytes; *at = next) {
        const int32_t character = hg_character_next(text, &next);
        if (parts->bytes && (character < 0x80 || character == HANGUL_O_YAE)) break;
        int32_t *end = (int32_t *)hg_text_reserve(parts, MOST_PARTS * sizeof *end);
        if (!end) return HG_NO_MEMORY;
        parts->bytes += utf8proc_decompose_char(character, end, MOST_PARTS, options, NULL) * sizeof *end;
    }
    int32_t *spare = (int32_t *)hg_text_reserve(parts, parts->bytes), *characters = (int32_t *)parts->data;
    char *to = hg_text_reserve(out, parts->bytes);
    if (!spare || !to) return HG_NO_MEMORY;
    ptrdiff_t count = spare - characters;
    order_marks(characters, count, spare);
    if (stage->composes) count = utf8proc_normalize_utf32(characters, count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    for (ptrdiff_t i = 0; i < count; i++) to = hg_character_put(to, characters[i]);
    out->bytes = to - out->data;
    return HG_OK;
}

hg_status hg_rewrite_unicode_form(const hg_text_stage *stage, hg_text_piece *piece, hg_text *out, hg_text_work *work) {
    const hg_span text = piece->text;
    for (size_t at = 0; at < text.bytes;) {
        size_t end = at;
        while (end < text.bytes && (uint8_t)text.data[end] < 0x80) end++;
        if (end == text.bytes && at == 0) return HG_OK;
        if (end < text.bytes && end > at) end--; /* the last of the ASCII may take an accent */
        hg_text_add(out, text.data + at, end - at);
        at = end;
        if (at < text.bytes) HG_TRY(add_run(stage, text, &at, out, work));
    }
    piece->text = hg_text_span(out);
    return HG_OK;
}
