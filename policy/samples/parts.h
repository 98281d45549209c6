/* What the files of this folder share. */
#pragma once

#include <stdio.h>

#include "base/byte_source.h"
#include "policy/samples/gather.h"

enum { HG_PASSAGE_TOKENS = 128, HG_MAX_DECODER_SAMPLES = 64 };

/* One file's way into the set. */
typedef struct {
    const hg_subject *subject;
    hg_sample_set *set;
    hg_arena scratch;
    size_t wanted, added;
    const char *origin; /* or NULL */
} hg_intake;

static inline bool hg_intake_wants_more(const hg_intake *intake) { return intake->added < intake->wanted; }
static inline void hg_intake_add(hg_intake *intake, hg_sample *sample) {
    if (intake->origin) snprintf(sample->origin, sizeof sample->origin, "%s", intake->origin);
    intake->added += hg_sample_set_add(intake->set, sample);
}

/* A tensor for each of the model's inputs, which may hold many samples along its first axis. It changes them. */
HG_MUST_CHECK hg_status hg_intake_tensors(hg_intake *intake, hg_tensor *tensors, hg_error *err);
/* A file of prose, of one text to a line, or of JSON lines. */
HG_MUST_CHECK hg_status hg_intake_text(hg_intake *intake, hg_byte_source file, bool is_json, hg_error *err);
/* For an encoder. `pair` is only for one that scores, and may have no `data`. */
HG_MUST_CHECK hg_status hg_intake_passage(hg_intake *intake, hg_span text, hg_span pair, hg_error *err);
/* A conversation's tokens, by the model's chat template, with the start of an answer unless it ends with one. */
HG_MUST_CHECK hg_status hg_encode_messages(const hg_text_model *text, const json_t *messages, hg_arena *arena,
                                           hg_encoding *out, hg_error *err);

/* Our own texts: a question, and a passage that answers it. */
typedef struct {
    const char *question, *passage;
} hg_stock_text;

enum { HG_STOCK_TEXTS = 64 };
extern const hg_stock_text hg_stock_texts[HG_STOCK_TEXTS];
