/* Writes a tiny Hugging Face checkpoint with seeded weights. Every failure aborts.
 *
 * It has 2 layers of width 64, with 4 heads (2 key heads where that can be) and a context of 256. A weight depends only
 * on the seed and its name, and is exact in f16 and bf16, so every way of storing a model gives the same answers.
 * A WhisperForConditionalGeneration hears one second, in 50 frames, and has a context of 64. Wav2Vec2, ResNet and
 * ViT, which sees 32 by 32 pixels, get only a config and weights.
 *
 * Its tokenizer is byte-level BPE. Ids below 256 are those bytes, the three special tokens follow, and then a few
 * merges. An encoder's wraps each text in the last two special tokens. A decoder has a generation_config.json that ends
 * at TEST_END_OF_TEXT and TEST_TURN_END, and a ChatML template with tools. */
#pragma once

#include "base/tensor.h"

enum {
    TEST_END_OF_TEXT = 256, /* <|endoftext|> */
    TEST_TURN_START,        /* <|im_start|> */
    TEST_TURN_END,          /* <|im_end|> */
    TEST_VOCABULARY = 272,
    TEST_WIDTH = 64,
    TEST_CONTEXT = 256,
};

typedef struct {
    /* A class of transformers: "LlamaForCausalLM" (the default), "Qwen3Model", "BertForSequenceClassification"... */
    const char *architecture;
    const char *config; /* JSON that overrides config.json's options, such as its sizes, or NULL. ' stands for " */
    hg_type type;       /* HG_F32, HG_F16 or HG_BF16 */
    int shard_count;    /* 0 for one file and no index */
    uint64_t seed;
    bool omits_prefix, has_old_norm_names;
} test_checkpoint;

/* Makes the folder if it is missing. */
void test_checkpoint_write(const char *folder, const test_checkpoint *checkpoint);
