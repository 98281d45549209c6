/* Normalisers, pre-tokenisers and decoders are all read into lists of stages, each of which rewrites a piece of text or
 * splits it. A stage is given UTF-8 and gives UTF-8. */
#pragma once

#include "models/text/tokenizer/document.h"
#include "models/text/tokenizer/pattern.h"

enum { HG_MAX_STAGES = 32 };

typedef struct {
    hg_span text;
    bool is_first; /* it starts where the caller's text did */
} hg_text_piece;

/* One call's working memory. */
typedef struct {
    hg_arena arena;
    hg_error *err;
    hg_pattern_matcher matcher;
    hg_text outputs[HG_MAX_STAGES]; /* by stage */
    hg_text scratch;                /* for a stage or a model, until it returns */
} hg_text_work;

typedef struct hg_text_stage hg_text_stage;

/* Changes `piece`, to a part of itself or to what it adds to the empty `out`. */
typedef hg_status hg_rewrite(const hg_text_stage *stage, hg_text_piece *piece, hg_text *out, hg_text_work *work);

/* What a split does with each match. */
typedef enum {
    HG_MATCH_REMOVED,
    HG_MATCH_ISOLATED,
    HG_MATCH_JOINS_PREVIOUS,
    HG_MATCH_JOINS_NEXT,
    HG_MATCH_JOINS_MATCHES
} hg_split_behaviour;

struct hg_text_stage {
    hg_rewrite *rewrite; /* NULL in a split */
    enum { HG_ON_EVERY_PIECE, HG_ON_FIRST_PIECE, HG_ON_LATER_PIECES } scope;
    hg_pattern pattern;
    hg_span text;
    hg_split_behaviour behaviour;
    bool is_inverted;             /* a split's matches are what lies between the pattern's */
    bool is_compatible, composes; /* which Unicode form */
    const uint32_t *units;        /* a precompiled map's double array, whose values are offsets in `text` */
    size_t unit_count;
};

typedef struct {
    hg_text_stage items[HG_MAX_STAGES];
    int count;
} hg_text_stages;

hg_rewrite hg_rewrite_replace,   /* each match of `pattern` by `text` */
    hg_rewrite_prepend,          /* `text`, unless the piece is empty */
    hg_rewrite_ensure_prefix,    /* prepends `text` unless it is there */
    hg_rewrite_join_word,        /* takes off the prefix `text`, or else prepends a space */
    hg_rewrite_strip_start,      /* of white space */
    hg_rewrite_strip_end,        /* likewise */
    hg_rewrite_lowercase,        /* each character, with no regard to its neighbours */
    hg_rewrite_drop_marks,       /* all combining marks */
    hg_rewrite_drop_accents,     /* the non-spacing ones */
    hg_rewrite_clean,            /* drops control characters, and makes all white space plain */
    hg_rewrite_space_ideographs, /* puts a space on each side of them */
    hg_rewrite_spell_bytes,      /* as hg_character_of_byte does */
    hg_rewrite_unicode_form,     /* NFC and its kin */
    hg_rewrite_precompiled;      /* by SentencePiece's character map */

/* The workspace must then stay where it is. Free it with hg_arena_fini on its arena. */
void hg_text_work_init(hg_text_work *work, hg_memory_budget *budget, hg_error *err);
/* Empties `scratch` and returns room in it, or NULL. */
static inline void *hg_text_work_scratch(hg_text_work *work, size_t bytes) {
    work->scratch.bytes = 0;
    return hg_text_reserve(&work->scratch, bytes);
}

/* Takes the stage's pattern, even when it fails. */
HG_MUST_CHECK hg_status hg_text_stages_add(hg_text_stages *stages, hg_text_stage stage, hg_error *err);
HG_MUST_CHECK hg_status hg_text_stages_add_replace(hg_text_stages *stages, const hg_json *component, hg_arena *arena,
                                                   hg_error *err);
void hg_text_stages_fini(hg_text_stages *stages);
/* Runs one rewriting stage. The result lasts until that stage runs again. */
HG_MUST_CHECK hg_status hg_text_stages_rewrite(const hg_text_stages *stages, int index, hg_text_piece *piece,
                                               hg_text_work *work);

/* A component's "pattern". */
HG_MUST_CHECK hg_status hg_pattern_read(hg_pattern *pattern, const hg_json *component, hg_arena *arena, hg_error *err);
HG_MUST_CHECK hg_status hg_precompiled_read(hg_text_stage *stage, const hg_json *component, hg_arena *arena,
                                            hg_error *err);

/* The settings that the Metaspace pre-tokeniser and decoder share. */
typedef struct {
    hg_span replacement;
    bool prepends, prepends_only_first, splits;
} hg_metaspace;
HG_MUST_CHECK hg_status hg_metaspace_read(hg_metaspace *out, const hg_json *component, hg_arena *arena, hg_error *err);
