/* Operators that the passes use to spell ONNX Runtime's out, where the meaning hangs on a rank that only a binding
 * knows. */
#pragma once

/* Gives [B, tokens, heads, depth], from [B, tokens, channels] or [B, heads, tokens, depth]. The optional bias holds
 * those of the queries, keys and values in turn, and `part` says whose turn it is. The second form has it already. */
#define HG_OP_TOKENS_BY_HEADS "TokensByHeads"

/* What to add to scores [B, heads, queries, keys]: `hidden` for padding, and with `causal` the lowest number for keys
 * that come after their query. The counts are INT64 scalars. `padding` is optional, and one of:
 *   [B] lengths; [2B] ends and then starts; [3B + 2] lengths and then offsets that are not read;
 *   [B, keys], [B, queries, keys] or [B, 1, past + queries or more, keys or more], where 0 hides. */
#define HG_OP_KEY_MASK "KeyMask"
enum { HG_MASK_QUERY_COUNT, HG_MASK_PAST_COUNT, HG_MASK_PADDING, HG_MASK_KEYS, HG_MASK_INPUTS };

/* x times the attribute `factor`, whatever real type x has. */
#define HG_OP_TIMES_FACTOR "TimesFactor"

/* Moves the first axis to be the last but one. */
#define HG_OP_TRANSPOSE_BATCH "TransposeBatch"
