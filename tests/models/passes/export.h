/* Small transformers as exporters write them, and their answers both as sequences and through their own inputs. */
#pragma once

#include "models/text/forward.h"
#include "tests/scratch.h"
#include "tests/support/onnx_writer.h"

/* Tokens are 32 wide: 4 heads of 8, over 2 heads of keys. */
enum { EXPORT_IDS = 50, EXPORT_TOKENS = 40 };

/* Texts as in tests/support/onnx_writer.h, each with a plain default. In a layer's, # is its number. */
typedef struct {
    const char *name;
    const char *before; /* gets `table`, `rows` of it and `behind`, from queries back to keys; makes x0 and `mask` */
    const char *turn;   /* makes $turned of $, which is [B, heads, S, 8] */
    const char *weigh;  /* makes weights# of scores# */
    const char
        *attend;       /* instead of those two: makes mixed# [B, S, 32] and the presents, of q#, k#, v# and the pasts */
    const char *layer; /* makes done# of sum# */
    const char *after; /* makes the output of `last` */
    const char *output, *past_shape;
    bool has_no_past;
    int layer_count; /* 2 unless given */
} export_text;

test_onnx *export_create(const export_text *text);
scratch_path export_write(const char *folder, const export_text *text);

typedef struct {
    hg_memory_budget budget;
    hg_device_list devices;
    hg_model *model;
    hg_engine *engine;
    hg_forward *forward;
    hg_arena arena;
    hg_error err;
} exported;

/* Close it on failure too. */
hg_status export_open(exported *e, const char *path, hg_precision precision);
/* Checks that all memory went back to the budget. */
void export_close(exported *e);

/* The rows for one of two fixed sequences, from one run through the graph's inputs with empty pasts. */
hg_tensor export_own_answer(exported *e, int sequence, int64_t count);
/* The same for both at once, through hg_forward. A decoder gets them in uneven pieces, in scattered pages. */
hg_status export_answers(exported *e, const int64_t counts[2], hg_tensor out[2]);
