/* JSON strings, as bytes that are always UTF-8, with escapes that always stand for whole characters. */
#include <stdio.h>

#include "models/text/grammar/scalars.h"

/* The characters from `low` to `high`, by their last `following` + 1 bytes. The first of those is `lead` + its bits. */
static hg_rule encode_range(hg_rules *rules, uint32_t low, uint32_t high, int following, uint32_t lead) {
    const int shift = 6 * following;
    const uint32_t rest = (1u << shift) - 1;
    hg_rule all = HG_RULE_NEVER;
    while (low <= high) {
        const bool is_whole = !(low & rest) && high - low >= rest;
        const uint32_t end = is_whole ? ((high + 1) & ~rest) - 1 : hg_min(high, low | rest);
        const hg_rule tail =
            following ? encode_range(rules, low & rest, end & rest, following - 1, 0x80) : HG_RULE_EMPTY;
        all = hg_rule_choice(rules, all, hg_rule_symbols(rules, lead + (low >> shift), lead + (end >> shift), tail));
        low = end + 1;
    }
    return all;
}

/* `characters` holds the first and the last of each range. */
static hg_rule one_of(hg_rules *rules, const char *characters, hg_rule next) {
    hg_rule all = HG_RULE_NEVER;
    for (; *characters; characters += 2)
        all = hg_rule_choice(rules, all, hg_rule_symbols(rules, characters[0], characters[1], next));
    return all;
}

static hg_rule unescaped(hg_rules *rules, hg_words class) {
    static const struct {
        uint32_t low, high, following, lead;
    } stretches[] = {
        {' ', '!', 0, 0},         {'#', '[', 0, 0},          {']', 0x7f, 0, 0},           {0x80, 0x7ff, 1, 0xc0},
        {0x800, 0xd7ff, 2, 0xe0}, {0xe000, 0xffff, 2, 0xe0}, {0x10000, 0x10ffff, 3, 0xf0}};
    hg_rule all = HG_RULE_NEVER;
    for (size_t i = 0; i < class.count; i += 2) {
        for (size_t s = 0; s < HG_COUNT(stretches) && class.data[i] < class.data[i + 1]; s++) {
            const uint32_t low = hg_max(class.data[i], stretches[s].low);
            const uint32_t high = hg_min(class.data[i + 1] - 1, stretches[s].high);
            all = hg_rule_choice(rules, all, encode_range(rules, low, high, stretches[s].following, stretches[s].lead));
        }
    }
    return all;
}

static hg_rule any_character(hg_rules *rules) {
    if (rules->character) return rules->character;
    static const char hex[] = "09afAF";
    const hg_rule two = one_of(rules, hex, one_of(rules, hex, HG_RULE_EMPTY));
    const hg_rule low_half = hg_rule_text(rules, "\\u", one_of(rules, "ddDD", one_of(rules, "cfCF", two)));
    const hg_rule pair = one_of(rules, "89abAB", hg_rule_sequence(rules, two, low_half));
    const hg_rule from_d = one_of(rules, "ddDD", hg_rule_choice(rules, one_of(rules, "07", two), pair));
    const hg_rule code = hg_rule_choice(rules, from_d, one_of(rules, "09acefACEF", one_of(rules, hex, two)));
    const hg_rule letter = one_of(rules, "\"\"\\\\//bbffnnrrtt", HG_RULE_EMPTY);
    const hg_rule escape = hg_rule_text(rules, "\\", hg_rule_choice(rules, letter, hg_rule_text(rules, "u", code)));
    const hg_rule plain = unescaped(rules, (hg_words){(uint32_t[]){0, HG_CHARACTER_END}, 2});
    return rules->character = hg_rule_choice(rules, plain, escape);
}

/* What follows the backslash for a character that must be escaped, or NULL. */
static const char *escape_of(uint32_t character, char text[sizeof "u0000"]) {
    static const char meanings[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *meaning = character && character < 0x80 ? strchr(meanings, character) : NULL;
    if (!meaning && character >= ' ') return NULL;
    if (meaning)
        sprintf(text, "%c", letters[meaning - meanings]);
    else
        sprintf(text, "u%04x", character);
    return text;
}

static hg_rule character_of(hg_rules *rules, uint32_t class) {
    hg_interned *entry = &rules->classes.entries[class];
    if (entry->value) return entry->value;
    hg_rule escapes = HG_RULE_NEVER;
    for (uint32_t character = 0; character <= '\\'; character++) {
        char text[sizeof "u0000"];
        if (hg_class_has(entry->key, character) && escape_of(character, text))
            escapes = hg_rule_choice(rules, escapes, hg_rule_text(rules, text, HG_RULE_EMPTY));
    }
    return entry->value = hg_rule_choice(rules, unescaped(rules, entry->key), hg_rule_text(rules, "\\", escapes));
}

static hg_rule free_text(hg_rules *rules, uint32_t shortest, uint32_t longest, hg_rule next) {
    return hg_rule_sequence(rules, hg_rule_repeat(rules, any_character(rules), shortest, longest), next);
}

hg_rule hg_rule_string(hg_rules *rules, const hg_automaton *automaton, uint32_t shortest, uint32_t longest) {
    const hg_rule quote = hg_rule_text(rules, "\"", HG_RULE_EMPTY);
    if (!automaton->states) return hg_rule_text(rules, "\"", free_text(rules, shortest, longest, quote));
    /* A place is a state and a length, which is counted only as far as it matters. */
    hg_interner places = hg_rules_interner(rules);
    const hg_rule start = hg_rule_of_key(rules, &places, (hg_words){(uint32_t[]){0, 0}, 2});
    for (uint32_t i = 0; i < places.count && rules->status == HG_OK; i++) {
        const uint32_t number = places.entries[i].key.data[0], length = places.entries[i].key.data[1];
        const hg_automaton_state *state = &automaton->states[number];
        const hg_automaton_edge *edges = automaton->edges + state->first_edge;
        if (state->is_accepting && state->edge_count == 1 && edges->to == number) {
            const uint32_t most = longest == HG_UNBOUNDED ? longest : longest - length;
            const hg_rule rest = free_text(rules, shortest - hg_min(shortest, length), most, quote);
            hg_rule_define(rules, places.entries[i].value, rest);
            continue;
        }
        hg_rule all = state->is_accepting && length >= shortest ? quote : HG_RULE_NEVER;
        for (uint32_t e = 0; e < state->edge_count && length < longest; e++) {
            if (!automaton->states[edges[e].to].can_accept) continue;
            const uint32_t place[] = {edges[e].to, length + (longest != HG_UNBOUNDED || length < shortest)};
            const hg_rule next = hg_rule_of_key(rules, &places, (hg_words){place, 2});
            all = hg_rule_choice(rules, all, hg_rule_sequence(rules, character_of(rules, edges[e].class), next));
        }
        hg_rule_define(rules, places.entries[i].value, all);
    }
    return hg_rule_text(rules, "\"", start);
}

static hg_rule quoted(hg_rules *rules, hg_span text, hg_rule next) {
    next = hg_rule_text(rules, "\"", next);
    for (size_t at = text.bytes; at-- > 0 && next != HG_RULE_NEVER;) {
        char escape[sizeof "u0000"];
        if (escape_of((uint8_t)text.data[at], escape))
            next = hg_rule_text(rules, "\\", hg_rule_text(rules, escape, next));
        else
            next = hg_rule_bytes(rules, (hg_span){text.data + at, 1}, next);
    }
    return hg_rule_text(rules, "\"", next);
}

static hg_rule literal_container(hg_rules *rules, json_t *container, hg_rule next) {
    const bool is_array = json_is_array(container);
    const size_t count = is_array ? json_array_size(container) : json_object_size(container);
    hg_rule all = HG_RULE_EMPTY;
    void *member = json_object_iter(container);
    for (size_t i = 0; i < count && all; i++, member = json_object_iter_next(container, member)) {
        const json_t *value = is_array ? json_array_get(container, i) : json_object_iter_value(member);
        hg_rule item = hg_rule_space(rules, hg_rule_literal(rules, value, HG_RULE_EMPTY));
        if (!is_array) {
            const hg_span key = {json_object_iter_key(member), json_object_iter_key_len(member)};
            item = hg_rule_space(rules, quoted(rules, key, hg_rule_text(rules, ":", item)));
        }
        all = hg_rule_sequence(rules, all, hg_rule_text(rules, i ? "," : "", item));
    }
    next = hg_rule_space(rules, hg_rule_text(rules, is_array ? "]" : "}", next));
    return hg_rule_text(rules, is_array ? "[" : "{", hg_rule_sequence(rules, all, next));
}

hg_rule hg_rule_literal(hg_rules *rules, const json_t *value, hg_rule next) {
    char text[HG_REAL_BYTES];
    switch (json_typeof(value)) {
    case JSON_STRING: return quoted(rules, (hg_span){json_string_value(value), json_string_length(value)}, next);
    case JSON_INTEGER: sprintf(text, "%" JSON_INTEGER_FORMAT, json_integer_value(value)); break;
    case JSON_REAL: hg_real_write(text, json_real_value(value)); break;
    case JSON_TRUE: return hg_rule_text(rules, "true", next);
    case JSON_FALSE: return hg_rule_text(rules, "false", next);
    case JSON_NULL: return hg_rule_text(rules, "null", next);
    default: return literal_container(rules, (json_t *)value, next);
    }
    return hg_rule_text(rules, text, next);
}
