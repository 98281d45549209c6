/* A tokenizer's parts, in the order that text passes through them. */
#pragma once

#include "models/text/tokenizer/stage.h"
#include "models/text/tokenizer/trie.h"

typedef struct {
    const char *spelling; /* as in the file; NULL if no token has this id */
    const char *decoded;
    uint32_t spelling_bytes, decoded_bytes;
    bool is_special, is_single_word, strips_left, strips_right;
} hg_token;

/* One call of hg_tokenizer_encode. */
typedef struct {
    const hg_tokenizer *tokenizer;
    hg_text_work work;
    bool ignores_special, has_given_up;
    size_t gives_up_above;
    hg_text ids; /* of int32_t */
    struct hg_known_word *known_words;
    size_t known_word_mask;
} hg_encoder;

/* Adds the ids of a word that is not empty, and is shorter than HG_MAX_WORD_BYTES. */
typedef hg_status hg_word_encoder(hg_encoder *encoder, hg_span word);
enum { HG_MAX_WORD_BYTES = 1 << 30 };

typedef struct {
    hg_word_encoder *encode_word;
    hg_trie vocabulary;
    int32_t count;
    size_t longest_token_bytes; /* the most of a word that one id stands for; zero if there is no such bound */
    int32_t unknown_id;         /* or -1 */
    int32_t byte_ids[256];      /* of "<0x00>" and so on; -1 for those that are missing, and without byte fallback */
    union {
        const struct hg_bpe *bpe;
        struct {
            uint32_t continuation_node; /* where "##" leads in the vocabulary */
            bool has_continuations;
            int32_t most_characters;
        } wordpiece;
        struct {
            const double *scores;
            double unknown_score;
        } unigram;
    };
} hg_word_model;

enum { HG_SLOT_TEXT = -1, HG_SLOT_PAIR = -2, HG_MAX_SLOTS = 32 };

/* What the post-processor makes of one text, or of two. */
typedef struct {
    struct hg_slot {
        int32_t id; /* a token, or the place of a text */
        int32_t type_id;
    } slots[HG_MAX_SLOTS];
    int count;
} hg_template;

/* A decoder's steps must come in this order. */
typedef enum { HG_DECODING_TOKENS, HG_DECODING_BYTES, HG_DECODING_TEXT, HG_DECODING_DONE } hg_decoding_phase;

typedef struct {
    hg_text_stages stages; /* of each token alone */
    hg_decoding_phase phase;
    bool is_byte_level, has_byte_fallback;
    hg_span stripped; /* a character that is taken from the start of the text, `strip_count` times at most */
    int32_t strip_count;
} hg_decoder;

struct hg_tokenizer {
    hg_arena arena;
    hg_token *tokens; /* by id */
    int32_t size;
    hg_trie added, added_raw, added_normalised; /* all by spelling; those sought before normalising, and after it */
    hg_text_stages stages;                      /* the normaliser's, then the pre-tokeniser's */
    int normaliser_count;
    hg_word_model model;
    hg_template single, pair;
    bool has_template;
    hg_decoder decoder;
};

/* Each reads one key of the file, whose value may be NULL. They run in this order. */
typedef hg_status hg_section_reader(hg_tokenizer *tokenizer, const hg_json *section, hg_text_work *work);
hg_section_reader hg_normaliser_read, hg_pre_tokeniser_read, hg_word_model_read, hg_added_tokens_read,
    hg_post_processor_read, hg_decoder_read;
/* The rest of the "model", once its vocabulary is there. */
hg_section_reader hg_bpe_read, hg_wordpiece_read, hg_unigram_read;

static inline hg_span hg_token_spelling(const hg_token *token) {
    return (hg_span){token->spelling, token->spelling_bytes};
}
/* Makes room for ids below `size`. */
HG_MUST_CHECK hg_status hg_tokens_grow(hg_tokenizer *tokenizer, int32_t size, hg_error *err);
/* Finds the model's "unk_token". */
HG_MUST_CHECK hg_status hg_unknown_token_read(hg_word_model *model, const hg_json *section, hg_error *err);

HG_MUST_CHECK hg_status hg_normalise(const hg_tokenizer *tokenizer, hg_text_piece *piece, hg_text_work *work);

typedef hg_status hg_piece_encoder(hg_encoder *encoder, hg_text_piece piece);
/* Adds the ids of those `added` tokens that are in the piece, and has `encode_rest` do what lies between them. */
HG_MUST_CHECK hg_status hg_added_tokens_encode(hg_encoder *encoder, const hg_trie *added, hg_text_piece piece,
                                               hg_piece_encoder *encode_rest);

static inline void hg_encoder_add(hg_encoder *encoder, int32_t id) { hg_text_add(&encoder->ids, &id, sizeof id); }
/* Whether byte fallback has a token for each byte. */
bool hg_word_model_has_bytes(const hg_word_model *model, hg_span text);

/* Truncates the `ids` of the text and of its pair, and puts them in the template. */
HG_MUST_CHECK hg_status hg_template_fill(const hg_tokenizer *tokenizer, const hg_encode_request *request,
                                         const int32_t *ids, const size_t counts[2], hg_arena *arena, hg_encoding *out,
                                         hg_error *err);

/* A token's bytes, which may differ at the start of a text. They last until `work` is next used. */
HG_MUST_CHECK hg_status hg_decoder_spell(const hg_decoder *decoder, const hg_token *token, bool is_first,
                                         hg_text_work *work, hg_span *out);
