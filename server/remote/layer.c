#include "server/remote/layer.h"

#include <stdlib.h>

#include "base/together.h"
#include "gemm/hosted.h"

/* Another layer's pieces may push these out before they are used. */
enum { MOST_SENDINGS = 2 };

void hg_lines_fini(hg_lines *lines) {
    for (size_t i = 0; i < HG_LANES; i++) helmgemm_client_destroy(lines->clients[i]);
}

static size_t digests_bytes(const hg_remote_layer *layer) {
    return layer->image.layout.piece_count * sizeof(hg_digest);
}

static hg_status take_digests(hg_remote_layer *layer, hg_error *err) {
    const hg_layer_image *image = &layer->image;
    hg_layer_head *message = malloc(sizeof *message + digests_bytes(layer));
    hg_digest *digests = layer->piece_digests = malloc(digests_bytes(layer));
    if (message && digests) {
        for (size_t i = 0; i < image->layout.piece_count; i++)
            digests[i] = hg_digest_of(image->data + i * HG_PIECE_BYTES, hg_image_piece_bytes(&image->layout, i));
        *message = image->head;
        memcpy(message + 1, digests, digests_bytes(layer));
        layer->digest = hg_digest_of(message, sizeof *message + digests_bytes(layer));
    }
    const hg_status status = message && digests ? HG_OK : hg_fail(err, HG_NO_MEMORY, "no memory for a layer");
    free(message);
    return status;
}

static void destroy(hg_remote_layer *layer) {
    hg_image_destroy(&layer->image);
    free(layer->piece_digests);
    free(layer);
}

hg_status hg_remote_layer_create(const hg_weights *weights, hg_precision precision, const char *device,
                                 hg_remote_layer **out, hg_error *err) {
    hg_remote_layer *layer = *out = malloc(sizeof *layer);
    if (!layer) return hg_fail(err, HG_NO_MEMORY, "no memory for a layer");
    *layer = (hg_remote_layer){.base.precision = precision, .lock = PTHREAD_MUTEX_INITIALIZER};
    hg_status status = hg_image_create(weights, precision, device, &layer->image, err);
    if (status == HG_OK) status = take_digests(layer, err);
    layer->base.bytes = layer->image.layout.bytes;
    if (status == HG_OK) return HG_OK;
    destroy(layer);
    *out = NULL;
    return status;
}

void hg_remote_layer_destroy(hg_remote_layer *layer, hg_device *cpu) {
    if (layer->stand_in) cpu->ops->release_packed(cpu, layer->stand_in);
    destroy(layer);
}

typedef struct {
    const hg_layer_image *image;
    hg_peer *peer;
    hg_lines *lines;
    struct {
        hg_layer_reply head;
        uint8_t lacks[HG_MOST_PIECES];
    } reply;
    _Atomic size_t next_piece;
    atomic_bool has_failed;
    hg_error *err; /* belongs to the lane that fails first */
} sending;

static hg_status send_piece(sending *self, size_t lane, size_t piece, char *room, hg_error *err) {
    const hg_layer_image *image = self->image;
    hg_piece_head head = {HG_REMOTE_MAGIC, 0, hg_image_piece_bytes(&image->layout, piece),
                          hg_type_bytes(image->head.weight_type)};
    hg_peer_call call = {HG_REMOTE_PIECE_ROUTE, &head, image->data + piece * HG_PIECE_BYTES, sizeof head,
                         .payload_bytes = head.bytes};
    const size_t squeezed_bytes = room ? hg_squeeze(call.payload, head.bytes, head.width, room + head.bytes, room) : 0;
    if (squeezed_bytes) {
        head.flags = HG_REMOTE_SQUEEZED;
        call.payload = room;
        call.payload_bytes = squeezed_bytes;
    }
    self->peer->weight_bytes += call.payload_bytes;
    return hg_peer_ask(self->peer, &self->lines->clients[lane], &call, err);
}

/* Without room to compress them, they go as they are. */
static void send_pieces(void *context, size_t lane) {
    sending *self = context;
    char *room = hg_peer_squeezes(self->peer, HG_OUTWARD) ? malloc((size_t)2 * HG_PIECE_BYTES) : NULL;
    hg_error err;
    for (size_t piece; !self->has_failed && (piece = self->next_piece++) < self->image->layout.piece_count;)
        if (self->reply.lacks[piece] && send_piece(self, lane, piece, room, &err) != HG_OK &&
            !atomic_exchange(&self->has_failed, true))
            *self->err = err;
    free(room);
}

static hg_status ask_for_layer(sending *self, const hg_remote_layer *layer, hg_error *err) {
    const size_t piece_count = layer->image.layout.piece_count;
    const hg_layer_reply *reply = &self->reply.head;
    hg_peer_call call = {HG_REMOTE_LAYER_ROUTE,
                         &layer->image.head,
                         layer->piece_digests,
                         sizeof layer->image.head,
                         digests_bytes(layer),
                         &self->reply,
                         .reply_room = sizeof *reply + piece_count};
    if (hg_peer_ask(self->peer, &self->lines->clients[0], &call, err) != HG_OK)
        return call.http_status == HG_HTTP_DECLINED  ? HG_UNSUPPORTED
               : call.http_status == HG_HTTP_NO_ROOM ? HG_NO_MEMORY
                                                     : HG_DEVICE;
    if (call.reply_bytes < sizeof *reply || reply->magic != HG_REMOTE_MAGIC || reply->precision >= HG_PRECISION_COUNT ||
        reply->bytes > UINT64_C(1) << 40 || call.reply_bytes != sizeof *reply + (reply->is_made ? 0 : piece_count))
        return hg_fail(err, HG_DEVICE, "its answer about a layer makes no sense");
    return HG_OK;
}

static hg_status send_all(sending *self, const hg_remote_layer *layer, hg_error *err) {
    HG_TRY(ask_for_layer(self, layer, err));
    for (int round = 0; !self->reply.head.is_made; round++) {
        if (round == MOST_SENDINGS) return hg_fail(err, HG_DEVICE, "it does not keep the weights that it is sent");
        self->next_piece = 0;
        hg_run_together(hg_min(HG_LANES, (int64_t)layer->image.layout.piece_count), send_pieces, self);
        if (self->has_failed) return HG_DEVICE;
        HG_TRY(ask_for_layer(self, layer, err));
    }
    return HG_OK;
}

hg_status hg_remote_layer_send(hg_remote_layer *layer, hg_peer *peer, hg_lines *lines, hg_packed *made, hg_error *err) {
    sending self = {&layer->image, peer, lines, .err = err};
    pthread_mutex_lock(&layer->lock);
    peer->calls_under_way++;
    const hg_status status = send_all(&self, layer, err);
    peer->calls_under_way--;
    pthread_mutex_unlock(&layer->lock);
    const hg_layer_reply *reply = &self.reply.head;
    if (status == HG_OK && made)
        *made = (hg_packed){reply->precision, reply->bytes, .is_calibrated = reply->is_calibrated};
    return status;
}

hg_status hg_remote_layer_run_here(hg_remote_layer *layer, const hg_step *step, hg_queue *cpu_queue,
                                   hg_memory_budget *budget, uint64_t *busy_ns, hg_error *err) {
    hg_step moved = *step;
    pthread_mutex_lock(&layer->lock);
    hg_status status =
        layer->stand_in ? HG_OK : hg_image_pack(&layer->image, cpu_queue->device, budget, &layer->stand_in, err);
    moved.gemm.packed = layer->stand_in;
    layer->stand_in_users += moved.gemm.packed != NULL;
    pthread_mutex_unlock(&layer->lock);
    if (!moved.gemm.packed) return status;
    moved.precision = moved.gemm.packed->precision;
    status = hg_hosted_run_alone(cpu_queue, &moved, 1, NULL, busy_ns, err);
    pthread_mutex_lock(&layer->lock);
    layer->stand_in_users--;
    pthread_mutex_unlock(&layer->lock);
    return status;
}

void hg_remote_layer_dismiss_stand_in(hg_remote_layer *layer, hg_device *cpu) {
    if (pthread_mutex_trylock(&layer->lock) != 0) return;
    if (layer->stand_in && !layer->stand_in_users) {
        cpu->ops->release_packed(cpu, layer->stand_in);
        layer->stand_in = NULL;
    }
    pthread_mutex_unlock(&layer->lock);
}
