/* What the files of this folder share. */
#pragma once

#include "base/wire/json_file.h"
#include "models/speech/transcriber.h"
#include "models/speech/whisper.h"
#include "models/text/generate/sampler.h"
#include "models/text/tokenizer/characters.h"

typedef struct hg_language {
    const char *code, *name;
    bool is_unspaced; /* it is written without spaces between words */
} hg_language;

/* It ends with a zeroed one. */
extern const hg_language hg_languages[];
/* By a code, which may have a region, or an English name, in any case. NULL if there is none. */
const hg_language *hg_language_find(const char *given);

/* Ids below `end` are text, and those from `first_time` on are times, a frame apart. */
typedef struct {
    hg_whisper_traits traits;
    hg_tokenizer *tokenizer;
    int32_t end, start, previous, transcribe, translate, no_speech, no_times, first_time;
    int32_t latest_first_time;
    bool is_multilingual;
    const int32_t *language_tokens;       /* by place in hg_languages; -1 for one that it lacks */
    hg_text suppressed, suppressed_first; /* of int32_t */
    const hg_alignment_head *heads;
    size_t head_count;
} hg_whisper_setup;

typedef struct {
    const hg_span *letters; /* by id; empty for the blank and for other marks */
    size_t letter_count;
    int32_t delimiter; /* or -1 */
    bool normalises;
    const hg_port *mask; /* the second input, or NULL */
} hg_ctc_setup;

struct hg_speech_model {
    hg_arena arena;
    int sample_rate;
    size_t window_samples;
    hg_whisper_setup *whisper; /* one of these two is NULL */
    hg_ctc_setup *ctc;
};

/* Each leaves the model's own field NULL if the folder and the model are not of its kind. */
HG_MUST_CHECK hg_status hg_whisper_setup_load(hg_speech_model *speech, const char *folder, const hg_model *model,
                                              hg_error *err);
HG_MUST_CHECK hg_status hg_ctc_setup_load(hg_speech_model *speech, const char *folder, const hg_model *model,
                                          hg_error *err);

/* One way to read a window. */
typedef struct {
    int32_t *tokens; /* without the end token */
    float *logprobs;
    size_t count;
    float temperature, mean_logprob, compression_ratio;
} hg_reading;

typedef enum { HG_WAITING, HG_DETECTING, HG_READING, HG_ALIGNING } hg_listening_phase;

/* How far a recording has come. */
typedef struct hg_listener {
    hg_arena arena;
    const hg_speech_model *speech;
    hg_speech_job *job;
    float *samples; /* a window, and one more if there is */
    size_t held_count;
    int64_t offset; /* of the first, in the recording */
    size_t segment_count;
    size_t done_count; /* CTC's: samples at the window's start that are only there for context */

    /* Whisper's, for the window at hand. */
    hg_listening_phase phase;
    size_t slot;
    bool has_times, is_steady;
    int attempt;
    float no_speech_probability;
    int32_t *fed; /* what the decoder is given before a reading's tokens, or to align */
    size_t fed_count, start_position;
    hg_reading reading, best;
    hg_arena scratch; /* for one step */
    float *alignments;
} hg_listener;

static inline size_t hg_window_count(const hg_listener *listener) {
    return hg_min(listener->held_count, listener->speech->window_samples);
}
static inline bool hg_window_is_last(const hg_listener *listener) {
    return listener->held_count <= listener->speech->window_samples;
}
/* The whole recording is a word or two. */
static inline bool hg_window_is_brief(const hg_listener *listener) {
    return !listener->offset && hg_window_is_last(listener) &&
           listener->held_count < 2 * (size_t)listener->speech->sample_rate;
}
/* The time of a sample of the window, or of its end for one past that. */
static inline double hg_window_time(const hg_listener *listener, size_t sample) {
    return (double)(listener->offset + hg_min(sample, hg_window_count(listener))) / listener->speech->sample_rate;
}

/* These work on the job's `listener`, and put a failure's message in its `error`. Filling makes the listener. */
HG_MUST_CHECK hg_status hg_listener_fill(hg_speech_job *job, const hg_speech_model *speech);
/* Moves the window on by so many samples, which may finish the job. */
void hg_listener_advance(hg_listener *listener, size_t count);
/* Numbers the segment, and tells the caller unless it is blank. */
void hg_listener_tell(hg_listener *listener, hg_segment segment);
/* Whether the window is too faint or flat for speech. Sets `is_steady`, for one that is about as loud all through. */
bool hg_listener_hears_nothing(hg_listener *listener);

/* A window's way through Whisper, once it is encoded: a piece, the use of its logits, and so on until HG_WAITING. */
HG_MUST_CHECK hg_status hg_reading_begin(hg_listener *listener);
HG_MUST_CHECK hg_status hg_reading_piece(hg_listener *listener, hg_whisper_piece *out);
HG_MUST_CHECK hg_status hg_reading_use(hg_listener *listener, hg_sampler *sampler, float *rows);
/* From the logits of a multilingual model's start token. */
const hg_language *hg_likeliest_language(const hg_whisper_setup *setup, const float *logits);
/* Sets to -INFINITY the logits of tokens that cannot follow the reading so far. */
void hg_reading_mask(const hg_whisper_setup *setup, const hg_reading *reading, bool has_times, float *logits,
                     float *spare);

/* How many of the best reading's tokens stand, and how many samples they cover. The rest is read again. */
size_t hg_segments_measure(const hg_listener *listener, size_t *sample_count);
/* Tells of the best reading's segments, and moves on. `frames` is NULL, or for each token of text, and one more, the
 * frame where it starts. */
HG_MUST_CHECK hg_status hg_segments_tell(hg_listener *listener, const int32_t *frames);

/* Attention as [heads][rows][width], of which the first `frame_count` columns are audio. It is overwritten. */
typedef struct {
    float *weights;
    size_t head_count, row_count, width, frame_count;
} hg_attention_map;
/* The frame at which each of `count` rows from `first` on starts, along the path of most attention. In `arena`. */
HG_MUST_CHECK hg_status hg_align_rows(hg_attention_map map, size_t first, size_t count, hg_arena *arena,
                                      const int32_t **out, hg_error *err);

/* Runs the window through a CTC model, tells of its segments and moves on. A failure is the device's or the memory's.
 */
HG_MUST_CHECK hg_status hg_ctc_step(hg_listener *listener, hg_runner *runner, hg_forward_result *result, hg_error *err);
/* The second half of that, from `frame_count` rows of logits. */
HG_MUST_CHECK hg_status hg_ctc_read(hg_listener *listener, const float *logits, size_t frame_count, size_t width);
