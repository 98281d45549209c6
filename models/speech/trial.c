#include "models/speech/trial.h"

#include <math.h>

#include "models/speech/parts.h"

/* A CTC model's time grows faster than its input, and a frame's error does not depend on far context. */
enum { CTC_TRIAL_SECONDS = 10 };

size_t hg_speech_trial_samples(const hg_speech_model *speech) {
    return speech->whisper ? speech->window_samples : CTC_TRIAL_SECONDS * (size_t)speech->sample_rate;
}

int32_t hg_whisper_start_token(const hg_speech_model *speech) { return speech->whisper->start; }

size_t hg_whisper_task_tokens(const hg_speech_model *speech, const float *logits, int32_t out[HG_WHISPER_TASK_TOKENS]) {
    const hg_whisper_setup *setup = speech->whisper;
    size_t count = 0;
    out[count++] = setup->start;
    if (setup->is_multilingual) {
        out[count++] = setup->language_tokens[hg_likeliest_language(setup, logits) - hg_languages];
        out[count++] = setup->transcribe;
    }
    out[count++] = setup->no_times;
    return count;
}

int32_t hg_whisper_next_token(const hg_speech_model *speech, size_t count, float *logits) {
    const hg_whisper_setup *setup = speech->whisper;
    hg_reading_mask(setup, &(hg_reading){.count = count}, false, logits, NULL);
    const float largest = hg_logits_largest(logits, setup->end + 1);
    const int32_t id = isfinite(largest) ? (int32_t)hg_logits_find(logits, 0, setup->end + 1, largest) : setup->end;
    return id == setup->end ? -1 : id;
}
