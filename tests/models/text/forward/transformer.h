/* Small random transformers in sequence form. In a program that links this, every ONNX file may name the operators of
 * models/ops/sequence.h. */
#pragma once

#include "models/text/forward.h"
#include "tests/scratch.h"

enum { VOCABULARY = 96, WIDTH = 64, LABELS = 3, MAX_TOKENS = 80, MAX_PAGES = 24 };

typedef struct {
    hg_sequence_kind kind;
    bool is_causal;
    int layers, key_heads, window; /* there are four heads of 16 channels */
    int pairs;                     /* of rotary channels; with none, positions are learnt */
    bool is_interleaved;
    bool scales_after_turning; /* so that the attention cannot do the turning itself */
    bool is_tied, picks_nothing;
    const char *weight_type;
} transformer_form;

extern const transformer_form llama_form, gpt_form, bert_form, classifier_form;

void transformer_write(const char *path, const transformer_form *form);

typedef struct {
    hg_memory_budget budget;
    hg_device_list devices; /* cards may be added before `transformer_place`; they stay the caller's */
    hg_model *model;
    hg_engine *engine;
    hg_forward *forward;
    hg_placement layers[32], *decode_layers;
    hg_arena arena;
    hg_error err;
} transformer;

/* Close it on failure too. Its `layers` are all on the CPU, in `precision`. */
hg_status transformer_load(transformer *t, const char *path, hg_precision precision);
/* Makes the engine for its `layers`, and a forward with all pages usable. */
hg_status transformer_place(transformer *t);
/* Writes, loads and places. */
void transformer_open(transformer *t, const char *folder, const transformer_form *form, hg_precision precision);
/* Checks that all memory went back to the budget. */
void transformer_close(transformer *t);

typedef struct {
    int32_t count, tokens[MAX_TOKENS], pages[MAX_TOKENS / HG_PAGE_TOKENS];
    uint8_t type_ids[MAX_TOKENS];
} sample;

/* Random tokens. Samples of different `slot`s, of which there are four, have different pages, in no order. */
sample sample_make(int slot, int32_t count);
hg_piece sample_piece(const sample *s, int32_t first, int32_t count, int32_t wanted_count);

/* Both give rows in the transformer's arena. The first runs the dense graph on the whole sample. */
const float *transformer_dense(transformer *t, const sample *s);
const float *transformer_run(transformer *t, const hg_piece *pieces, size_t count);

/* The L2 norm of the difference over that of `expected`. */
double rows_error(const float *actual, const float *expected, int64_t count);
