/* What a speech model's folder says beside its weights: its tokens, its languages and how it decodes. Read-only. */
#pragma once

#include <stdbool.h>

#include "models/model.h"

typedef struct hg_speech_model hg_speech_model;

/* Leaves `*out` NULL unless the model is a Whisper with a tokenizer.json, or takes samples and has a CTC vocab.json.
 * The budget outlives the result. */
HG_MUST_CHECK hg_status hg_speech_model_load(const char *folder, const hg_model *model, hg_memory_budget *budget,
                                             hg_speech_model **out, hg_error *err);
void hg_speech_model_destroy(hg_speech_model *speech);

/* What to open its recordings at. */
int hg_speech_sample_rate(const hg_speech_model *speech);
/* The most samples that it hears at once. */
size_t hg_speech_window_samples(const hg_speech_model *speech);
