/* DFT, and an STFT's frames. models/passes/layers/fourier.c makes a short transform a DenseDFT, which is a layer whose
 * weights are the transforms of impulses. Both keep their length and axis as their last two inputs. */
#include <inttypes.h>
#include <string.h>

#include "models/bind/chain.h"
#include "models/bind/host.h"
#include "models/ops/layers/fft.h"
#include "models/ops/matmul.h"
#include "models/ops/op.h"
#include "models/ops/splice.h"

enum { LONGEST_TRANSFORM = 1 << 24 };

/* A signal is `count` numbers of `parts` reals each. */
typedef struct {
    int64_t count, parts;
} signal_size;

typedef struct {
    int64_t length;
    signal_size in, out;
    bool is_inverse, is_onesided;
} transform;

static hg_complex load(const hg_operand *x, int64_t index, int64_t parts) {
    const float *floats = x->data;
    const double *doubles = x->data;
    if (x->type == HG_F64) return (hg_complex){doubles[index * parts], parts == 2 ? doubles[2 * index + 1] : 0};
    return (hg_complex){floats[index * parts], parts == 2 ? floats[2 * index + 1] : 0};
}

static void store(const hg_operand *out, int64_t at, double value) {
    if (out->type == HG_F64)
        ((double *)out->data)[at] = value;
    else
        ((float *)out->data)[at] = (float)value;
}

/* The inverse is the conjugate of the conjugate's transform. */
static hg_status transform_rows(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    transform t;
    memcpy(&t, step->host.parameters, sizeof t);
    const double sign = t.is_inverse ? -1 : 1, scale = t.is_inverse ? 1 / (double)t.length : 1;
    hg_complex *data = range->scratch;
    for (int64_t row = range->first; row < range->end && hg_pulse_spend(range->pulse, 0); row++) {
        for (int64_t i = 0; i < t.length; i++) {
            const int64_t source = i < t.in.count ? i : t.length - i;
            data[i] = load(&step->in[0], row * t.in.count + source, t.in.parts);
            data[i].imaginary *= source == i ? sign : -sign;
        }
        hg_fft(t.length, step->in[1].data, data, range->pulse);
        /* A real signal's first and middle terms are real. The sign of an error there would turn a phase by 2 pi. */
        if (t.in.parts == 1) data[0].imaginary = data[t.length % 2 ? 0 : t.length / 2].imaginary = 0;
        for (int64_t i = 0, at = row * t.out.count * t.out.parts; i < t.out.count; i++) {
            store(&step->out, at++, data[i].real * scale);
            if (t.out.parts == 2) store(&step->out, at++, data[i].imaginary * sign * scale);
        }
    }
    return HG_OK;
}

static hg_status fill_table(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    hg_fft_fill_table(step->host.parameters[0], step->out.data, range->pulse);
    return HG_OK;
}

/* A long transform's is made in each run: binding could not pause meanwhile, and would keep too much. */
static hg_status emit_table(hg_lowering *at, int64_t length, int64_t cost, hg_view *out) {
    const hg_shape shape = {2, {hg_fft_table_size(length), 2}};
    const hg_host_call call = {fill_table, &length, sizeof length, .unit_cost = cost, .takes_pulse = true};
    if (cost > HG_LONG_UNIT_COST) return hg_emit_host(at, &call, HG_F64, &shape, out);
    HG_TRY(hg_new_known(at, HG_F64, &shape, out));
    hg_fft_fill_table(length, out->buffer->data, NULL);
    return HG_OK;
}

static hg_status emit_fft(hg_lowering *at, const transform *t, const hg_view *x, const hg_shape *shape, hg_view *out) {
    const int64_t room = hg_fft_room(t->length);
    hg_host_call call = {transform_rows,
                         t,
                         sizeof *t,
                         hg_shape_product(shape, 0, shape->rank - 2),
                         room * 16 * (1 + __builtin_ctzll((uint64_t)room)),
                         room * sizeof(hg_complex),
                         .in = {*x},
                         .takes_pulse = true};
    HG_TRY(emit_table(at, t->length, call.unit_cost, &call.in[1]));
    return hg_emit_host(at, &call, hg_view_type(x), shape, out);
}

static hg_status emit_dense_transform(hg_lowering *at, const transform *t, const hg_view *x, const hg_shape *shape,
                                      hg_view *out) {
    const hg_shape rows = {2, {hg_shape_product(shape, 0, shape->rank - 2), t->in.count * t->in.parts}};
    HG_TRY(hg_emit_reshape(at, x, &rows, out));
    HG_TRY(hg_emit_linear(at, out, 1, t->out.count * t->out.parts, out));
    return hg_emit_reshape(at, out, shape, out);
}

static hg_status read_transform(hg_lowering *at, int *axis, transform *t) {
    const int length_input = at->node->op->inputs[1] - 2;
    const hg_shape *x = &at->in[0].shape;
    int64_t asked = hg_node_int(at->node, "axis", at->node->opset < 20 ? 1 : -2);
    HG_TRY(hg_check_rank(at, 0, 2, HG_MAX_RANK));
    HG_TRY(hg_read_one_int(at, length_input + 1, "axis", &asked));
    HG_TRY(hg_resolve_axis(at, asked, x->rank, axis));
    *t = (transform){.is_inverse = hg_node_int(at->node, "inverse", 0),
                     .is_onesided = hg_node_int(at->node, "onesided", 0)};
    const bool reads_half = t->is_onesided && t->is_inverse, writes_half = t->is_onesided && !t->is_inverse;
    const int64_t parts = x->dims[x->rank - 1];
    if (*axis == x->rank - 1 || parts < 1 + reads_half || parts > 2 - writes_half)
        return hg_fail(at->err, HG_INVALID, "shape %s has no %ssignal along axis %d", hg_shape_format(x).text,
                       reads_half    ? "complex "
                       : writes_half ? "real "
                                     : "",
                       *axis);
    t->length = reads_half ? 2 * (x->dims[*axis] - 1) : x->dims[*axis];
    HG_TRY(hg_read_one_int(at, length_input, "dft_length", &t->length));
    if (t->length < 1 || t->length > LONGEST_TRANSFORM)
        return hg_fail(at->err, t->length < 1 ? HG_INVALID : HG_UNSUPPORTED,
                       "the transform's length is %" PRId64 "; expected 1 to %d", t->length, LONGEST_TRANSFORM);
    t->in = (signal_size){reads_half ? t->length / 2 + 1 : t->length, parts};
    t->out = (signal_size){writes_half ? t->length / 2 + 1 : t->length, reads_half ? 1 : 2};
    return HG_OK;
}

static hg_status lower_dft(hg_lowering *at) {
    int axis;
    transform t;
    HG_TRY(read_transform(at, &axis, &t));
    const int along = at->in[0].shape.rank - 2;
    hg_order swapped = hg_order_row_major();
    swapped.axes[axis] = along;
    swapped.axes[along] = axis;
    hg_view x = hg_view_permute(&at->in[0], swapped), zero, *out = &at->out[0];
    const int64_t before[HG_MAX_RANK] = {0};
    int64_t after[HG_MAX_RANK] = {0};
    x = hg_view_slice(&x, along, 0, hg_min(x.shape.dims[along], t.in.count), 1);
    after[along] = t.in.count - x.shape.dims[along];
    HG_TRY(hg_new_filled(at, HG_F32, 0, &(hg_shape){0}, &zero));
    HG_TRY(hg_emit_pad(at, &x, &zero, before, after, &x));
    hg_shape shape = x.shape;
    shape.dims[along] = t.out.count;
    shape.dims[along + 1] = t.out.parts;
    const bool is_dense = at->node->is_packed && hg_view_type(&x) == HG_F32;
    HG_TRY((is_dense ? emit_dense_transform : emit_fft)(at, &t, &x, &shape, out));
    *out = hg_view_permute(out, swapped);
    at->kept_rows = axis != 0;
    return HG_OK;
}

enum { SIGNAL, STEP, WINDOW, FRAME_LENGTH };

/* [batch, frames, length, parts], times the window. PyTorch leaves out a real signal's last axis. */
static hg_status lower_frames(hg_lowering *at) {
    HG_TRY(hg_check_rank(at, SIGNAL, 2, 3));
    const hg_view x = at->in[SIGNAL].shape.rank == 2 ? hg_view_insert_axis(&at->in[SIGNAL], 2) : at->in[SIGNAL];
    const bool has_window = at->in[WINDOW].buffer;
    int64_t step = 0, length = has_window ? hg_view_elements(&at->in[WINDOW]) : x.shape.dims[1];
    HG_TRY(hg_read_one_int(at, STEP, "frame_step", &step));
    HG_TRY(hg_read_one_int(at, FRAME_LENGTH, "frame_length", &length));
    if (step < 1 || length < 1 || length > x.shape.dims[1])
        return hg_fail(at->err, HG_INVALID,
                       "%" PRId64 " samples hold no frames of %" PRId64 " that are %" PRId64 " apart", x.shape.dims[1],
                       length, step);
    hg_view *out = &at->out[0];
    *out = hg_view_slice(&x, 1, 0, (x.shape.dims[1] - length) / step + 1, step);
    *out = hg_view_insert_axis(out, 2);
    out->shape.dims[2] = length;
    out->strides[2] = x.strides[1];
    at->kept_rows = hg_input_bit(SIGNAL);
    if (!has_window) return HG_OK;
    HG_TRY(hg_check_has_shape(at, WINDOW, "the window", (hg_shape){1, {length}}));
    const hg_view window = hg_view_insert_axis(&at->in[WINDOW], 1);
    hg_chain chain = hg_chain_start(out);
    hg_chain_binary(&chain, HG_FN_MUL, &window);
    HG_TRY(hg_new_view(at, hg_view_type(&x), &chain.inputs[0].shape, hg_order_row_major(), out));
    return hg_chain_emit_into(at, &chain, out);
}

static const char too_long[] = "a transform of more than 16,777,216 samples";

static const hg_op ops[] = {
    {"DFT",
     {1, 3},
     lower_dft,
     "axis:i inverse:i onesided:i",
     .flags = HG_OP_REAL | HG_OP_F64,
     .bind_inputs = 3 << 1,
     .limits = too_long},
    {"DenseDFT",
     {2, 5},
     lower_dft,
     .flags = HG_OP_REAL | HG_OP_F64 | HG_OP_LAYER | HG_OP_INTERNAL,
     .bind_inputs = 3 << 3,
     .can_pack = hg_can_pack_linear,
     .describe_weights = hg_describe_linear},
    {"STFT", {2, 4}, .attributes = "onesided:i", .limits = too_long},
    {"WindowedFrames",
     {2, 4},
     lower_frames,
     .flags = HG_OP_REAL | HG_OP_F64 | HG_OP_INTERNAL,
     .bind_inputs = 1 << STEP | 1 << FRAME_LENGTH},
};

const hg_op_family hg_fourier_ops = {ops, HG_COUNT(ops), "signals"};
