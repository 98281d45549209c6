/* Unigram: the spelling of a word whose tokens' scores have the greatest sum, by Viterbi's method. Of equal sums, the
 * one with the longer last token wins. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "models/text/tokenizer/parts.h"

enum { UNKNOWN_PENALTY = 10 };

/* The best spelling that ends at some byte. */
typedef struct {
    double score;
    int32_t id;
    uint32_t last_bytes; /* zero until there is one */
} path;

static void consider(path *end, double score, int32_t id, size_t bytes) {
    if (!end->last_bytes || score > end->score) *end = (path){score, id, bytes};
}

static void find_paths(const hg_word_model *model, hg_span word, path *paths) {
    const hg_trie *vocabulary = &model->vocabulary;
    for (size_t start = 0, next = 0; start < word.bytes; start = next) {
        hg_character_next(word, &next);
        const double before = paths[start].score;
        bool is_known = false;
        uint32_t node = 0;
        for (size_t end = start; end < word.bytes && (node = hg_trie_child(vocabulary, node, word.data[end++]));) {
            const int32_t id = vocabulary->nodes[node].id;
            if (id < 0) continue;
            consider(&paths[end], before + model->unigram.scores[id], id, end - start);
            is_known |= end == next;
        }
        if (!is_known) consider(&paths[next], before + model->unigram.unknown_score, model->unknown_id, next - start);
    }
}

/* Adds ids last first. */
static hg_status add_unknown(hg_encoder *encoder, hg_span text) {
    const hg_word_model *model = &encoder->tokenizer->model;
    if (model->unknown_id < 0)
        return hg_fail(encoder->work.err, HG_INVALID, "the tokenizer has no token for \"%.*s\", and no unknown token",
                       (int)text.bytes, text.data);
    const int32_t id = hg_trie_find(&model->vocabulary, text);
    if (id < 0 && hg_word_model_has_bytes(model, text))
        while (text.bytes) hg_encoder_add(encoder, model->byte_ids[(uint8_t)text.data[--text.bytes]]);
    else
        hg_encoder_add(encoder, id < 0 ? model->unknown_id : id);
    return HG_OK;
}

static hg_status encode_word(hg_encoder *encoder, hg_span word) {
    const hg_word_model *model = &encoder->tokenizer->model;
    path *paths = hg_text_work_scratch(&encoder->work, (word.bytes + 1) * sizeof *paths);
    if (!paths) return HG_NO_MEMORY;
    memset(paths, 0, (word.bytes + 1) * sizeof *paths);
    find_paths(model, word, paths);

    const size_t first = encoder->ids.bytes / sizeof(int32_t);
    for (size_t end = word.bytes, start; end > 0; end = start) {
        start = end - paths[end].last_bytes;
        if (paths[end].id != model->unknown_id) {
            hg_encoder_add(encoder, paths[end].id);
            continue;
        }
        while (start > 0 && paths[start].id == model->unknown_id) start -= paths[start].last_bytes;
        HG_TRY(add_unknown(encoder, hg_span_cut(word, start, end)));
    }
    int32_t *ids = (int32_t *)encoder->ids.data;
    for (size_t low = first, high = encoder->ids.bytes / sizeof *ids; low + 1 < high; low++) {
        const int32_t id = ids[--high];
        ids[high] = ids[low];
        ids[low] = id;
    }
    return HG_OK;
}

/* Rounds twice, as `tokenizers` does: the digits, and then their quotient by a power of ten. The last bit of a score
 * settles ties, such as where to cut a row of dashes. */
static double read_score(const char *text) {
    const bool is_negative = *text == '-';
    uint64_t digits = 0;
    double exponent = 0;
    bool is_fraction = false;
    for (text += is_negative; isdigit((uint8_t)*text) || *text == '.'; text++) {
        if (*text == '.') {
            is_fraction = true;
        } else if (digits <= (UINT64_MAX - 9) / 10) {
            digits = digits * 10 + (*text - '0');
            exponent -= is_fraction;
        } else {
            exponent += !is_fraction;
        }
    }
    if (*text) exponent += *text == 'e' || *text == 'E' ? (double)strtol(text + 1, NULL, 10) : NAN;
    const double size = exponent < 0 ? (double)digits / pow(10, -exponent) : (double)digits * pow(10, exponent);
    return is_negative ? -size : size;
}

hg_status hg_unigram_read(hg_tokenizer *tokenizer, const hg_json *section, hg_text_work *work) {
    hg_word_model *model = &tokenizer->model;
    const hg_json *unknown = hg_json_get(section, "unk_id");
    if (unknown) HG_TRY(hg_json_whole(unknown, "\"unk_id\"", model->count - 1, &model->unknown_id, work->err));
    double *scores = hg_arena_array(&tokenizer->arena, model->count, sizeof *scores, work->err), least = INFINITY;
    if (!scores) return HG_NO_MEMORY;
    model->unigram.scores = scores;
    for (const hg_json *entry = hg_json_get(section, "vocab")->first; entry; entry = entry->next, scores++) {
        *scores = read_score(entry->first->next->text);
        if (!isfinite(*scores))
            return hg_fail(work->err, HG_INVALID, "the score of \"%s\" is not finite", entry->first->text);
        least = fmin(least, *scores);
    }
    model->unigram.unknown_score = least - UNKNOWN_PENALTY;
    model->encode_word = encode_word;
    return HG_OK;
}
