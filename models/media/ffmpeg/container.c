/* Demuxes an uploaded file. Only listed demuxers and decoders ever see it, and none of them can open anything. */
#include <libavutil/avstring.h>
#include <libavutil/bprint.h>
#include <string.h>

#include "models/media/ffmpeg/parts.h"

#define DEMUXERS "wav,w64,aiff,caf,flac,mp3,aac,ogg,mov,matroska,mpeg"
#define FORMAT_NAMES "WAV, FLAC, MP3, Ogg, M4A, MP4, WebM, AAC, AIFF, CAF or MPEG"

enum { IO_BUFFER_BYTES = 32 << 10 };

int64_t hg_container_read(hg_container *container, int64_t at, int64_t wanted, void *out) {
    int64_t count = hg_min(wanted, (int64_t)container->file.bytes - at);
    if (count > 0 && container->read_status == HG_OK)
        container->read_status = hg_byte_source_read(container->file, at, count, out, &container->read_error);
    return count > 0 && container->read_status == HG_OK ? count : 0;
}

static int read_bytes(void *context, uint8_t *out, int wanted) {
    hg_container *container = context;
    int count = (int)hg_container_read(container, container->offset, wanted, out);
    container->offset += count;
    return count ? count : AVERROR_EOF;
}

/* FFmpeg turns every seek into one from the start. */
static int64_t seek(void *context, int64_t offset, int whence) {
    hg_container *container = context;
    if (whence == AVSEEK_SIZE) return (int64_t)container->file.bytes;
    return whence == SEEK_SET && offset >= 0 ? container->offset = offset : AVERROR(EINVAL);
}

static int refuse_to_open(AVFormatContext *format, AVIOContext **io, const char *name, int flags,
                          AVDictionary **options) {
    (void)format, (void)io, (void)name, (void)flags, (void)options;
    return AVERROR(EPERM);
}

static bool is_allowed(const AVCodec *codec) {
    static const char names[] =
        "flac,alac,mp3float,mp2,aac,vorbis,opus,speex,gsm_ms,g722,g726,adpcm_ms,adpcm_ima_wav,adpcm_ima_qt";
    return codec && av_codec_is_decoder(codec) &&
           (av_strstart(codec->name, "pcm_", NULL) || av_match_name(codec->name, names));
}

/* For the decoders that FFmpeg tries as it learns about the streams. */
static char *list_allowed_decoders(void) {
    AVBPrint list;
    av_bprint_init(&list, 0, AV_BPRINT_SIZE_UNLIMITED);
    void *place = NULL;
    for (const AVCodec *codec; (codec = av_codec_iterate(&place));)
        if (is_allowed(codec)) av_bprintf(&list, "%s,", codec->name);
    char *text = NULL;
    av_bprint_finalize(&list, &text);
    return text;
}

static hg_status choose_stream(hg_container *container, hg_error *err) {
    int index = av_find_best_stream(container->format, AVMEDIA_TYPE_AUDIO, -1, -1, NULL, 0);
    if (index < 0) return hg_fail(err, HG_INVALID, "the file has no sound, or is truncated before any");
    container->stream = container->format->streams[index];
    enum AVCodecID id = container->stream->codecpar->codec_id;
    container->codec = avcodec_find_decoder(id);
    if (is_allowed(container->codec)) return HG_OK;
    return hg_fail(err, HG_INVALID, "the sound's codec, %s, is not supported", avcodec_get_name(id));
}

hg_status hg_container_init(hg_container *container, const hg_audio_request *request, hg_error *err) {
    *container = (hg_container){.file = request->file};
    uint8_t *buffer = av_malloc(IO_BUFFER_BYTES);
    container->io = buffer ? avio_alloc_context(buffer, IO_BUFFER_BYTES, 0, container, read_bytes, NULL, seek) : NULL;
    if (!container->io) av_free(buffer);
    AVFormatContext *format = container->format = avformat_alloc_context();
    if (format) format->codec_whitelist = list_allowed_decoders();
    if (!container->io || !format || !format->codec_whitelist) return hg_ffmpeg_fail(AVERROR(ENOMEM), "", err);
    format->pb = container->io;
    format->flags |= AVFMT_FLAG_CUSTOM_IO;
    format->io_open = refuse_to_open;

    const AVInputFormat *demuxer = NULL;
    if (av_probe_input_buffer2(container->io, &demuxer, "", NULL, 0, 0) < 0 ||
        av_match_list(demuxer->name, DEMUXERS, ',') <= 0)
        return hg_fail(err, HG_INVALID, "the file is no recording that we can read: expected " FORMAT_NAMES);
    HG_TRY(hg_container_check_layout(container, demuxer->name, err));
    int code = avformat_open_input(&container->format, "", demuxer, NULL);
    if (code >= 0) HG_TRY(hg_container_check_sound_bytes(container, err));
    if (code >= 0) code = avformat_find_stream_info(container->format, NULL);
    return code < 0 ? hg_ffmpeg_fail(code, "the file is truncated or damaged", err) : choose_stream(container, err);
}

void hg_container_fini(hg_container *container) {
    avformat_close_input(&container->format);
    if (container->io) av_freep(&container->io->buffer);
    avio_context_free(&container->io);
}

hg_status hg_refuse_length(double max_seconds, hg_error *err) {
    return hg_fail(err, HG_INVALID, "the recording is longer than the limit of %g seconds", max_seconds);
}

/* Zero if the header does not say. A WAV file's claim has been checked already, and may be a placeholder. An MP4 file's
 * is its longest track's, which may be of chapters. */
static double declared_seconds(const hg_container *container) {
    const AVFormatContext *format = container->format;
    const AVStream *stream = container->stream;
    if (format->duration <= 0 || format->duration_estimation_method != AVFMT_DURATION_FROM_STREAM ||
        strcmp(format->iformat->name, "wav") == 0)
        return 0;
    return av_match_name("mov", format->iformat->name) && stream->duration > 0
               ? (double)stream->duration * av_q2d(stream->time_base)
               : (double)format->duration / AV_TIME_BASE;
}

hg_status hg_container_survey(hg_container *container, double max_seconds, AVPacket *packet, hg_error *err) {
    const double slack_seconds = 0.2; /* for an encoder's padding, and a last packet of unstated length */
    AVFormatContext *format = container->format;
    double declared = declared_seconds(container), end = 0, sound = 0;
    /* A piece of a broadcast starts late, and WebM counts its length from zero. */
    double start = format->start_time > 0 ? (double)format->start_time / AV_TIME_BASE : 0;
    if (declared - start > max_seconds + slack_seconds) return hg_refuse_length(max_seconds, err);
    size_t packet_count = 0;
    for (; av_read_frame(format, packet) >= 0; av_packet_unref(packet)) {
        const AVStream *stream = format->streams[packet->stream_index];
        double unit = av_q2d(stream->time_base), length = (double)packet->duration * unit;
        if (packet->pts != AV_NOPTS_VALUE) end = FFMAX(end, (double)packet->pts * unit + length);
        if (stream != container->stream) continue;
        packet_count++;
        if ((sound += length) > max_seconds + slack_seconds) return hg_refuse_length(max_seconds, err);
    }
    if (FFMAX(end, sound) < declared - slack_seconds)
        return hg_fail(err, HG_INVALID, "the file is truncated: it has %.1f of its %.1f seconds", FFMAX(end, sound),
                       declared);
    return packet_count ? HG_OK
                        : hg_fail(err, HG_INVALID, "the recording is empty, or truncated before its first sample");
}

size_t hg_container_index_bytes(const hg_container *container) {
    size_t count = 0;
    for (unsigned i = 0; i < container->format->nb_streams; i++)
        count += avformat_index_get_entries_count(container->format->streams[i]);
    return count * sizeof(AVIndexEntry);
}
