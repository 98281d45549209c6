/* A picture's first bytes choose its decoder, so no demuxer sees it. */
#include <inttypes.h>
#include <libavutil/intreadwrite.h>
#include <libavutil/pixdesc.h>
#include <libswscale/swscale.h>
#include <stdlib.h>
#include <string.h>

#include "models/media/ffmpeg/parts.h"

/* The most that a decoder holds: 16-bit RGBA, or a progressive JPEG's planes and coefficients. */
enum { DECODER_BYTES_PER_PIXEL = 12, ROW_ALIGNMENT = 64 };

typedef struct {
    int64_t max_pixels;
    hg_memory_budget *budget;
    size_t reserved_bytes;
    hg_status refusal;
    hg_error *err;
    AVCodecContext *decoder;
    AVPacket *packet;
    AVFrame *frame;
} decoding;

static enum AVCodecID recognise(const uint8_t *file, size_t bytes) {
    if (bytes >= 3 && memcmp(file, "\xff\xd8\xff", 3) == 0) return AV_CODEC_ID_MJPEG;
    if (bytes >= 4 && memcmp(file, "\x89PNG", 4) == 0) return AV_CODEC_ID_PNG;
    if (bytes >= 12 && memcmp(file, "RIFF", 4) == 0 && memcmp(file + 8, "WEBP", 4) == 0) return AV_CODEC_ID_WEBP;
    return AV_CODEC_ID_NONE;
}

/* FFmpeg would fill out a JPEG that stops early. A thumbnail in the headers has an end mark too, so they are skipped.
 */
static bool jpeg_has_end(const uint8_t *file, size_t bytes) {
    enum { MARK = 0xff, START_OF_SCAN = 0xda };
    size_t at = 2;
    while (at + 4 <= bytes && file[at] == MARK && file[at + 1] != START_OF_SCAN)
        at += file[at + 1] == MARK ? 1 : 2 + AV_RB16(file + at + 2);
    return at < bytes && memmem(file + at, bytes - at, "\xff\xd9", 2);
}

static bool is_whole(enum AVCodecID codec, const uint8_t *file, size_t bytes) {
    if (codec == AV_CODEC_ID_MJPEG) return jpeg_has_end(file, bytes);
    if (codec == AV_CODEC_ID_PNG) return memmem(file, bytes, "\0\0\0\0IEND", 8);
    return (size_t)AV_RL32(file + 4) + 8 <= bytes;
}

/* The decoder has read the header, and asks for memory. */
static int admit_size(AVCodecContext *decoder, AVFrame *frame, int flags) {
    decoding *self = decoder->opaque;
    int64_t pixels = (int64_t)decoder->width * decoder->height;
    size_t bytes = (size_t)hg_round_up(frame->width, ROW_ALIGNMENT) * frame->height * DECODER_BYTES_PER_PIXEL;
    if (pixels > self->max_pixels)
        self->refusal = hg_fail(self->err, HG_INVALID, "the picture is %d x %d, over the limit of %" PRId64 " pixels",
                                decoder->width, decoder->height, self->max_pixels);
    if (self->refusal == HG_OK && bytes > self->reserved_bytes) {
        self->refusal = hg_memory_reserve(self->budget, bytes - self->reserved_bytes, self->err);
        if (self->refusal == HG_OK) self->reserved_bytes = bytes;
    }
    return self->refusal == HG_OK ? avcodec_default_get_buffer2(decoder, frame, flags) : AVERROR(EINVAL);
}

static hg_status decode(decoding *self, enum AVCodecID codec, const uint8_t *file, size_t bytes) {
    self->decoder = avcodec_alloc_context3(avcodec_find_decoder(codec));
    self->packet = av_packet_alloc();
    self->frame = av_frame_alloc();
    if (!self->decoder || !self->packet || !self->frame || av_new_packet(self->packet, (int)bytes) < 0)
        return hg_ffmpeg_fail(AVERROR(ENOMEM), "", self->err);
    memcpy(self->packet->data, file, bytes);
    self->decoder->opaque = self;
    self->decoder->get_buffer2 = admit_size;
    self->decoder->err_recognition = AV_EF_EXPLODE;
    int code = avcodec_open2(self->decoder, NULL, NULL);
    if (code >= 0) code = avcodec_send_packet(self->decoder, self->packet);
    if (code >= 0) code = avcodec_receive_frame(self->decoder, self->frame);
    HG_TRY(self->refusal);
    return code < 0
               ? hg_ffmpeg_fail(code, "the picture is damaged, too large or of a kind that we cannot read", self->err)
               : HG_OK;
}

/* Chroma is interpolated and rounded with care, as libjpeg does for the pictures that models are trained on. */
static hg_status convert(const AVFrame *frame, hg_arena *arena, hg_picture *out, hg_error *err) {
    /* At an odd size the chroma would be squeezed to fit. A decoder's planes are padded to whole blocks. */
    const AVPixFmtDescriptor *format = av_pix_fmt_desc_get(frame->format);
    int width = (int)hg_round_up(frame->width, 1 << format->log2_chroma_w);
    int height = (int)hg_round_up(frame->height, 1 << format->log2_chroma_h);
    int stride = (int)hg_round_up((int64_t)width * HG_PICTURE_CHANNELS, ROW_ALIGNMENT);
    uint8_t *pixels = hg_arena_bytes(arena, (size_t)stride * height + ROW_ALIGNMENT, err);
    if (!pixels) return HG_NO_MEMORY;
    struct SwsContext *converter =
        sws_getContext(width, height, frame->format, width, height, AV_PIX_FMT_RGB24,
                       SWS_BICUBIC | SWS_FULL_CHR_H_INT | SWS_ACCURATE_RND, NULL, NULL, NULL);
    if (!converter) return hg_ffmpeg_fail(AVERROR(EINVAL), "the picture's colours cannot be converted", err);
    const int *matrix = sws_getCoefficients(SWS_CS_ITU601), unity = 1 << 16;
    sws_setColorspaceDetails(converter, matrix, frame->color_range == AVCOL_RANGE_JPEG, matrix, 1, 0, unity, unity);
    int code = sws_scale(converter, (const uint8_t *const *)frame->data, frame->linesize, 0, height,
                         (uint8_t *[4]){pixels}, (int[4]){stride});
    sws_freeContext(converter);
    *out = (hg_picture){pixels, frame->width, frame->height, HG_PICTURE_CHANNELS, stride};
    return code < 0 ? hg_ffmpeg_fail(code, "the picture's colours cannot be converted", err) : HG_OK;
}

/* EXIF numbers the eight ways in which a picture can lie. */
static void turn_upright(hg_picture *picture, const AVFrame *frame) {
    const AVDictionaryEntry *tag = av_dict_get(frame->metadata, "Orientation", NULL, AV_DICT_MATCH_CASE);
    long way = tag ? strtol(tag->value, NULL, 10) : 1;
    if (way < 1 || way > 8) return;
    if (way > 4)
        *picture = (hg_picture){picture->top_left, picture->height, picture->width, picture->row_stride,
                                picture->column_stride};
    if (way % 4 >= 2) {
        picture->top_left += (picture->width - 1) * picture->column_stride;
        picture->column_stride = -picture->column_stride;
    }
    if ((way - 1) % 4 >= 2) {
        picture->top_left += (picture->height - 1) * picture->row_stride;
        picture->row_stride = -picture->row_stride;
    }
}

hg_status hg_ffmpeg_decode_picture(const void *file, size_t file_bytes, int64_t max_pixels, hg_arena *arena,
                                   hg_picture *out, hg_error *err) {
    hg_ffmpeg_begin();
    enum AVCodecID codec = recognise(file, file_bytes);
    if (codec == AV_CODEC_ID_NONE)
        return hg_fail(err, HG_INVALID, "the file is no picture that we can read: expected JPEG, PNG or WebP");
    if (file_bytes > INT32_MAX / 4) return hg_fail(err, HG_INVALID, "the picture's file is over 512 MiB");
    if (!is_whole(codec, file, file_bytes)) return hg_fail(err, HG_INVALID, "the picture's file is truncated");
    decoding self = {.max_pixels = max_pixels, .budget = arena->budget, .err = err};
    hg_status status = decode(&self, codec, file, file_bytes);
    if (status == HG_OK) status = convert(self.frame, arena, out, err);
    if (status == HG_OK) turn_upright(out, self.frame);
    av_frame_free(&self.frame);
    av_packet_free(&self.packet);
    avcodec_free_context(&self.decoder);
    hg_memory_release(self.budget, self.reserved_bytes);
    return status;
}
