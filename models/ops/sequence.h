/* The operators in which a transformer's graph says what it does across tokens. Every other node of such a graph works
 * on each token alone, so the graph can also run with many sequences packed end to end: see models/text/forward.h.
 * B counts sequences and S tokens. A mask is [B, S] integers, zero for padding. No ONNX file may name these. */
#pragma once

/* (mask) -> HG_I64 [B, S]: how many of its sequence's tokens come before each token. Padding gets 0. */
#define HG_OP_TOKEN_POSITIONS "TokenPositions"

/* (x [B, S, heads * depth], positions [B, S], frequencies [pairs], static f32) -> like x. Turns the first `pairs` pairs
 * of each head by position * frequency, an f32 product. A pair is channels i and i + pairs, or with `interleaved` 2i
 * and 2i + 1. `scale` multiplies the sine and the cosine. Attributes: "heads:i interleaved:i scale:f". */
#define HG_OP_ROTARY "Rotary"

/* (q [B, S, heads * depth], k and v [B, S, key_heads * depth], mask) -> like q. It is a layer. With `causal` a token
 * sees itself and those before it, and with a `window` above zero only the last so many of those.
 * Attributes: "heads:i key_heads:i scale:f causal:i window:i".
 * Without a mask it is not causal, and its rows are not tokens but frames or patches, which are never packed. */
#define HG_OP_SELF_ATTENTION "SelfAttention"

/* (q [B, S, heads * depth], k and v [B, F, heads * depth]) -> like q. It is a layer. Each token sees all F frames of
 * its sequence's source, which do not depend on the tokens. Attributes: "heads:i scale:f". */
#define HG_OP_CROSS_ATTENTION "CrossAttention"

/* (x [B, N]) -> [B, frames, width]: each stretch of `width` that fits, `hop` apart. Attributes: "width:i hop:i". */
#define HG_OP_FRAMES "Frames"

/* (x [B, S, channels]) -> x. A packed run keeps only the tokens whose outputs are wanted, so what follows, such as a
 * decoder's last layer, is not computed for the others. Attribute: "first:i", with which each sequence keeps only its
 * first token, in any run, and the result is [B, 1, channels]. Branches that meet later each need their own. */
#define HG_OP_PICK_TOKENS "PickTokens"

/* The inputs of such a graph, all HG_I64 [B, S]. The last may be absent. Its first output is what a packed run gives.
 */
#define HG_INPUT_TOKENS "input_ids"
#define HG_INPUT_MASK "attention_mask"
#define HG_INPUT_TYPES "token_type_ids"
/* With cross-attention there is one more input, the source: HG_F32 [B, N], where N is fixed. */
#define HG_INPUT_AUDIO "audio"
/* A first output of this name makes it an encoder, even if its attention is causal. */
#define HG_OUTPUT_STATES "last_hidden_state"
