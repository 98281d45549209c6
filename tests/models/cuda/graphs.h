/* Small models with seeded weights, in the shapes that PyTorch and Optimum export. */
#pragma once

/* Input: pixel_values [N,3,H,W]. Output: logits [N,10]. */
void write_resnet(const char *path);

enum { LLAMA_LAYERS = 2, LLAMA_KEY_HEADS = 2, LLAMA_DEPTH = 16, LLAMA_TOKENS = 96 };

/* Inputs: input_ids, attention_mask, position_ids, then each layer's past keys and values. Outputs: logits, then each
 * layer's present keys and values. */
void write_llama(const char *path);
