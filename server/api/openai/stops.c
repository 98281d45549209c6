#include "server/api/openai/stops.h"

#include "models/text/tokenizer/characters.h"

static size_t advance(hg_span text, const uint16_t *borders, size_t matched, char byte) {
    while (matched && text.data[matched] != byte) matched = borders[matched];
    return matched + (text.data[matched] == byte);
}

hg_status hg_stops_add(hg_stops *stops, hg_span text, hg_arena *arena, hg_error *err) {
    text.data = hg_arena_text(arena, text.data, text.bytes, err);
    uint16_t *borders = hg_arena_array(arena, text.bytes + 1, sizeof *borders, err);
    if (!text.data || !borders) return HG_NO_MEMORY;
    for (size_t i = 1; i < text.bytes; i++) borders[i + 1] = advance(text, borders, borders[i], text.data[i]);
    stops->texts[stops->count] = text;
    stops->borders[stops->count++] = borders;
    return HG_OK;
}

bool hg_stops_have(const hg_stops *stops, hg_span text) {
    for (size_t i = 0; i < stops->count; i++)
        if (hg_span_equal(stops->texts[i], text)) return true;
    return false;
}

size_t hg_stops_search(const hg_stops *stops, hg_stop_search *search, hg_span text, size_t *match_bytes) {
    size_t at = 0;
    for (*match_bytes = 0; at < text.bytes && !*match_bytes; at++) {
        for (size_t i = 0; i < stops->count; i++) {
            size_t matched = advance(stops->texts[i], stops->borders[i], search->matched_bytes[i], text.data[at]);
            if (matched == stops->texts[i].bytes) {
                *match_bytes = hg_max(*match_bytes, matched);
                matched = stops->borders[i][matched];
            }
            search->matched_bytes[i] = matched;
        }
    }
    return at;
}

size_t hg_stops_open_bytes(const hg_stops *stops, const hg_stop_search *search) {
    size_t bytes = 0;
    for (size_t i = 0; i < stops->count; i++) bytes = hg_max(bytes, search->matched_bytes[i]);
    return bytes;
}
