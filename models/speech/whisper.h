/* Runs a Whisper model. A window of audio is encoded once into a slot, and then the decoder runs pieces of many slots
 * together. A slot holds one window and one sequence of tokens. One thread at a time; but while a pacer has one run
 * paused, another may run other slots, trim, or add slots.
 *
 * On one CPU plan, a token's logits depend, bit for bit, on nothing but its slot's audio and tokens. */
#pragma once

#include "models/text/forward.h"

typedef struct hg_whisper hg_whisper;

enum { HG_WHISPER_SAMPLE_RATE = 16000, HG_WHISPER_FRAME_SAMPLES = 320 };

typedef struct {
    int64_t frames;        /* of the encoder's output: a window has HG_WHISPER_FRAME_SAMPLES samples for each */
    int64_t max_positions; /* tokens in a slot */
    int64_t token_count;   /* ids, and logits in a row */
    int64_t layers, heads; /* of the decoder */
} hg_whisper_traits;

/* NULL for any other model. Such a model's sequence kind is HG_SEQUENCES_NONE. */
const hg_whisper_traits *hg_model_whisper_traits(const hg_model *model);

/* A head of the decoder whose attention to the audio follows the words. */
typedef struct {
    int32_t layer, head;
} hg_alignment_head;

/* What one slot takes on each device of the engine's list. */
void hg_whisper_slot_bytes(const hg_engine *engine, size_t bytes[HG_MAX_DEVICES]);

/* A card's part of the slots is allocated at once, and the host's by hg_whisper_resize. It copies the heads, and fails
 * with HG_INVALID if the model lacks one. The engine outlives the result. */
HG_MUST_CHECK hg_status hg_whisper_create(hg_engine *engine, size_t max_slots, const hg_alignment_head *heads,
                                          size_t head_count, hg_whisper **out, hg_error *err);
void hg_whisper_destroy(hg_whisper *whisper);

/* Makes the first `slot_count` slots usable and charges the memory budget for them. It keeps what they hold, and gives
 * back the memory of the rest. Shrinking cannot fail. */
HG_MUST_CHECK hg_status hg_whisper_resize(hg_whisper *whisper, size_t slot_count, hg_error *err);
/* Gives back activations and bound shapes. */
void hg_whisper_trim(hg_whisper *whisper);

/* Mono audio. If it is shorter than a window, zeros follow it. Its log-mel spectrogram is floored against this window's
 * own peak. */
typedef struct {
    size_t slot;
    const float *samples;
    size_t count;
    bool will_align; /* some piece will ask for `alignments` */
} hg_whisper_window;

/* `out` has no rows. After a failure the slot holds nothing. */
HG_MUST_CHECK hg_status hg_whisper_encode(hg_whisper *whisper, const hg_whisper_window *window, hg_forward_result *out,
                                          hg_error *err);

/* The next tokens of one slot. They follow its first `first_position` tokens and replace any others, so position 0
 * decodes the same window afresh. */
typedef struct {
    size_t slot;
    const int32_t *tokens;
    int32_t count, first_position;
    int32_t wanted_count; /* logits are made for the last so many tokens */
    /* NULL, or room for [alignment head][count][frames]: the share of its attention that each token gives each frame */
    float *alignments;
} hg_whisper_piece;

/* As hg_forward_run. No two pieces are of one slot. */
HG_MUST_CHECK hg_status hg_whisper_decode(hg_whisper *whisper, const hg_whisper_piece *pieces, size_t count,
                                          hg_forward_result *out, hg_error *err);

/* As hg_forward_profile: of these pieces, or with none, of encoding a window into slot 0. */
HG_MUST_CHECK hg_status hg_whisper_profile(hg_whisper *whisper, const hg_whisper_piece *pieces, size_t count,
                                           int repeats, hg_arena *arena, hg_step_report **reports, size_t *report_count,
                                           hg_error *err);
