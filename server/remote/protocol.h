/* What two servers say to each other, so that one is the other's device. Each message is one of these heads,
 * little-endian, and a payload. docs/remote.md has the routes. */
#pragma once

#include "gemm/step.h"
#include "server/gemm/residents.h"
#include "server/remote/codec.h"

#define HG_REMOTE_MAGIC UINT32_C(0x31524748) /* "HGR1" */
#define HG_REMOTE_DEVICES_ROUTE "/api/remote/devices"
#define HG_REMOTE_LINK_ROUTE "/api/remote/link"
#define HG_REMOTE_PIECE_ROUTE "/api/remote/piece"
#define HG_REMOTE_LAYER_ROUTE "/api/remote/layer"
#define HG_REMOTE_RUN_ROUTE "/api/remote/run"
#define HG_REMOTE_CONTENT_TYPE "application/octet-stream"

enum {
    HG_REMOTE_VERSION = 1,
    HG_PIECE_BYTES = 1 << 20,
    HG_MOST_PIECES = 1 << 14,
    HG_MOST_LINK_BYTES = 1 << 20,
    HG_MOST_RUN_ELEMENTS = 1 << 23, /* of one call's input, and of its output */
};
#define HG_MOST_RUN_OPERATIONS 0x1p35

/* The refusals that the near side tells apart. */
enum { HG_HTTP_DAMAGED = 409, HG_HTTP_NO_LAYER = 410, HG_HTTP_NO_ROOM = 413, HG_HTTP_DECLINED = 422 };

typedef enum {
    HG_REMOTE_SQUEEZED = 1 << 0,      /* the payload is compressed */
    HG_REMOTE_SQUEEZE_REPLY = 1 << 1, /* the reply's should be */
    HG_REMOTE_CHECKED = 1 << 2,       /* both have a `crc`, and the device must check its GEMMs */
    HG_REMOTE_WINDOWED = 1 << 3,
    HG_REMOTE_HAS_BIAS = 1 << 4,
    HG_REMOTE_HAS_MOMENTS = 1 << 5,
} hg_remote_flag;

typedef struct {
    uint8_t bytes[HG_DIGEST_BYTES];
} hg_digest;

hg_digest hg_digest_of(const void *data, size_t bytes);

/* Any payload follows. The reply is that many zeros. */
typedef struct {
    uint32_t magic, reply_bytes;
} hg_link_head;

/* A piece of a layer's image follows. */
typedef struct {
    uint32_t magic, flags, bytes, width;
} hg_piece_head;

/* The digest of each piece follows. A layer is known by the digest of this whole message. */
typedef struct {
    uint32_t magic, flags, precision, weight_type;
    uint32_t groups, outputs, channels, kernel[2], stride[2], dilation[2], value_outputs, directions, unused;
    char device[16];
} hg_layer_head;

/* Unless the layer is made, a byte for each piece follows: 1 if it must be sent. */
typedef struct {
    uint32_t magic, is_made, precision, is_calibrated;
    uint64_t bytes;
} hg_layer_reply;

/* The input follows. `units` are rows or images. */
typedef struct {
    uint32_t magic, flags, crc, activation;
    hg_digest layer;
    uint32_t units, input[2], output[2], pad_before[2], unused;
} hg_run_head;

/* The output follows. */
typedef struct {
    uint32_t magic, flags, crc, unused;
    uint64_t busy_ns, elapsed_ns;
} hg_run_reply;

/* Where the parts of a layer's image begin. The weights, [output][tap][channel], are first, so that layers which differ
 * only in the rest share most pieces. */
typedef struct {
    size_t bias, lengths, sizes, steps, loadings, bytes, piece_count;
} hg_image_layout;

/* HG_INVALID if the head is of no layer, or of one that is too large. */
HG_MUST_CHECK hg_status hg_layer_head_check(const hg_layer_head *head, hg_image_layout *out, hg_error *err);
/* Of a checked head, with no data. */
hg_weights hg_layer_head_weights(const hg_layer_head *head);

/* HG_INVALID if one call may not ask for so much. */
HG_MUST_CHECK hg_status hg_run_check_size(const hg_weights *weights, const hg_run_head *head, hg_error *err);

/* Of a step that has dense input, in a layer of that precision. */
hg_wire_form hg_run_input_form(hg_precision precision, const hg_step *step);
hg_wire_form hg_run_output_form(hg_precision precision, const hg_step *step, const float *bias, const float *lengths);

/* Room for a tensor's stages, each with the form's bytes and aligned for its type. */
typedef struct {
    void *wire, *planes, *squeezed;
} hg_payload_room;

typedef struct {
    const void *data;
    size_t bytes;
    uint32_t flags, crc;
} hg_payload;

/* It follows HG_REMOTE_SQUEEZED, if that gains, and HG_REMOTE_CHECKED. The result points into the room, or at `from`.
 */
hg_payload hg_payload_write(const hg_wire_form *form, const float *from, int64_t stride, uint32_t flags,
                            hg_payload_room room);
/* Uses the room's `wire` and `planes`, if it is compressed. HG_IO if it was damaged, and otherwise HG_INVALID. `*out`
 * is what hg_wire_decode takes. */
HG_MUST_CHECK hg_status hg_payload_read(const hg_wire_form *form, hg_payload payload, hg_payload_room room,
                                        const void **out, hg_error *err);
