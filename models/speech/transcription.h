/* One recording to turn into text: what its caller asks for, and what it is told. */
#pragma once

#include "models/media/media.h"
#include "models/speech/speech_model.h"
#include "models/text/tokenizer/tokenizer.h"

/* Times are seconds from the start of the recording, and texts are UTF-8. */
typedef struct {
    hg_span text; /* with no space around it */
    double start, end;
    float probability;
} hg_spoken_word;

typedef struct {
    size_t index;
    hg_span text; /* never blank, and as a rule led by a space: the transcript is the segments' joined, and trimmed */
    double start, end;
    int64_t seek; /* where its window starts, in hundredths of a second */
    const int32_t *tokens;
    size_t token_count;
    float temperature, mean_logprob, compression_ratio, no_speech_probability; /* of its window */
    const hg_spoken_word *words;                                               /* if wanted */
    size_t word_count;
} hg_segment;

typedef struct hg_transcription {
    hg_audio *audio;      /* unread, and at the model's rate. It stays the caller's */
    const char *language; /* a code such as "en", or its English name; NULL to detect it */
    hg_span prompt;       /* may be empty */
    bool translates;      /* into English */
    bool wants_times;     /* without this, a recording that fits one window may come as one segment */
    bool wants_words;
    float temperature; /* 0 is greedy, and is raised for a window that fails Whisper's checks */
    uint64_t seed;

    /* Runs on the thread that computes, which it should hand back in microseconds. Segments are final and in order, and
     * what they point to lasts for the call. False ends the transcription. */
    bool (*on_segment)(struct hg_transcription *transcription, const hg_segment *segment);
    void *context;
    float *first_window; /* if not NULL, it receives up to a window of the first samples */

    /* Results: */
    const char *language_name; /* "english", or NULL if the model does not say; set before the first segment */
    double seconds;            /* of audio read so far */
    size_t prompt_tokens, generated_tokens, first_window_count;

    /* Set by hg_transcription_prepare. */
    const struct hg_language *known_language; /* once it is detected, too */
    hg_encoding prompt_ids;
} hg_transcription;

/* Checks what is asked against the model, and encodes the prompt into `arena`. Safe from any thread. On HG_INVALID,
 * `*field` is "language", "prompt", "temperature", "timestamp_granularities", or "model" if it cannot translate. */
HG_MUST_CHECK hg_status hg_transcription_prepare(hg_transcription *transcription, const hg_speech_model *speech,
                                                 hg_arena *arena, const char **field, hg_error *err);
