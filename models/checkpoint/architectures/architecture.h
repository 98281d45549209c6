/* An architecture is one file here, and one line in the table of reader.c. */
#pragma once

#include "models/checkpoint/builder.h"

typedef enum { HG_WRITES_TEXT, HG_READS_TEXT, HG_READS_PICTURES, HG_READS_SAMPLES } hg_model_task;

typedef struct {
    const char *model_type;
    const char *class_name;    /* how its classes' names start */
    const char *weight_prefix; /* of the base model, under a head */
    hg_model_task task;
    void (*build)(hg_builder *b); /* all but a text's ids and mask */
} hg_architecture;

extern const hg_architecture hg_llama, hg_mistral, hg_qwen2, hg_qwen3, hg_gpt2, hg_bert, hg_roberta, hg_xlm_roberta,
    hg_distilbert, hg_whisper_architecture, hg_wav2vec2, hg_resnet, hg_vit;
