/* WordPiece: the longest token that starts the word, then the longest continuations. A word that cannot be spelled so,
 * or is too long, is one unknown token. */
#include "models/text/tokenizer/parts.h"

static bool is_too_long(const hg_word_model *model, hg_span word) {
    if (word.bytes <= (size_t)model->wordpiece.most_characters) return false;
    int32_t characters = 0;
    for (size_t at = 0; at < word.bytes; at++) characters += !hg_byte_continues(word.data[at]);
    return characters > model->wordpiece.most_characters;
}

static bool add_pieces(hg_encoder *encoder, hg_span word) {
    const hg_word_model *model = &encoder->tokenizer->model;
    for (size_t at = 0, taken = 0; at < word.bytes; at += taken) {
        if (at > 0 && !model->wordpiece.has_continuations) return false;
        const uint32_t node = at > 0 ? model->wordpiece.continuation_node : 0;
        const int32_t id = hg_trie_longest(&model->vocabulary, node, hg_span_from(word, at), &taken);
        if (id < 0) return false;
        hg_encoder_add(encoder, id);
    }
    return true;
}

static hg_status encode_word(hg_encoder *encoder, hg_span word) {
    const hg_word_model *model = &encoder->tokenizer->model;
    const size_t bytes_before = encoder->ids.bytes;
    if (!is_too_long(model, word) && add_pieces(encoder, word)) return HG_OK;
    encoder->ids.bytes = bytes_before;
    hg_encoder_add(encoder, model->unknown_id);
    return HG_OK;
}

hg_status hg_wordpiece_read(hg_tokenizer *tokenizer, const hg_json *section, hg_text_work *work) {
    hg_word_model *model = &tokenizer->model;
    model->longest_token_bytes = 0; /* a word of any length may be one unknown token */
    const hg_json *prefix;
    HG_TRY(hg_unknown_token_read(model, section, work->err));
    HG_TRY(hg_json_need(section, "continuing_subword_prefix", HG_JSON_STRING, &prefix, work->err));
    HG_TRY(hg_json_whole(hg_json_get(section, "max_input_chars_per_word"), "\"max_input_chars_per_word\"", INT32_MAX,
                         &model->wordpiece.most_characters, work->err));
    model->wordpiece.has_continuations =
        hg_trie_walk(&model->vocabulary, &model->wordpiece.continuation_node, hg_json_span(prefix));
    model->encode_word = encode_word;
    return HG_OK;
}
