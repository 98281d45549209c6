/* A seeded Whisper checkpoint under test. */
#pragma once

#include "models/speech/whisper.h"
#include "tests/scratch.h"
#include "tests/support/checkpoint_writer.h"

enum { FRAMES = 50, WINDOW = FRAMES * HG_WHISPER_FRAME_SAMPLES, TOKENS = 20, SLOTS = 3, ALIGNMENT_HEADS = 3 };

typedef struct {
    hg_memory_budget budget;
    hg_device_list devices; /* a card may be added before `listener_place`; it stays the caller's */
    hg_model *model;
    hg_engine *engine;
    hg_whisper *whisper;
    hg_placement layers[64];
    hg_error err;
} listener;

/* What a window and all TOKENS give. */
typedef struct {
    float logits[TOKENS][TEST_VOCABULARY], shares[ALIGNMENT_HEADS][TOKENS][FRAMES];
} hearing;

/* These are what tests/bench/record_whisper.py has. */
const int32_t *listener_tokens(void);
const float *listener_audio(void);

void listener_write(const char *folder, const char *config, hg_type type);
/* Close it on failure too. Its `layers` are all on the CPU, in `precision`. */
hg_status listener_load(listener *l, const char *folder, hg_precision precision);
/* Makes the engine for its `layers`, with all slots usable. */
hg_status listener_place(listener *l);
void listener_open(listener *l, const char *folder, hg_precision precision);
/* Checks that all memory went back to the budget. */
void listener_close(listener *l);

/* Encodes the audio's first `count` samples, and decodes all tokens as one piece. */
hg_status listener_hear(listener *l, size_t slot, size_t count, hearing *out);
