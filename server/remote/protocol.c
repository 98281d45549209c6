#include "server/remote/protocol.h"

#include <math.h>
#include <openssl/sha.h>
#include <string.h>
#include <zlib.h>

#include "gemm/slice.h"

_Static_assert(sizeof(hg_run_head) % 16 == 0 && sizeof(hg_run_reply) % 16 == 0, "a payload is read where it lies");
_Static_assert(HG_BF16 == 2 && HG_PRECISION_W4 == 7 && HG_FN_LAST_ACTIVATION == 8, "these numbers are on the wire");

enum { MOST_SIDE = 1 << 24, MOST_WINDOW = 1 << 12, MOST_PADDED_TIMES = 4 };

hg_digest hg_digest_of(const void *data, size_t bytes) {
    hg_digest digest;
    SHA256(data, bytes, digest.bytes);
    return digest;
}

static bool is_within(uint32_t value, uint32_t most) { return value >= 1 && value <= most; }

static hg_status check_geometry(const hg_layer_head *head, hg_error *err) {
    const bool is_windowed = head->flags & HG_REMOTE_WINDOWED;
    const uint32_t most = is_windowed ? MOST_WINDOW : 1;
    for (int axis = 0; axis < 2; axis++)
        if (!is_within(head->kernel[axis], most) || !is_within(head->stride[axis], most) ||
            !is_within(head->dilation[axis], most))
            return hg_fail(err, HG_INVALID, "its kernel, stride and dilation must be from 1 to %u", most);
    const double n = (double)head->groups * head->outputs;
    const double k = (double)head->channels * head->kernel[0] * head->kernel[1];
    if (n < 1 || k < 1 || n > MOST_SIDE || k > MOST_SIDE || (!is_windowed && head->groups != 1))
        return hg_fail(err, HG_INVALID, "its outputs and depth must be from 1 to %d, and only a convolution has groups",
                       MOST_SIDE);
    if (head->value_outputs > (is_windowed ? 0 : head->outputs) || head->directions > HG_MOST_DIRECTIONS)
        return hg_fail(err, HG_INVALID, "it has too many values or directions");
    return HG_OK;
}

hg_status hg_layer_head_check(const hg_layer_head *head, hg_image_layout *out, hg_error *err) {
    const uint32_t type = head->weight_type;
    if (head->precision >= HG_PRECISION_COUNT || (type != HG_F32 && type != HG_F16 && type != HG_BF16))
        return hg_fail(err, HG_INVALID, "its precision, or the type of its weights, is unknown");
    if (!memchr(head->device, '\0', sizeof head->device)) return hg_fail(err, HG_INVALID, "its device has no name");
    HG_TRY(check_geometry(head, err));
    const int64_t n = (int64_t)head->groups * head->outputs;
    const int64_t k = (int64_t)head->channels * head->kernel[0] * head->kernel[1];
    const bool has_moments = head->flags & HG_REMOTE_HAS_MOMENTS;
    const int64_t directions = has_moments ? head->directions : 0;
    out->bias = hg_round_up(n * k * (int64_t)hg_type_bytes(type), sizeof(float));
    out->lengths = out->bias + n * sizeof(float);
    out->sizes = out->lengths + n * sizeof(float);
    out->steps = out->sizes + (has_moments ? k : 0) * sizeof(float);
    out->loadings = out->steps + directions * sizeof(float);
    out->bytes = out->loadings + hg_round_up(k * directions, sizeof(float));
    out->piece_count = hg_divide_up((int64_t)out->bytes, HG_PIECE_BYTES);
    if (out->piece_count <= HG_MOST_PIECES) return HG_OK;
    return hg_fail(err, HG_INVALID, "a layer has %d MiB at most", HG_MOST_PIECES);
}

hg_weights hg_layer_head_weights(const hg_layer_head *head) {
    hg_weights weights = {.groups = head->groups,
                          .outputs = head->outputs,
                          .channels = head->channels,
                          .output_stride = (int64_t)head->channels * head->kernel[0] * head->kernel[1],
                          .channel_stride = 1,
                          .tap_stride = head->channels,
                          .is_windowed = head->flags & HG_REMOTE_WINDOWED,
                          .type = head->weight_type,
                          .value_outputs = head->value_outputs};
    for (int axis = 0; axis < 2; axis++) {
        weights.kernel[axis] = head->kernel[axis];
        weights.stride[axis] = head->stride[axis];
        weights.dilation[axis] = head->dilation[axis];
    }
    return weights;
}

hg_status hg_run_check_size(const hg_weights *weights, const hg_run_head *head, hg_error *err) {
    const double n = (double)(weights->groups * weights->outputs);
    double rows = head->units, inputs = rows * (double)(weights->groups * weights->channels), padded = inputs;
    for (int axis = 0; weights->is_windowed && axis < 2; axis++) {
        const double reach = (double)(weights->kernel[axis] - 1) * (double)weights->dilation[axis] + 1;
        rows *= head->output[axis];
        inputs *= head->input[axis];
        /* A device may lay the input out with all its padding. */
        padded *= fmax((head->output[axis] - 1.0) * (double)weights->stride[axis] + reach,
                       (double)head->pad_before[axis] + head->input[axis]);
    }
    if (rows < 1 || inputs < 1) return hg_fail(err, HG_INVALID, "every size must be at least 1");
    if (fmax(inputs, rows * n) > HG_MOST_RUN_ELEMENTS || padded > MOST_PADDED_TIMES * (double)HG_MOST_RUN_ELEMENTS)
        return hg_fail(err, HG_INVALID, "one call has %d inputs and as many outputs at most", HG_MOST_RUN_ELEMENTS);
    if (2 * rows * n * (double)(weights->channels * weights->kernel[0] * weights->kernel[1]) > HG_MOST_RUN_OPERATIONS)
        return hg_fail(err, HG_INVALID, "one call has %.0f operations at most", HG_MOST_RUN_OPERATIONS);
    return HG_OK;
}

/* The ranges are those that the CPU's int8 takes, so that rounding there again loses nothing more. */
hg_wire_form hg_run_input_form(hg_precision precision, const hg_step *step) {
    const hg_matrix_size size = hg_gemm_input_size(step);
    const hg_window *w = &step->gemm.window;
    if (precision == HG_PRECISION_INT8 && step->gemm.is_windowed && w->kernel[0] * w->kernel[1] > 1)
        return hg_wire_form_of(precision, w->images, size.rows / w->images * size.columns);
    return hg_wire_form_of(precision, size.rows, size.columns);
}

hg_wire_form hg_run_output_form(hg_precision precision, const hg_step *step, const float *bias, const float *lengths) {
    hg_wire_form form = hg_wire_form_of(precision, step->gemm.m, step->gemm.n);
    form.offsets = bias;
    form.lengths = lengths;
    return form;
}

static uint32_t crc_of(const hg_payload *payload) { return (uint32_t)crc32_z(0, payload->data, payload->bytes); }

hg_payload hg_payload_write(const hg_wire_form *form, const float *from, int64_t stride, uint32_t flags,
                            hg_payload_room room) {
    hg_payload payload = {from, hg_wire_form_bytes(form), .flags = flags & HG_REMOTE_CHECKED};
    if (form->type != HG_F32 || stride != form->columns) {
        hg_wire_encode(form, from, stride, room.wire);
        payload.data = room.wire;
    }
    const size_t squeezed_bytes =
        flags & HG_REMOTE_SQUEEZED
            ? hg_squeeze(payload.data, payload.bytes, hg_type_bytes(form->type), room.planes, room.squeezed)
            : 0;
    if (squeezed_bytes)
        payload = (hg_payload){room.squeezed, squeezed_bytes, .flags = payload.flags | HG_REMOTE_SQUEEZED};
    if (flags & HG_REMOTE_CHECKED) payload.crc = crc_of(&payload);
    return payload;
}

hg_status hg_payload_read(const hg_wire_form *form, hg_payload payload, hg_payload_room room, const void **out,
                          hg_error *err) {
    const size_t bytes = hg_wire_form_bytes(form);
    if (payload.flags & HG_REMOTE_CHECKED && crc_of(&payload) != payload.crc)
        return hg_fail(err, HG_IO, "a tensor was damaged on its way");
    if (payload.flags & HG_REMOTE_SQUEEZED) {
        *out = room.wire;
        return hg_unsqueeze(payload.data, payload.bytes, hg_type_bytes(form->type), room.planes, room.wire, bytes, err);
    }
    *out = payload.data;
    return payload.bytes == bytes ? HG_OK
                                  : hg_fail(err, HG_INVALID, "the tensor has %zu bytes, not %zu", payload.bytes, bytes);
}
