/* Takes a text through the tokenizer, depth first: each piece goes all the way to ids before the next one is cut. */
#include "models/text/tokenizer/parts.h"

enum { BYTES_TO_A_KNOWN_WORD = 16, FEWEST_KNOWN_WORDS = 32, MOST_KNOWN_WORDS = 1 << 14 };

/* A short word that this call has already encoded. */
typedef struct hg_known_word {
    uint64_t key[3]; /* its bytes, then zeros, and last its length */
    uint32_t first_id, id_count;
} known_word;

/* Stops the encoding, by a failure that hg_tokenizer_encode takes back, if `more` ids would pass the limit. */
static hg_status check_limit(hg_encoder *encoder, size_t more) {
    encoder->has_given_up =
        encoder->gives_up_above && encoder->ids.bytes / sizeof(int32_t) + more > encoder->gives_up_above;
    return encoder->has_given_up ? HG_INVALID : HG_OK;
}

/* A bound for a very long word. Characters with no token of their own may vanish, and so do not count. */
static size_t fewest_ids(const hg_encoder *encoder, hg_span word) {
    const hg_word_model *model = &encoder->tokenizer->model;
    if (!encoder->gives_up_above || !model->longest_token_bytes) return 0;
    if (word.bytes <= encoder->gives_up_above) return 0;
    size_t bytes = 0;
    for (size_t start = 0, end = 0; start < word.bytes; start = end) {
        hg_character_next(word, &end);
        const hg_span character = hg_span_cut(word, start, end);
        if (hg_trie_find(&model->vocabulary, character) >= 0 || hg_word_model_has_bytes(model, character))
            bytes += character.bytes;
        if (bytes > (encoder->gives_up_above + 1) * model->longest_token_bytes) break;
    }
    return bytes / model->longest_token_bytes;
}

static hg_status encode_word(hg_encoder *encoder, hg_span word) {
    hg_word_encoder *by_model = encoder->tokenizer->model.encode_word;
    hg_text *ids = &encoder->ids;
    known_word met = {.first_id = ids->bytes / sizeof(int32_t)};
    if (word.bytes >= HG_MAX_WORD_BYTES || ids->bytes > UINT32_MAX)
        return hg_fail(encoder->work.err, HG_INVALID, "over 2^30 tokens, or bytes in one word");
    HG_TRY(check_limit(encoder, fewest_ids(encoder, word)));
    if (!encoder->known_words || word.bytes >= sizeof met.key) return by_model(encoder, word);

    memcpy(met.key, word.data, word.bytes);
    ((uint8_t *)met.key)[sizeof met.key - 1] = word.bytes;
    const uint64_t hash = (met.key[0] * 0x9e3779b97f4a7c15u ^ met.key[1] ^ met.key[2] >> 8) * 0xff51afd7ed558ccdu;
    known_word *known = &encoder->known_words[hash >> 48 & encoder->known_word_mask];
    if (memcmp(known->key, met.key, sizeof met.key) == 0) {
        for (uint32_t i = 0; i < known->id_count; i++)
            hg_encoder_add(encoder, ((const int32_t *)ids->data)[known->first_id + i]);
        return HG_OK;
    }
    HG_TRY(by_model(encoder, word));
    met.id_count = ids->bytes / sizeof(int32_t) - met.first_id;
    *known = met;
    return HG_OK;
}

static hg_status run_stages(hg_encoder *encoder, int index, hg_text_piece piece);

/* A split sees a piece as stretches that match or do not, and gathers those that its behaviour joins. */
typedef struct {
    hg_encoder *encoder;
    int index;
    hg_text_piece whole;
    size_t start, end; /* of what is gathered */
    bool was_match;
} splitter;

static hg_status pass_on(splitter *split) {
    const hg_text_piece piece = {hg_span_cut(split->whole.text, split->start, split->end),
                                 split->whole.is_first && split->start == 0};
    split->start = split->end;
    return piece.text.bytes ? run_stages(split->encoder, split->index + 1, piece) : HG_OK;
}

static hg_status add_stretch(splitter *split, const hg_text_stage *stage, size_t end, bool is_match) {
    is_match ^= stage->is_inverted;
    const bool is_change = is_match != split->was_match;
    const bool joins = (stage->behaviour == HG_MATCH_JOINS_PREVIOUS && is_change && is_match) ||
                       (stage->behaviour == HG_MATCH_JOINS_NEXT && is_change && !is_match) ||
                       (stage->behaviour == HG_MATCH_JOINS_MATCHES && !is_change);
    if (!joins) HG_TRY(pass_on(split));
    if (stage->behaviour == HG_MATCH_REMOVED && is_match) split->start = end;
    split->end = end;
    split->was_match = is_match;
    return HG_OK;
}

static hg_status run_split(hg_encoder *encoder, int index, hg_text_piece piece) {
    const hg_text_stage *stage = &encoder->tokenizer->stages.items[index];
    splitter split = {.encoder = encoder, .index = index, .whole = piece};
    hg_match match = {0};
    do {
        HG_TRY(hg_pattern_next(&stage->pattern, piece.text, &encoder->work.matcher, &match));
        const size_t gap_end = match.is_found ? match.start : piece.text.bytes;
        if (gap_end > split.end) HG_TRY(add_stretch(&split, stage, gap_end, false));
        if (match.is_found) HG_TRY(add_stretch(&split, stage, match.end, true));
    } while (match.is_found);
    return pass_on(&split);
}

static hg_status run_stages(hg_encoder *encoder, int index, hg_text_piece piece) {
    const hg_text_stages *stages = &encoder->tokenizer->stages;
    for (; index < stages->count; index++) {
        if (!stages->items[index].rewrite) return run_split(encoder, index, piece);
        HG_TRY(hg_text_stages_rewrite(stages, index, &piece, &encoder->work));
    }
    HG_TRY(encode_word(encoder, piece.text));
    return hg_text_status(&encoder->ids);
}

static hg_status pre_tokenise(hg_encoder *encoder, hg_text_piece piece) {
    return run_stages(encoder, encoder->tokenizer->normaliser_count, piece);
}

static hg_status normalise(hg_encoder *encoder, hg_text_piece piece) {
    HG_TRY(hg_normalise(encoder->tokenizer, &piece, &encoder->work));
    return hg_added_tokens_encode(encoder, &encoder->tokenizer->added_normalised, piece, pre_tokenise);
}

static hg_status prepare_known_words(hg_encoder *encoder, size_t text_bytes) {
    size_t count = MOST_KNOWN_WORDS;
    while (count > text_bytes / BYTES_TO_A_KNOWN_WORD) count /= 2;
    if (count < FEWEST_KNOWN_WORDS) return HG_OK;
    encoder->known_word_mask = count - 1;
    encoder->known_words = hg_arena_array(&encoder->work.arena, count, sizeof(known_word), encoder->work.err);
    return encoder->known_words ? HG_OK : HG_NO_MEMORY;
}

static hg_status encode_texts(hg_encoder *encoder, const hg_encode_request *request, size_t counts[2]) {
    hg_error *err = encoder->work.err;
    const hg_span texts[2] = {request->text, request->pair.data ? request->pair : hg_span_of("")};
    HG_TRY(hg_span_check(texts[0], err));
    if (hg_span_check(texts[1], err) != HG_OK) return hg_context(err, HG_INVALID, "the second text");
    HG_TRY(prepare_known_words(encoder, texts[0].bytes + texts[1].bytes));
    for (int i = 0; i < 2; i++) {
        const size_t bytes_before = encoder->ids.bytes;
        HG_TRY(hg_added_tokens_encode(encoder, &encoder->tokenizer->added_raw, (hg_text_piece){texts[i], true},
                                      normalise));
        counts[i] = (encoder->ids.bytes - bytes_before) / sizeof(int32_t);
    }
    HG_TRY(hg_text_status(&encoder->ids));
    return check_limit(encoder, 0);
}

hg_status hg_tokenizer_encode(const hg_tokenizer *tokenizer, const hg_encode_request *request, hg_arena *arena,
                              hg_encoding *out, hg_error *err) {
    *out = (hg_encoding){0};
    hg_encoder encoder = {
        .tokenizer = tokenizer, .ignores_special = request->ignores_special, .gives_up_above = request->gives_up_above};
    hg_text_work_init(&encoder.work, arena->budget, err);
    encoder.ids = (hg_text){.arena = &encoder.work.arena, .err = err};
    size_t counts[2];
    hg_status status = encode_texts(&encoder, request, counts);
    if (status == HG_OK)
        status = hg_template_fill(tokenizer, request, (const int32_t *)encoder.ids.data, counts, arena, out, err);
    hg_arena_fini(&encoder.work.arena);
    out->has_given_up = encoder.has_given_up;
    return encoder.has_given_up ? HG_OK : status;
}
