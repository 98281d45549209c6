/* Made-up recordings, and a seeded Whisper that has all of Whisper's marks. */
#pragma once

#include "models/speech/parts.h"
#include "tests/models/speech/whisper/listener.h"

/* Ids below END are bytes. */
enum { END = 256, START, ENGLISH, GERMAN, CHINESE, TRANSLATE, TRANSCRIBE, PREVIOUS, NO_SPEECH, NO_TIMES, FIRST_TIME };
enum { VOCABULARY = FIRST_TIME + FRAMES + 1 };

void recording_write_model(const char *folder);

typedef enum { SOUND_SILENT, SOUND_STEADY, SOUND_BURSTS } sound;

/* It must not be moved. */
typedef struct {
    hg_transcription transcription;
    hg_speech_job job;
    hg_arena arena;
    char told[4096]; /* each segment as "[start-end text]", with its words as "(start-end word)" inside */
    hg_segment last;
    bool stops; /* after one segment */
} recording;

/* The transcription is `asked`, but for its audio and its callback. */
void recording_open(recording *r, const hg_speech_model *speech, double seconds, sound kind, hg_transcription asked);
void recording_close(recording *r);
