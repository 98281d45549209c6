#include "models/text/tokenizer/characters.h"

hg_status hg_span_check(hg_span text, hg_error *err) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    for (size_t at = 0; at < text.bytes;) {
        int32_t character;
        ptrdiff_t length = bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, text.bytes - at, &character);
        if (length < 0) return hg_fail(err, HG_INVALID, "not UTF-8 at byte %zu (0x%02x)", at, bytes[at]);
        at += length;
    }
    return HG_OK;
}

size_t hg_span_skip_space(hg_span text, size_t at) {
    for (size_t next = at; next < text.bytes && hg_is_space(hg_character_next(text, &next));) at = next;
    return at;
}

size_t hg_span_skip_space_back(hg_span text, size_t at) {
    for (size_t next = at; next > 0 && hg_is_space(hg_character_previous(text, &next));) at = next;
    return at;
}

static bool is_within(int32_t value, int32_t first, int32_t last) { return value >= first && value <= last; }

static bool has_category(int32_t character, utf8proc_category_t first, utf8proc_category_t last) {
    return is_within(utf8proc_category(character), first, last);
}

bool hg_is_space(int32_t character) {
    if (character <= 0x85) return character == ' ' || is_within(character, '\t', '\r') || character == 0x85;
    return character <= 0x3000 && has_category(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

/* ASCII's symbols count too. */
bool hg_is_punctuation(int32_t character) {
    if (character >= 0x80) return has_category(character, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
    return is_within(character, '!', '~') && !is_within(character | 0x20, 'a', 'z') && !hg_is_number(character);
}

bool hg_is_number(int32_t character) {
    if (character < 0x80) return is_within(character, '0', '9');
    return has_category(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool hg_is_mark(int32_t character) { return has_category(character, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME); }

/* `\w` by annex C of UTS #18. The ranges are the joiners, and the letters in circles and squares. */
bool hg_is_word(int32_t character) {
    return has_category(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           utf8proc_category(character) == UTF8PROC_CATEGORY_PC || is_within(character, 0x200c, 0x200d) ||
           is_within(character, 0x24b6, 0x24e9) || is_within(character, 0x1f130, 0x1f149) ||
           is_within(character, 0x1f150, 0x1f169) || is_within(character, 0x1f170, 0x1f189);
}

int hg_byte_of_character(int32_t character) {
    if (character >= HG_BYTE_CHARACTERS) return -1;
    if (character < 0x100) return hg_character_of_byte(character) == character ? character : -1;
    return character <= 0x120 ? character - 0x100 : character == 0x143 ? 0xad : character - 0x121 + 0x7f;
}
