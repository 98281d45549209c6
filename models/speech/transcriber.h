/* Transcribes many recordings side by side, a short step at a time: a step encodes one window, or gives every window
 * that is being decoded its next token. Recordings take turns window by window, so a short one never waits for a long
 * one to end. None of this changes an answer. One thread at a time; but while a pacer has one step paused,
 * another may do anything that leaves that step's jobs alone. */
#pragma once

#include "models/claim.h"
#include "models/speech/transcription.h"
#include "models/text/forward.h"

typedef struct hg_transcriber hg_transcriber;

/* Ready when zeroed but for the first three fields. */
typedef struct hg_speech_job {
    hg_transcription *transcription; /* prepared */
    hg_memory_budget *budget;        /* is charged for a window of audio and its tokens */
    hg_claim claim;

    bool is_finished; /* then, or once `status` is not HG_OK, the job must be removed */
    hg_status status; /* HG_INVALID is the recording's fault */
    hg_error error;
    size_t step_share; /* its part in its last step, from when that begins to run: 0 or 1 */
    bool is_encoding;  /* that step took in a window of its audio */

    /* The transcriber's. */
    struct hg_speech_job *next;
    struct hg_listener *listener;
    bool is_in_step; /* one that is under way, so it keeps its slot */
} hg_speech_job;

/* `windows` are decoded at once, at most; for Whisper each takes hg_whisper_slot_bytes while it is. The engine, the
 * speech model and the budget outlive the result. */
HG_MUST_CHECK hg_status hg_transcriber_create(hg_engine *engine, const hg_speech_model *speech, size_t windows,
                                              hg_memory_budget *budget, hg_transcriber **out, hg_error *err);
/* It holds no job. */
void hg_transcriber_destroy(hg_transcriber *transcriber);
/* Gives back the activations, and the slots that are not in use. */
void hg_transcriber_trim(hg_transcriber *transcriber);

void hg_transcriber_add(hg_transcriber *transcriber, hg_speech_job *job);
/* Added to another transcriber of the same model, it goes on from the start of its window. */
void hg_transcriber_remove(hg_transcriber *transcriber, hg_speech_job *job);
/* For a job that no transcriber holds. */
void hg_speech_job_fini(hg_speech_job *job);

typedef struct {
    hg_forward_result run; /* the CPU's time includes decoding the audio and choosing tokens */
    size_t job_count;      /* the sum of the jobs' shares */
    bool is_encoding;      /* the step took in a window of audio, and made no token */
} hg_transcriber_report;

/* After a failure the step can be tried again. HG_BUSY if jobs that sit out hold every slot, or a pacer ended it. */
HG_MUST_CHECK hg_status hg_transcriber_step(hg_transcriber *transcriber, hg_transcriber_report *report, hg_error *err);
