/* The methods of Python's str. */
#include <ctype.h>

#include "models/text/jinja/builtin.h"

enum { LEFT = 1, RIGHT = 2 };

static bool is_stripped(hg_render *render, hg_py characters, hg_span text, size_t start) {
    size_t end = start;
    const int32_t character = hg_character_next(text, &end);
    if (!hg_py_is_given(characters)) return hg_render_spend(render, 1) && hg_py_is_space(character);
    const hg_span set = hg_py_need_text(render, characters);
    return hg_render_scan(render, set.bytes) && memmem(set.data, set.bytes, text.data + start, end - start);
}

static hg_span strip_sides(hg_render *render, hg_span text, hg_py characters, int sides) {
    size_t start = 0;
    while (sides & LEFT && start < text.bytes && is_stripped(render, characters, text, start))
        hg_character_next(text, &start);
    for (size_t last = text.bytes; sides & RIGHT && last > start; text.bytes = last) {
        hg_character_previous(text, &last);
        if (!is_stripped(render, characters, text, last)) break;
    }
    return hg_span_from(text, start);
}

static hg_py strip(hg_render *render, const hg_call *call) {
    hg_py stripped = hg_py_string(strip_sides(render, call->self.text, call->values[0], call->variant));
    stripped.is_markup = call->self.is_markup;
    return stripped;
}

/* The offset of the first `sought` from that side, or SIZE_MAX. */
static size_t search(hg_render *render, hg_span text, hg_span sought, int side) {
    if (sought.bytes > text.bytes || !hg_render_scan(render, sought.bytes)) return SIZE_MAX;
    if (side == LEFT) {
        const char *found = memmem(text.data, text.bytes, sought.data, sought.bytes);
        hg_render_scan(render, found ? (size_t)(found - text.data) : text.bytes);
        return found ? (size_t)(found - text.data) : SIZE_MAX;
    }
    for (size_t at = text.bytes - sought.bytes + 1; at-- > 0 && hg_render_spend(render, 1 + sought.bytes / 64);)
        if (hg_span_starts(hg_span_from(text, at), sought)) return at;
    return SIZE_MAX;
}

/* Takes one piece and its separator off that side of `*rest`. False, with nothing taken, if there is no separator. */
static bool take_piece(hg_render *render, hg_span *rest, hg_py separator, int side, hg_span *piece) {
    size_t start = side == LEFT ? 0 : rest->bytes, end = 0;
    if (separator.kind == HG_PY_STRING) {
        start = search(render, *rest, separator.text, side);
        if (start == SIZE_MAX) return false;
        end = start + separator.text.bytes;
    } else {
        for (;; start = side == LEFT ? end : start) {
            if (start == (side == LEFT ? rest->bytes : 0) || !hg_render_spend(render, 1)) return false;
            end = start;
            if (hg_py_is_space(side == LEFT ? hg_character_next(*rest, &end) : hg_character_previous(*rest, &start)))
                break;
        }
    }
    *piece = side == LEFT ? hg_span_cut(*rest, 0, start) : hg_span_from(*rest, end);
    *rest = side == LEFT ? hg_span_from(*rest, end) : hg_span_cut(*rest, 0, start);
    return true;
}

/* Returns their count. With NULL `items` it only counts. */
static size_t list_pieces(hg_render *render, const hg_call *call, hg_py *items, size_t total) {
    const hg_py separator = call->values[0];
    const uint64_t most = hg_py_need_int(render, call->values[1], -1);
    hg_span rest = call->self.text, piece;
    for (size_t count = 0;; count++) {
        if (!hg_py_is_given(separator)) rest = strip_sides(render, rest, separator, call->variant);
        if (!hg_py_is_given(separator) && !rest.bytes) return count;
        const bool has_more = count < most && take_piece(render, &rest, separator, call->variant, &piece);
        if (items) items[call->variant == LEFT ? count : total - 1 - count] = hg_py_string(has_more ? piece : rest);
        if (!has_more) return count + 1;
    }
}

static bool check_separator(hg_render *render, hg_py separator) {
    if (!hg_py_need_text(render, separator).bytes) hg_render_fail(render, "a separator is empty");
    return render->status == HG_OK;
}

static hg_py split(hg_render *render, const hg_call *call) {
    if (hg_py_is_given(call->values[0]) && !check_separator(render, call->values[0])) return call->self;
    const size_t count = list_pieces(render, call, NULL, 0);
    hg_py *items = hg_render_array(render, count, sizeof *items);
    if (items) list_pieces(render, call, items, count);
    return hg_py_list(HG_PY_LIST, render->status == HG_OK ? items : NULL, count);
}

static hg_py partition(hg_render *render, const hg_call *call) {
    hg_py *items = hg_render_array(render, 3, sizeof *items);
    if (!items || !check_separator(render, call->values[0])) return call->self;
    hg_span rest = call->self.text, piece;
    const bool is_found = take_piece(render, &rest, call->values[0], call->variant, &piece);
    items[call->variant == LEFT ? 0 : 2] = hg_py_string(is_found ? piece : rest);
    items[1] = is_found ? call->values[0] : hg_py_of(HG_PY_STRING);
    items[call->variant == LEFT ? 2 : 0] = is_found ? hg_py_string(rest) : hg_py_of(HG_PY_STRING);
    return hg_py_list(HG_PY_TUPLE, items, 3);
}

static bool ends_line(int32_t character) {
    return (character >= '\n' && character <= '\r') || (character >= 0x1c && character <= 0x1e) || character == 0x85 ||
           character == 0x2028 || character == 0x2029;
}

static size_t list_lines(hg_span text, bool keeps_ends, hg_py *items) {
    size_t count = 0;
    for (size_t start = 0, end = 0; start < text.bytes; start = end, count++) {
        size_t stop = end;
        while (end < text.bytes && !ends_line(hg_character_next(text, &end))) stop = end;
        end += hg_span_starts(hg_span_from(text, stop), hg_span_of("\r\n"));
        if (items) items[count] = hg_py_string(hg_span_cut(text, start, keeps_ends ? end : stop));
    }
    return count;
}

static hg_py split_lines(hg_render *render, const hg_call *call) {
    if (!hg_render_scan(render, 2 * call->self.text.bytes)) return call->self;
    const size_t count = list_lines(call->self.text, false, NULL);
    hg_py *items = hg_render_array(render, count, sizeof *items);
    if (items) list_lines(call->self.text, hg_py_is_true(call->values[0]), items);
    return hg_py_list(HG_PY_LIST, items, count);
}

static bool has_at_side(hg_render *render, hg_span text, hg_span part, int side) {
    return part.bytes <= text.bytes && hg_render_scan(render, part.bytes) &&
           hg_span_starts(hg_span_from(text, side == LEFT ? 0 : text.bytes - part.bytes), part);
}

/* The part between the arguments "start" and "end". */
static hg_span window_of(hg_render *render, const hg_call *call) {
    if (!hg_py_is_given(call->values[1]) && !hg_py_is_given(call->values[2])) return call->self.text;
    return hg_py_slice(render, call->self, call->values[1], call->values[2], hg_py_of(HG_PY_ABSENT)).text;
}

static hg_py has_affix(hg_render *render, const hg_call *call) {
    const hg_span text = window_of(render, call);
    const hg_py parts =
        call->values[0].kind == HG_PY_TUPLE ? call->values[0] : hg_py_list(HG_PY_TUPLE, call->values, 1);
    for (size_t i = 0; i < parts.count && hg_render_spend(render, 1); i++)
        if (has_at_side(render, text, hg_py_need_text(render, parts.items[i]), call->variant)) return hg_py_bool(true);
    return hg_py_bool(false);
}

static hg_py remove_affix(hg_render *render, const hg_call *call) {
    const hg_span text = call->self.text, part = hg_py_need_text(render, call->values[0]);
    if (!has_at_side(render, text, part, call->variant)) return call->self;
    return hg_py_string((hg_span){text.data + (call->variant == LEFT ? part.bytes : 0), text.bytes - part.bytes});
}

enum { MUST_FIND = 4 };

static hg_py find(hg_render *render, const hg_call *call) {
    const hg_span window = window_of(render, call), text = call->self.text;
    const size_t at = search(render, window, hg_py_need_text(render, call->values[0]), call->variant & ~MUST_FIND);
    if (at == SIZE_MAX || render->status != HG_OK)
        return call->variant & MUST_FIND ? hg_render_fail(render, "the substring is not there") : hg_py_int(-1);
    return hg_py_int((int64_t)hg_py_length(render, hg_py_string(hg_span_cut(text, 0, window.data - text.data + at))));
}

static hg_py count_parts(hg_render *render, const hg_call *call) {
    hg_span rest = window_of(render, call), piece;
    if (!hg_py_need_text(render, call->values[0]).bytes)
        return hg_py_int((int64_t)hg_py_length(render, hg_py_string(rest)) + 1);
    int64_t count = 0;
    while (take_piece(render, &rest, call->values[0], LEFT, &piece)) count++;
    return hg_py_int(count);
}

static hg_py replace(hg_render *render, const hg_call *call) {
    const hg_span old = hg_py_need_text(render, call->values[0]),
                  replacement = hg_py_need_text(render, call->values[1]);
    const uint64_t most = hg_py_need_int(render, call->values[2], -1);
    const size_t start = render->out.bytes;
    hg_span rest = call->self.text, piece;
    uint64_t count = 0;
    for (; count < most && render->status == HG_OK; count++) {
        if (old.bytes) {
            if (!take_piece(render, &rest, call->values[0], LEFT, &piece)) break;
            hg_render_write(render, piece);
        } else if (count) {
            if (!rest.bytes) break;
            size_t bytes = 0;
            hg_render_character(render, hg_character_next(rest, &bytes));
            rest = hg_span_from(rest, bytes);
        }
        hg_render_write(render, replacement);
    }
    if (!count) return call->self;
    hg_render_write(render, rest);
    return hg_render_take(render, start);
}

static hg_py join(hg_render *render, const hg_call *call) {
    const hg_py parts = hg_py_iterate(render, call->values[0]);
    const size_t start = render->out.bytes;
    for (size_t i = 0; i < parts.count && render->status == HG_OK; i++) {
        if (i) hg_render_write(render, call->self.text);
        hg_render_write(render, hg_py_need_text(render, parts.items[i]));
    }
    return hg_render_take(render, start);
}

enum { LOWER, UPPER, TITLE, CAPITAL };

static bool is_cased(int32_t character) {
    const utf8proc_category_t category = utf8proc_category(character);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

static hg_py change_case(hg_render *render, const hg_call *call) {
    enum { SHARP_S = 0xdf };
    const size_t start = render->out.bytes;
    bool follows_letter = false;
    for (size_t at = 0; at < call->self.text.bytes && render->status == HG_OK;) {
        const bool is_title = (call->variant == TITLE && !follows_letter) || (call->variant == CAPITAL && !at);
        const int32_t character = hg_character_next(call->self.text, &at);
        if (character == SHARP_S)
            hg_render_put(render, call->variant == UPPER ? "SS" : is_title ? "Ss" : "\xc3\x9f");
        else
            hg_render_character(render, (call->variant == UPPER ? utf8proc_toupper
                                         : is_title             ? utf8proc_totitle
                                                                : utf8proc_tolower)(character));
        follows_letter = is_cased(character);
    }
    return hg_render_take(render, start);
}

#define CATEGORY(name) (1 << UTF8PROC_CATEGORY_##name)
enum { CASED = CATEGORY(LU) | CATEGORY(LL) | CATEGORY(LT), LETTERS = CASED | CATEGORY(LM) | CATEGORY(LO) };

/* The categories of the string's characters, a bit to each. */
static int categories_of(hg_render *render, hg_span text) {
    int categories = 0;
    for (size_t at = 0; at < text.bytes && hg_render_spend(render, 1);)
        categories |= 1 << utf8proc_category(hg_character_next(text, &at));
    return categories;
}

static hg_py is_all(hg_render *render, const hg_call *call) {
    return hg_py_bool(call->self.text.bytes && !(categories_of(render, call->self.text) & ~call->variant));
}

static hg_py has_one_case(hg_render *render, const hg_call *call) {
    return hg_py_bool((categories_of(render, call->self.text) & CASED) == call->variant);
}

static hg_py is_blank(hg_render *render, const hg_call *call) {
    return hg_py_bool(call->self.text.bytes && !strip_sides(render, call->self.text, hg_py_of(HG_PY_NONE), LEFT).bytes);
}

static hg_py format_field(hg_render *render, const hg_call *call, hg_span name, size_t *next) {
    size_t index = name.bytes ? 0 : (*next)++, digits = 0;
    for (; digits < name.bytes && digits < 4 && isdigit((uint8_t)name.data[digits]); digits++)
        index = index * 10 + name.data[digits] - '0';
    if (digits == name.bytes && index < call->count && !call->names[index].bytes) return call->values[index];
    const hg_py value = digits < name.bytes ? hg_call_keyword(call, name) : hg_py_of(HG_PY_ABSENT);
    if (value.kind != HG_PY_ABSENT) return value;
    return hg_render_fail(render, "the field {%.*s} is not the plain name or number of an argument",
                          (int)hg_min(name.bytes, 100), name.data);
}

static hg_py format(hg_render *render, const hg_call *call) {
    const hg_span text = call->self.text;
    const size_t start = render->out.bytes;
    for (size_t at = 0, next = 0; at < text.bytes && render->status == HG_OK; at++) {
        const char byte = text.data[at];
        const bool is_brace = byte == '{' || byte == '}', is_doubled = at + 1 < text.bytes && text.data[at + 1] == byte;
        if (!is_brace || is_doubled) {
            hg_render_write(render, (hg_span){&byte, 1});
            at += is_brace;
            continue;
        }
        const char *close = byte == '{' ? memchr(text.data + at, '}', text.bytes - at) : NULL;
        if (!close) {
            hg_render_fail(render, "a format has a single brace");
            break;
        }
        hg_py_write(render, format_field(render, call, hg_span_cut(text, at + 1, close - text.data), &next));
        at = close - text.data;
    }
    return hg_render_take(render, start);
}

const hg_builtin hg_string_methods[] = {
    {"strip", strip, "chars", LEFT | RIGHT},
    {"lstrip", strip, "chars", LEFT},
    {"rstrip", strip, "chars", RIGHT},
    {"split", split, "sep maxsplit", LEFT},
    {"rsplit", split, "sep maxsplit", RIGHT},
    {"partition", partition, "sep", LEFT},
    {"rpartition", partition, "sep", RIGHT},
    {"splitlines", split_lines, "keepends", 0},
    {"startswith", has_affix, "prefix start end", LEFT},
    {"endswith", has_affix, "suffix start end", RIGHT},
    {"removeprefix", remove_affix, "prefix", LEFT},
    {"removesuffix", remove_affix, "suffix", RIGHT},
    {"find", find, "sub start end", LEFT},
    {"rfind", find, "sub start end", RIGHT},
    {"index", find, "sub start end", LEFT | MUST_FIND},
    {"rindex", find, "sub start end", RIGHT | MUST_FIND},
    {"count", count_parts, "sub start end", 0},
    {"replace", replace, "old new count", 0},
    {"join", join, "iterable", 0},
    {"lower", change_case, "", LOWER},
    {"upper", change_case, "", UPPER},
    {"title", change_case, "", TITLE},
    {"capitalize", change_case, "", CAPITAL},
    {"isalpha", is_all, "", LETTERS},
    {"isalnum", is_all, "", LETTERS | CATEGORY(ND) | CATEGORY(NL) | CATEGORY(NO)},
    {"isdigit", is_all, "", CATEGORY(ND)},
    {"isdecimal", is_all, "", CATEGORY(ND)},
    {"islower", has_one_case, "", CATEGORY(LL)},
    {"isupper", has_one_case, "", CATEGORY(LU)},
    {"isspace", is_blank, "", 0},
    {"format", format, NULL, 0},
    {0},
};
