/* DequantizePacked: the block formats of GGUF files. Each is a function from a block and a place in it to a value. */
#include <inttypes.h>
#include <string.h>

#include "base/half.h"
#include "models/ops/compose.h"
#include "models/ops/op.h"
#include "models/ops/quantised/cast.h"

static float half_at(const uint8_t *b) { return hg_f16_widen((uint16_t)(b[0] | b[1] << 8)); }

/* Field i, where each run of `width` bytes gives all its lowest fields, then all the next, and so on. */
static int field(const uint8_t *b, int bits, int width, int i) {
    const int planes = 8 / bits;
    return b[i / (width * planes) * width + i % width] >> (i / width % planes * bits) & ((1 << bits) - 1);
}

static int five_bits(const uint8_t *b, int i) { return field(b, 1, 1, i) << 4 | field(b + 4, 4, 16, i); }

static float q4_0(const uint8_t *b, int i) { return half_at(b) * (float)(field(b + 2, 4, 16, i) - 8); }
static float q4_1(const uint8_t *b, int i) { return half_at(b) * (float)field(b + 4, 4, 16, i) + half_at(b + 2); }
static float q5_0(const uint8_t *b, int i) { return half_at(b) * (float)(five_bits(b + 2, i) - 16); }
static float q5_1(const uint8_t *b, int i) { return half_at(b) * (float)five_bits(b + 4, i) + half_at(b + 2); }
static float q8_0(const uint8_t *b, int i) { return half_at(b) * (float)(int8_t)b[2 + i]; }
static float q8_1(const uint8_t *b, int i) { return half_at(b) * (float)(int8_t)b[4 + i]; }
static float q1_0(const uint8_t *b, int i) { return field(b + 2, 1, 1, i) ? half_at(b) : -half_at(b); }
static float q2_0(const uint8_t *b, int i) { return half_at(b) * (float)(field(b + 2, 2, 1, i) - 1); }
static float tq2_0(const uint8_t *b, int i) { return half_at(b + 64) * (float)(field(b, 2, 32, i) - 1); }

static float q2_k(const uint8_t *b, int i) {
    const int scale = b[i / 16] & 15, least = b[i / 16] >> 4;
    return half_at(b + 80) * (float)scale * (float)field(b + 16, 2, 32, i) - half_at(b + 82) * (float)least;
}

static float q3_k(const uint8_t *b, int i) {
    const int scale = field(b + 104, 2, 4, i / 16) << 4 | field(b + 96, 4, 8, i / 16);
    const int steps = field(b, 1, 32, i) << 2 | field(b + 32, 2, 32, i);
    return half_at(b + 108) * (float)(scale - 32) * (float)(steps - 4);
}

/* Eight scales and eight offsets of six bits share twelve bytes. The last four of each borrow the first four's top
 * bits. */
static float with_six_bit_scales(const uint8_t *b, int i, int steps) {
    const int group = i / 32;
    float parts[2];
    for (int part = 0; part < 2; part++) {
        const int first = b[4 + 4 * part + group % 4];
        const int factor = group < 4 ? first & 63 : first >> 6 << 4 | (b[8 + group] >> 4 * part & 15);
        parts[part] = half_at(b + 2 * part) * (float)factor;
    }
    return parts[0] * (float)steps - parts[1];
}

static float q4_k(const uint8_t *b, int i) { return with_six_bit_scales(b, i, field(b + 16, 4, 32, i)); }

static float q5_k(const uint8_t *b, int i) {
    return with_six_bit_scales(b, i, field(b + 16, 1, 32, i) << 4 | field(b + 48, 4, 32, i));
}

static float q6_k(const uint8_t *b, int i) {
    const int steps = field(b + 128, 2, 32, i) << 4 | field(b, 4, 64, i);
    return half_at(b + 208) * (float)(int8_t)b[192 + i / 16] * (float)(steps - 32);
}

static float q8_k(const uint8_t *b, int i) {
    float scale;
    memcpy(&scale, b, sizeof scale);
    return scale * (float)(int8_t)b[4 + i];
}

static const float uneven_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

static float iq4_nl(const uint8_t *b, int i) { return half_at(b) * uneven_levels[field(b + 2, 4, 16, i)]; }

static float iq4_xs(const uint8_t *b, int i) {
    const int scale = field(b + 2, 2, 1, i / 32) << 4 | field(b + 4, 4, 1, i / 32);
    return half_at(b) * (float)(scale - 32) * uneven_levels[field(b + 8, 4, 16, i)];
}

/* A byte is a fraction of 256, whose digits in base three are the values. They lie in runs of 32, 16 and 4 bytes. */
static float tq1_0(const uint8_t *b, int i) {
    const int width = i < 160 ? 32 : i < 240 ? 16 : 4, start = i < 160 ? 0 : i < 240 ? 32 : 48, at = i - 5 * start;
    uint8_t fraction = b[start + at % width];
    for (int digit = 0; digit < at / width; digit++) fraction *= 3;
    return half_at(b + 52) * (float)((fraction * 3 >> 8) - 1);
}

/* These have no -0. */
static float doubled_fp4(int code) { return 2 * hg_small_widen(HG_F4E2M1, (uint8_t)code) + 0.0f; }

static float mxfp4(const uint8_t *b, int i) { return ldexpf(1, b[0] - 128) * doubled_fp4(field(b + 1, 4, 16, i)); }

static float nvfp4(const uint8_t *b, int i) {
    const uint8_t code = b[i / 16];
    const float scale = code == 0x7f ? 0 : code == 0xff ? 480 : hg_small_widen(HG_F8E4M3FN, code & 0x7f);
    return scale / 2 * doubled_fp4(field(b + 4, 4, 8, i));
}

typedef struct {
    const char *name;
    int elements, bytes;
    float (*value)(const uint8_t *block, int index);
} block_format;

static const block_format formats[] = {
    {"gguf:q4_0", 32, 18, q4_0},     {"gguf:q4_1", 32, 20, q4_1},       {"gguf:q5_0", 32, 22, q5_0},
    {"gguf:q5_1", 32, 24, q5_1},     {"gguf:q8_0", 32, 34, q8_0},       {"gguf:q8_1", 32, 36, q8_1},
    {"gguf:q2_k", 256, 84, q2_k},    {"gguf:q3_k", 256, 110, q3_k},     {"gguf:q4_k", 256, 144, q4_k},
    {"gguf:q5_k", 256, 176, q5_k},   {"gguf:q6_k", 256, 210, q6_k},     {"gguf:q8_k", 256, 292, q8_k},
    {"gguf:iq4_nl", 32, 18, iq4_nl}, {"gguf:iq4_xs", 256, 136, iq4_xs}, {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66, tq2_0},  {"gguf:mxfp4", 32, 17, mxfp4},     {"gguf:nvfp4", 64, 36, nvfp4},
    {"gguf:q1_0", 128, 18, q1_0},    {"gguf:q2_0", 64, 18, q2_0},
};

static hg_status decode_blocks(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    const block_format *format = &formats[step->host.parameters[0]];
    float *out = (float *)step->out.data + range->first * format->elements;
    for (int64_t block = range->first; block < range->end; block++)
        for (int i = 0; i < format->elements; i++)
            *out++ = format->value((const uint8_t *)step->in[0].data + block * format->bytes, i);
    return HG_OK;
}

static hg_status lower_dequantise_packed(hg_lowering *at) {
    const char *name = hg_node_text(at->node, "format", "");
    int64_t index = 0;
    while (index < (int64_t)HG_COUNT(formats) && strcmp(formats[index].name, name) != 0) index++;
    if (index == HG_COUNT(formats)) return hg_fail(at->err, HG_UNSUPPORTED, "format \"%.40s\" is not supported", name);
    const block_format *format = &formats[index];
    const hg_view *x = &at->in[0];
    hg_shape shape;
    hg_type type;
    HG_TRY(hg_read_shape(at, -1, "shape", &shape));
    HG_TRY(hg_check_shape(at, &shape));
    HG_TRY(hg_read_type(at, "output_dtype", HG_F32, &type));
    if (!hg_type_is_float(type) || shape.rank == 0 || shape.dims[shape.rank - 1] % format->elements != 0)
        return hg_fail(at->err, HG_INVALID, "blocks of %d reals do not make %s %s", format->elements,
                       hg_type_name(type), hg_shape_format(&shape).text);
    const int64_t blocks = hg_shape_elements(&shape) / format->elements;
    if (hg_view_type(x) != HG_U8 || !hg_shape_equal(&x->shape, &(hg_shape){1, {blocks * format->bytes}}))
        return hg_fail(at->err, HG_INVALID, "the input is %s %s; expected UINT8 [%" PRId64 "]",
                       hg_type_name(hg_view_type(x)), hg_shape_format(&x->shape).text, blocks * format->bytes);
    const hg_host_call call = {decode_blocks, &index, sizeof index, blocks, 32 * format->elements, .in = {*x}};
    HG_TRY(hg_emit_host(at, &call, HG_F32, &shape, &at->out[0]));
    return hg_emit_cast(at, &at->out[0], type, &at->out[0]);
}

static const hg_op ops[] = {
    {"DequantizePacked",
     {1, 1},
     lower_dequantise_packed,
     "format:s output_dtype:i shape:I",
     .limits = "the formats with codebooks: `iq1`, `iq2` and `iq3`"},
};

const hg_op_family hg_gguf_ops = {ops, HG_COUNT(ops), "types and quantisation"};
