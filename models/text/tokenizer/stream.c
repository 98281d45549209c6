/* Ids to text. A stream holds back nothing but the start of one character. */
#include "base/utf8.h"
#include "models/text/tokenizer/parts.h"

static void add_character(hg_token_stream *stream, hg_span character, hg_text *out) {
    const hg_decoder *decoder = &stream->tokenizer->decoder;
    if (!stream->has_text && !stream->is_continuation && stream->stripped_count < decoder->strip_count &&
        hg_span_starts(character, decoder->stripped)) {
        stream->stripped_count++;
        return;
    }
    stream->has_text = true;
    hg_text_add(out, character.data, character.bytes);
}

/* Byte fallback marks each broken byte; otherwise the start of a character is marked once, as Unicode advises. */
static void give_up_held(hg_token_stream *stream, hg_text *out) {
    int marks = stream->tokenizer->decoder.has_byte_fallback ? stream->held_bytes : stream->held_bytes > 0;
    while (marks--) add_character(stream, hg_span_of("\xef\xbf\xbd"), out);
    stream->held_bytes = 0;
}

/* The length of the character that the held bytes and `byte` would begin, or zero if there is none. */
static size_t promised_bytes(const hg_token_stream *stream, char byte) {
    /* Completed by continuation bytes, of which the first must be high enough to rule out an overlong form. */
    const uint8_t lead = stream->held_bytes ? stream->held[0] : byte;
    char trial[] = {0, (char)(lead == 0xe0 || lead == 0xf0 ? 0xa0 : 0x80), (char)0x80, (char)0x80, 0};
    memcpy(trial, stream->held, stream->held_bytes);
    trial[stream->held_bytes] = byte;
    return hg_utf8_character_bytes(trial);
}

static void add_byte(hg_token_stream *stream, char byte, hg_text *out) {
    if (stream->held_bytes && !promised_bytes(stream, byte)) give_up_held(stream, out);
    const size_t bytes = (uint8_t)byte < 0x80 ? 1 : promised_bytes(stream, byte);
    stream->held[stream->held_bytes++] = byte;
    if (!bytes) give_up_held(stream, out);
    if (!bytes || (size_t)stream->held_bytes < bytes) return;
    add_character(stream, (hg_span){stream->held, bytes}, out);
    stream->held_bytes = 0;
}

static hg_status add_bytes(hg_token_stream *stream, hg_span bytes, hg_text *out) {
    for (size_t at = 0; at < bytes.bytes; at++) add_byte(stream, bytes.data[at], out);
    return hg_text_status(out);
}

static hg_status add_first_token(hg_token_stream *stream, const hg_token *token, hg_text *out) {
    hg_text_work work;
    hg_span bytes;
    hg_text_work_init(&work, out->arena->budget, out->err);
    hg_status status = hg_decoder_spell(&stream->tokenizer->decoder, token, true, &work, &bytes);
    if (status == HG_OK) status = add_bytes(stream, bytes, out);
    hg_arena_fini(&work.arena);
    return status;
}

hg_status hg_token_stream_push(hg_token_stream *stream, int32_t id, hg_text *out) {
    const hg_tokenizer *tokenizer = stream->tokenizer;
    const hg_span bytes = hg_tokenizer_bytes(tokenizer, id);
    if (!bytes.data)
        return hg_fail(out->err, HG_INVALID, "no token has the id %d (the largest is %d)", id, tokenizer->size - 1);
    if (stream->skips_special && tokenizer->tokens[id].is_special) return HG_OK;
    const bool is_first = !stream->has_token && !stream->is_continuation;
    stream->has_token = true;
    return is_first ? add_first_token(stream, &tokenizer->tokens[id], out) : add_bytes(stream, bytes, out);
}

hg_status hg_token_stream_finish(hg_token_stream *stream, hg_text *out) {
    give_up_held(stream, out);
    return hg_text_status(out);
}

hg_status hg_tokenizer_decode(const hg_tokenizer *tokenizer, const int32_t *ids, size_t count, bool skips_special,
                              hg_text *out) {
    hg_token_stream stream = {.tokenizer = tokenizer, .skips_special = skips_special};
    for (size_t i = 0; i < count; i++) HG_TRY(hg_token_stream_push(&stream, ids[i], out));
    return hg_token_stream_finish(&stream, out);
}
