/* A model as the policy sees it: what it takes, and how its error is measured. It owns nothing. */
#pragma once

#include "models/speech/speech_model.h"
#include "models/text/text_model.h"
#include "models/vision/preprocessor.h"
#include "policy/budget.h"

typedef struct {
    const hg_model *model;
    const hg_text_model *text; /* each of these three may be NULL */
    const hg_speech_model *speech;
    const hg_preprocessor *pictures;
    hg_memory_budget *memory; /* is charged for samples and reference outputs; or NULL */
    hg_measure measure;       /* hg_subject_measure's, unless the operator names one for a tensor model */
} hg_subject;

/* How its samples run. A CTC model's run as tensors. */
typedef enum { HG_SUBJECT_TENSORS, HG_SUBJECT_DECODER, HG_SUBJECT_ENCODER, HG_SUBJECT_WHISPER } hg_subject_kind;

hg_subject_kind hg_subject_kind_of(const hg_subject *subject);

/* KL for what generates, classifies or transcribes, and cosine for what embeds text. A tensor model is told by its
 * float outputs: KL if each has "logit" in its name and at most three axes, or is a softmax of at most two; cosine if
 * each has "embed" in its name; and otherwise relative L2. */
hg_measure hg_subject_measure(const hg_subject *subject);
