/* For running one window through a speech model with no transcriber, as the measuring of a plan's error does. */
#pragma once

#include "base/arena.h"
#include "models/speech/speech_model.h"

enum { HG_WHISPER_TASK_TOKENS = 4 };

/* The most audio for one such run. */
size_t hg_speech_trial_samples(const hg_speech_model *speech);

/* A CTC model's inputs, in `arena`. A clip shorter than the model's first convolutions is padded. */
HG_MUST_CHECK hg_status hg_ctc_make_inputs(const hg_speech_model *speech, const float *samples, size_t count,
                                           hg_arena *arena, hg_tensor inputs[2], hg_error *err);

int32_t hg_whisper_start_token(const hg_speech_model *speech);
/* The tokens, from the start token on, that ask for a transcript with no times, in the language that the start token's
 * logits favour. Gives their count. */
size_t hg_whisper_task_tokens(const hg_speech_model *speech, const float *logits, int32_t out[HG_WHISPER_TASK_TOKENS]);
/* The likeliest token that may follow so many of that transcript, or -1 at its end. It overwrites the logits. */
int32_t hg_whisper_next_token(const hg_speech_model *speech, size_t count, float *logits);
