/* Runs pieces of many sequences through a transformer at once, packed end to end with no padding. A decoder's keys and
 * values stay in a cache of pages, which the caller deals out. One thread at a time; but while a pacer has one run
 * paused, another may run other sequences, trim, or add pages.
 *
 * On one CPU plan, a token's outputs and cached keys depend, bit for bit, on nothing but its sequence's tokens and
 * their phases: not on its neighbours, its pages, or how the sequence was cut into pieces. */
#pragma once

#include "models/runner.h"

typedef struct hg_forward hg_forward;

typedef enum {
    HG_SEQUENCES_NONE,       /* the model takes tensors only */
    HG_SEQUENCES_DECODER,    /* a row of logits for each token */
    HG_SEQUENCES_ENCODER,    /* a hidden state for each token */
    HG_SEQUENCES_CLASSIFIER, /* one row of scores for each sequence */
} hg_sequence_kind;

typedef struct {
    hg_sequence_kind kind;
    int64_t row_width;       /* of an output row */
    int64_t token_count;     /* ids that the embedding table has */
    int64_t max_positions;   /* what the graph or its reader allows, or 0 if they do not say */
    hg_error slow_reason;    /* empty, or why sequences run one at a time through the model's own inputs */
    hg_error tensors_reason; /* empty, or why a graph that takes tokens is of no kind */
} hg_sequence_traits;

const hg_sequence_traits *hg_model_sequence_traits(const hg_model *model);

/* The next tokens of one sequence. An encoder's piece is a whole sequence, and has no pages. */
typedef struct {
    const int32_t *tokens;
    const uint8_t *type_ids; /* or NULL for zeros */
    int32_t count, first_position;
    const int32_t *pages; /* enough for first_position + count tokens. Only those of this piece's tokens are written */
    int32_t wanted_count; /* outputs are made for the last so many tokens; a classifier's is 1 */
    hg_phase phase;       /* whose placements it runs in, however many tokens it has */
} hg_piece;

/* What one page takes on each device of the engine's list. */
void hg_forward_page_bytes(const hg_engine *engine, size_t bytes[HG_MAX_DEVICES]);

/* `max_pages` is 0 for an encoder. A card's part of them is allocated at once, and the host's by hg_forward_resize.
 * No sequence will be longer than `max_positions`. The engine outlives the result. */
HG_MUST_CHECK hg_status hg_forward_create(hg_engine *engine, size_t max_pages, int64_t max_positions, hg_forward **out,
                                          hg_error *err);
void hg_forward_destroy(hg_forward *forward);

/* Makes the first `page_count` pages usable and charges the memory budget for them. It keeps what they hold, and gives
 * back the memory of the rest. Growing by one page is cheap, and shrinking cannot fail. */
HG_MUST_CHECK hg_status hg_forward_resize(hg_forward *forward, size_t page_count, hg_error *err);
/* Gives back activations and bound shapes. */
void hg_forward_trim(hg_forward *forward);

typedef struct {
    float *rows; /* the wanted rows of each piece in turn, in host memory: the caller's to change until the next call */
    uint64_t busy_ns[HG_MAX_DEVICES]; /* on failure too */
    size_t failed_device;             /* with HG_DEVICE or HG_NO_MEMORY */
} hg_forward_result;

/* No two pieces are of one sequence, and the ids are in the table. A run like an earlier one, but for its ids,
 * positions and pages, binds nothing, and allocates only if it mixes phases that are placed apart. After a failure the
 * pieces' own tokens are not in the cache. */
HG_MUST_CHECK hg_status hg_forward_run(hg_forward *forward, const hg_piece *pieces, size_t count,
                                       hg_forward_result *out, hg_error *err);

/* Runs the pieces, which are of one phase, `repeats` times and reports, in `arena`, each step with its best time. */
HG_MUST_CHECK hg_status hg_forward_profile(hg_forward *forward, const hg_piece *pieces, size_t count, int repeats,
                                           hg_arena *arena, hg_step_report **reports, size_t *report_count,
                                           hg_error *err);
