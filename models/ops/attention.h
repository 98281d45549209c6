/* The inputs of the operator FusedAttention, which stands for
 *   MatMul(Softmax(MatMul(q * q_factor, keys * keys_factor) * scale + mask), v)
 * with the softmax's own axis and opset. `keys` is already transposed. All but the first three are optional.
 * With `groups_heads`, consecutive heads of q may share one head of the keys and of v. */
#pragma once

enum { HG_FUSED_Q, HG_FUSED_KEYS, HG_FUSED_V, HG_FUSED_MASK, HG_FUSED_Q_FACTOR, HG_FUSED_KEYS_FACTOR, HG_FUSED_INPUTS };
