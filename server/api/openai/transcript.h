/* A transcript, built a segment at a time, in each of OpenAI's formats. */
#pragma once

#include "models/speech/transcription.h"

typedef enum {
    HG_TRANSCRIPT_JSON,
    HG_TRANSCRIPT_TEXT,
    HG_TRANSCRIPT_VERBOSE_JSON,
    HG_TRANSCRIPT_SRT,
    HG_TRANSCRIPT_VTT,
} hg_transcript_format;

/* Ready once the format is set, and the texts are ready. */
typedef struct {
    hg_transcript_format format;
    hg_text text;            /* with no space at its start */
    hg_text segments, words; /* cues, or the items of JSON lists */
} hg_transcript;

HG_MUST_CHECK hg_status hg_transcript_add(hg_transcript *transcript, const hg_segment *segment);
/* So far, with no space around it. It only ever grows. */
hg_span hg_transcript_text(const hg_transcript *transcript);

/* Gives its content type. */
const char *hg_transcript_print(hg_text *out, const hg_transcript *transcript, const hg_transcription *source);
