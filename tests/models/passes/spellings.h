/* Parts of an export_text that several tests use. */
#pragma once

#define EMBED "x0 = Identity(rows);"
#define HIDE(condition) "mask = Where(" condition ", FP32[1]{-inf}, 0.0);"
#define CAUSAL HIDE("Less(behind, 0)")
#define WINDOW(size) HIDE("Or(Less(behind, 0), GreaterOrEqual(behind, " #size "))")
#define PADDING "mask = Mul(Sub(1.0, Cast<to=1>(Unsqueeze(attention_mask, [1,2]))), -10000.0);"
#define ALIBI                                                                                                          \
    "mask = Where(Less(behind, 0), FP32[1]{-inf}, Mul(Cast<to=1>(behind), FP32[4,1,1]{-0.5,-0.25,-0.1,-0.05}));"

#define FREQUENCIES "[1.0, 0.1, 0.01, 0.001]"
#define ANGLES(frequencies) "angles = Mul(Cast<to=1>(Unsqueeze(position_ids, [1,3])), " frequencies ");"
#define BOTH_HALVES "both = Concat<axis=-1>(angles, angles); cos = Cos(both); sin = Sin(both);"
#define ROTATE_HALF                                                                                                    \
    "$turned = Add(Mul($, cos), Mul(Concat<axis=-1>(Neg(Slice($, [4], [8], [3])), Slice($, [0], [4], [3])), sin))"
#define TABLES(rows)                                                                                                   \
    "all = Mul(Unsqueeze(Range(0.0, " #rows ".0, 1.0), [1]), " FREQUENCIES "); cosines = Cos(all); sines = Sin(all);"

/* One layer with a static grid and zero points, and one of four bits. */
#define QUANTISED                                                                                                      \
    "i# = DequantizeLinear(QuantizeLinear(sum#, 4.0), 4.0);"                                                           \
    "h# = MatMul(i#, DequantizeLinear(UINT8[32,48]~(0,256), 0.001, UINT8[]{99}));"                                     \
    "done# = Add(sum#, com.microsoft.MatMulNBits<K=48, N=32, block_size=16>(h#, UINT8[32,3,8]~(0,256), "               \
    "FP32[96]~0.01))"

#define LENGTHS "lengths = Cast<to=6>(Sub(ReduceSum<keepdims=0>(attention_mask, [1]), 1));"
#define GROUPED(attributes, inputs)                                                                                    \
    "mixed#, present.#.key, present.#.value = com.microsoft.GroupQueryAttention<num_heads=4, "                         \
    "kv_num_heads=2" attributes ">(" inputs                                                                            \
    ", past_key_values.#.key, past_key_values.#.value, lengths, Cast<to=6>(total), cosines, sines)"

#define STANDARD(attributes, inputs)                                                                                   \
    "mixed#, present.#.key, present.#.value = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1" attributes         \
    ">(" inputs ", _, past_key_values.#.key, past_key_values.#.value)"
