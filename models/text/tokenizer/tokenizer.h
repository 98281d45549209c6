/* Text to token ids and back, by a Hugging Face `tokenizer.json`, with the ids that the `tokenizers` package gives.
 * A loaded tokenizer is read-only: any number of threads may use it at once.
 *
 * - models: BPE (byte-level, or with byte fallback), WordPiece, Unigram
 * - normalisers: NFC, NFD, NFKC, NFKD, Lowercase, StripAccents, Strip, Prepend, Replace, BertNormalizer, Precompiled
 * - pre-tokenisers: ByteLevel, Metaspace, Split, Digits, Punctuation, Whitespace, WhitespaceSplit, BertPreTokenizer
 * - post-processors: TemplateProcessing, BertProcessing, RobertaProcessing, ByteLevel
 * - decoders: Replace, Metaspace, WordPiece, then ByteLevel or ByteFallback, then Fuse, then Strip
 *
 * and a Sequence of each. Anything else is HG_UNSUPPORTED at load, by name. The file's `padding` and `truncation` are
 * never applied.
 *
 * It differs from `tokenizers` in three ways:
 * - What is a letter, a mark or punctuation comes from PCRE2 and utf8proc. `tokenizers` has tables of several other
 *   Unicode versions, so characters that are new or changed since Unicode 8 may be split or normalised otherwise.
 * - In a run of byte-fallback tokens that is not all UTF-8, only the broken bytes become U+FFFD, not the whole run: a
 *   stream cannot take back what it has sent.
 * - Decoding an id that has no token is an error, where `tokenizers` skips it. */
#pragma once

#include "base/wire/text.h"

typedef struct hg_tokenizer hg_tokenizer;

/* Bytes that need not be terminated, and may hold NUL. */
typedef struct {
    const char *data;
    size_t bytes;
} hg_span;

/* The tokenizer, and what loading needs for a moment, are charged to `budget`, which must outlive it. */
HG_MUST_CHECK hg_status hg_tokenizer_load(const char *path, hg_memory_budget *budget, hg_tokenizer **out,
                                          hg_error *err);
HG_MUST_CHECK hg_status hg_tokenizer_parse(hg_span json, hg_memory_budget *budget, hg_tokenizer **out, hg_error *err);
void hg_tokenizer_destroy(hg_tokenizer *tokenizer);
/* Has every text put in lower case first. Only before the tokenizer is shared. */
HG_MUST_CHECK hg_status hg_tokenizer_lower_case(hg_tokenizer *tokenizer, hg_error *err);

/* One more than the largest id. A model may have more logits than this. */
int32_t hg_tokenizer_size(const hg_tokenizer *tokenizer);
/* The id of a token as the file spells it ("<|im_end|>", "##ing"), or -1. */
int32_t hg_tokenizer_find(const hg_tokenizer *tokenizer, hg_span spelling);
bool hg_tokenizer_is_special(const hg_tokenizer *tokenizer, int32_t id);
/* What a token adds in the middle of a text, which may be part of a character. `data` is NULL if there is no such
 * token, and otherwise lives as long as the tokenizer. */
hg_span hg_tokenizer_bytes(const hg_tokenizer *tokenizer, int32_t id);

typedef struct {
    hg_span text;
    hg_span pair;         /* a second text, unless its `data` is NULL */
    bool omits_template;  /* leaves out what the post-processor adds, such as [CLS]: for a chat template's output */
    bool ignores_special; /* "<|im_end|>" in the text is ordinary text (though a Unigram model may list it as a word) */
    size_t truncate_to; /* if not zero, the most ids to give, the template's among them; the longer text is cut first */
    bool truncates_start;  /* cuts each text's start, not its end */
    size_t gives_up_above; /* if not zero, the work stops as soon as the texts are known to need more ids than this */
} hg_encode_request;

typedef struct {
    int32_t *ids;
    uint8_t *type_ids;
    size_t count;
    size_t truncated_count; /* how many more there would have been */
    bool has_given_up;      /* then there are no ids */
} hg_encoding;

/* The result is in `arena`, and working memory is charged to its budget until the call returns. Text that is not UTF-8
 * is HG_INVALID, with the offset. Time is O(n log n) at worst, given regular expressions like the published ones.
 * Truncation comes last and saves no work, so the caller must bound the text or set `gives_up_above`. */
HG_MUST_CHECK hg_status hg_tokenizer_encode(const hg_tokenizer *tokenizer, const hg_encode_request *request,
                                            hg_arena *arena, hg_encoding *out, hg_error *err);

/* Decoding, a token at a time. Ready once the first three fields are set and the rest is zero. It owns nothing, and a
 * copy goes on from the same place. */
typedef struct {
    const hg_tokenizer *tokenizer;
    bool skips_special;
    bool is_continuation; /* the text follows a prompt, so its first token keeps its leading space */
    bool has_token, has_text;
    int stripped_count, held_bytes;
    char held[4];
} hg_token_stream;

/* Each appends whole characters to `out`, which the caller may empty between calls. Bytes that can be no character
 * become U+FFFD. The message of a failure is in `out->err`. */
HG_MUST_CHECK hg_status hg_token_stream_push(hg_token_stream *stream, int32_t id, hg_text *out);
HG_MUST_CHECK hg_status hg_token_stream_finish(hg_token_stream *stream, hg_text *out);
/* Appends what a new stream gives for these ids. */
HG_MUST_CHECK hg_status hg_tokenizer_decode(const hg_tokenizer *tokenizer, const int32_t *ids, size_t count,
                                            bool skips_special, hg_text *out);
